"""dpo, grpo and rewards: what the layout, a resume and an adapter must not change, and what is refused."""

import re

import numpy as np
import pytest

from support import arrays, ranks
from support.adapters import LORA, elsewhere, lose_the_end
from support.compare import TOLERANCE, assert_same_weights
from support.emulator import emulated, needs_toolkit
from support.plugins import once
from support.preferences import CHAT_PROMPTS, NARROW, PAIRS, PROMPTS, WIDE, assert_same, dpo_run, grpo_run, judged
from support.ranks import layout, needs_mpi
from support.samples import LLAMA
from support.tenter import TEST_PLUGINS, host, peak_mib
from support.text import NAMES

RUNS = {
    "dpo": dpo_run,
    "dpo with lora": lambda work: dpo_run(
        work, {"beta": 1}, hooks=[{"lora": LORA["lora"] | {"modules_to_save": ["norm"]}}]
    ),
    "grpo": lambda work: grpo_run(work, hooks=[{"judge": {"levels": 2}}]),
    "grpo with beta and lora": lambda work: grpo_run(work, {"beta": 1, "loss_type": "grpo"}, hooks=["judge", LORA]),
}
each_run = pytest.mark.parametrize("name", RUNS)


@each_run
def test_the_split_and_recomputation_do_not_change_the_result(work, name):
    settings = RUNS[name](work)
    whole = work.train(settings)
    assert min(whole.column("grad_norm")) > 0
    for other in (
        {"micro_batch_size": 1},
        {"split": {"split-tokens": {"max_tokens": 40}}, "gradient_checkpointing": True},
        {"fusion": {"model": False}},
    ):
        assert_same(work.train(settings | other), whole)


@needs_mpi
@pytest.mark.slow
@each_run
@pytest.mark.parametrize(
    "spread",
    [layout(data=2), layout(data=4, zero_1=True), layout(tensor=2, sequence_parallel=True)],
    ids=["data", "zero", "tensor"],
)
def test_several_ranks_give_the_result_of_one(work, name, spread):
    """With four ranks, one has nothing of every second batch."""
    settings = RUNS[name](work)
    assert_same(ranks.train(work, settings | spread), work.train(settings))


@each_run
@pytest.mark.parametrize("precision", [{}, {"bf16": True}], ids=["fp32", "bf16"])
def test_a_resumed_run_is_the_unbroken_run(work, name, precision):
    """These models start from random weights, which the reference must still have."""
    settings = RUNS[name](work) | {"optim": "adamw", "save_steps": 2, "mixed_precision": precision, "shuffle": True}
    unbroken, settings = work.train(settings), elsewhere(work, settings)
    lose_the_end(work.train(settings), 4)
    assert_same(work.train(settings, "--resume"), unbroken, tolerance=0)


@needs_toolkit
@pytest.mark.slow
@pytest.mark.parametrize("name", ["dpo", "grpo with beta and lora"])
def test_the_emulated_gpu_follows_the_cpu(work, name):
    settings = RUNS[name](work) | {"max_steps": 2, "batch_size": 2, "eval_dataset": None, "eval_steps": None}
    assert_same(work.train(settings | {"device": "cuda"}, env=emulated(exact=True)), work.train(settings))


@pytest.mark.parametrize("name", ["dpo", "grpo"])
def test_the_resolved_run_file_repeats_the_run(work, name):
    run = work.train(RUNS[name](work))
    weights = {key: values.copy() for key, values in run.weights().items()}
    done = host("train", run.output / "run.yaml", "--overwrite")
    assert done.returncode == 0, done.stderr
    assert_same_weights(run.weights(), weights, tolerance=0)


def test_an_adapter_on_an_nf4_base_has_that_base_as_its_reference(work):
    run = work.train(dpo_run(work, {"beta": 1}, hooks=[LORA], frozen_dtype="nf4"))
    assert run.column("rewards/chosen")[0] == 0 and run.column("rewards/margins", "eval")[-1] > 0.01


@pytest.mark.parametrize("precision", [{"bf16": True}, {"fp16": True, "initial_scale": 1024}], ids=["bf16", "fp16"])
def test_dpo_in_16_bits_starts_at_its_reference_and_follows_fp32(work, precision):
    settings = dpo_run(work, {"beta": 1})
    wide, narrow = work.train(settings), work.train(settings | {"mixed_precision": precision})
    assert narrow.column("rewards/chosen")[0] == 0
    assert wide.column("loss")[-1] < 0.6
    np.testing.assert_allclose(narrow.column("loss"), wide.column("loss"), atol=0.03)


def test_a_weight_that_starts_to_learn_later_has_its_first_values_in_the_reference(work):
    start = work.train(dpo_run(work, max_steps=1)).output / "model"
    frozen = {"model": {"path": str(start)}, "hooks": [{"freeze": {"patterns": "*mlp*", "until_step": 2}}]}
    assert_same(work.train(dpo_run(work, **frozen)), work.train(dpo_run(work, {"ref_model": str(start)}, **frozen)))


def test_host_eval_measures_dpo_against_ref_model(work):
    start = work.train(dpo_run(work, max_steps=1)).output / "model"
    run = work.train(dpo_run(work, model={"path": str(start)}))
    trained = {"model": {"path": str(run.output / "model")}}
    figures = work.evaluate(dpo_run(work, {"ref_model": str(start)}, **trained))
    assert figures["rewards/margins"] == pytest.approx(run.column("rewards/margins", "eval")[-1], rel=TOLERANCE)
    assert "the model is its own reference" in host("eval", work.run_file(dpo_run(work, **trained))).stderr


@needs_mpi
@pytest.mark.slow
def test_a_pipeline_serves_only_dpo_with_ref_model(work):
    stages = layout(pipeline=2)
    for settings in (dpo_run(work), grpo_run(work)):
        refused = ranks.train(work, settings | stages, status=2)
        assert "without pipeline_parallelism" in refused.stderr and not refused.output.exists()
    start = work.train(dpo_run(work, max_steps=1)).output / "model"
    settings = dpo_run(work, {"ref_model": str(start)}, model={"path": str(start)})
    assert_same(ranks.train(work, settings | stages), work.train(settings))


def test_a_pair_whose_prompt_fills_seq_len_does_not_count(work):
    def first_step(records):
        settings = dpo_run(work, records=records, max_steps=1, eval_dataset=None, eval_steps=None, micro_batch_size=1)
        settings["train_dataset"]["seq_len"] = 12
        return work.train(settings)

    assert_same(first_step([PAIRS[0], PAIRS[1] | {"prompt": "long " * 9}]), first_step(PAIRS[:1]))


def test_padding_and_a_shared_prompt_are_not_run(work):
    records = [{"prompt": "pq", "chosen": "xy", "rejected": "xzz"}, {"prompt": "r", "chosen": "s", "rejected": "t"}]
    _, (batch,) = work.spy(dpo_run(work, records=records, max_steps=1, eval_dataset=None, eval_steps=None))
    assert "".join(NAMES[int(i)] for i in batch["input_ids"][0]) == "<s>pqxyzzrst"
    assert "".join(NAMES[int(i)] for i in batch["labels"][0]) == "xy</s>xzz</s>s</s>t</s>"
    assert batch["logits"].shape == (1, 11, WIDE["vocab_size"])


ATTENDER = {"model_type": "attender", "packs": True}


@pytest.mark.parametrize("options", [{"window": 3, "soft_cap": 1.5}, {"positions": "alibi", "masked_id": 2}], ids=str)
def test_a_flattened_batch_gives_the_log_probabilities_of_plain_rows(work, options):
    texts = [("abc", "cab", "bb"), ("abd", "d", "dcbaabc"), ("c", "abcdd", "a")]

    def as_ids(text):
        return [ord(letter) - ord("a") for letter in text]

    def plain(side):
        ids, labels = np.zeros((3, 10), np.int64), np.full((3, 10), -100)
        for row, (prompt, *answers) in enumerate(texts):
            ids[row, : len(prompt + answers[side])] = as_ids(prompt + answers[side])
            labels[row, len(prompt) : len(prompt + answers[side])] = as_ids(answers[side])
        data = work.dataset(input_ids=ids, labels=labels, position_ids=np.tile(np.arange(10), (3, 1)))
        return -work.evaluate({"model": ATTENDER | options, "eval_dataset": data})["loss"] * np.sum(labels >= 0) / 3

    records = [dict(zip(("prompt", "chosen", "rejected"), three, strict=True)) for three in texts]
    figures = work.evaluate(dpo_run(work, records=records, model=ATTENDER | options, tokenizer="chars"))
    assert [figures["logps/chosen"], figures["logps/rejected"]] == pytest.approx([plain(0), plain(1)], rel=TOLERANCE)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"packs": False}, "position_ids"), ({"attends_last": True, "positions": "alibi"}, "a layer of its own")],
)
def test_a_model_that_cannot_be_flattened_is_refused(work, options, cause):
    assert cause in work.refusal(dpo_run(work, model=ATTENDER | options, tokenizer="chars"))


def plan(work, settings):
    done = host("plan", work.run_file(settings), "--plugin-dir", TEST_PLUGINS)
    assert done.returncode == 0, done.stderr
    return done.stdout


@once
@pytest.mark.parametrize("family", [{}, {"model_type": "gemma2", "head_dim": 2}], ids=["plain", "capped"])
def test_the_logits_are_never_whole(work, family):
    """They would take 500 MiB."""
    records = [{"prompt": "q", "chosen": "x" * 1000, "rejected": "y" * 1000}]
    model = LLAMA | {"vocab_size": 65536, "hidden_size": 8, "num_hidden_layers": 1} | family
    assert (
        peak_mib(
            work,
            dpo_run(
                work, records=records, model=model, max_steps=1, eval_dataset=None, eval_steps=None, hooks=["metric"]
            ),
        )
        < 250
    )


def test_the_reference_is_saved_only_for_weights_that_an_adapter_does_not_replace(work):
    def copies(settings):
        run = work.train(settings | {"max_steps": 1})
        names = arrays.load(run.output / "checkpoints/step-1/state.safetensors")
        return [name for name in names if "reference" in name], run.weights()

    saved, weights = copies(dpo_run(work))
    assert len(saved) == len(weights)
    assert copies(dpo_run(work, hooks=[LORA]))[0] == copies(grpo_run(work))[0] == []


def test_plan_shows_both_sides_and_calls_no_reward(work):
    printed = plan(work, dpo_run(work))
    assert "say [[ab</s>]]" in printed and "say [[acd e</s>]]" in printed
    assert "counts every sequence at full length" in printed
    file = work.path(".jsonl")
    assert "1 micro-batch of up to 12 " in plan(work, grpo_run(work, hooks=[{"judge": {"file": str(file)}}]))
    assert not file.exists()


def test_a_reward_sees_the_whole_record_and_the_prompt_as_it_was_laid_out(work):
    file = work.path(".jsonl")
    extra = {"completion": "unused", "tags": [1, {"a": None}], "label": False}
    records = [{"question": record["prompt"]} | extra for record in (CHAT_PROMPTS[4], PROMPTS[2])]
    settings = grpo_run(work, records=records, hooks=[{"judge": {"file": str(file)}}], max_steps=1)
    settings["train_dataset"]["columns"] = {"prompt": "question"}
    run, seen = work.train(settings), judged(file)
    assert [line["record"] for line in seen] == [extra | {"prompt": r["question"]} for r in records for _ in range(3)]
    assert seen[0]["prompt"].endswith("user\nx<|im_end|>\n<|im_start|>assistant\n") and seen[3]["prompt"] == "<s>2+2="
    assert len({tuple(line["ids"]) for line in seen}) == 6
    assert len(re.findall(r"grpo: train step 1, reward 0\.\d: .*assistant  -> ", run.stderr)) == 2


def test_evaluation_reports_the_held_out_reward(work):
    file = work.path(".jsonl")
    figures = work.evaluate(grpo_run(work, {"num_generations_eval": 1}, hooks=[{"judge": {"file": str(file)}}]))
    rewards = [0.1 * (1 + sum(line["ids"]) % 3) for line in judged(file, training=False)]
    assert len(rewards) == figures["samples"] == len(PROMPTS)
    assert figures["reward"] == pytest.approx(np.mean(rewards))


@pytest.mark.parametrize("judge", [{"levels": 1}, {"levels": 1, "abstain": 0}], ids=["equal", "none"])
def test_groups_without_a_difference_change_nothing_and_are_not_run(work, judge):
    settings = grpo_run(work, hooks=[{"judge": judge}], eval_dataset=None, eval_steps=None)
    run, batches = work.spy(settings)
    assert run.column("loss") == run.column("grad_norm") == [0] * 4
    assert run.column("frac_reward_zero_std") == [1] * 4
    assert [batch["input_ids"].size for batch in batches] == [1] * 4
    assert_same_weights(run.weights(), work.train(settings | {"learning_rate": 0}).weights(), tolerance=0)
    assert ("get no reward at all" in run.stderr) == ("abstain" in judge)


def test_grpo_raises_the_reward(work):
    hooks = [{"reward-match": {"pattern": "^[0-9]"}}]
    settings = grpo_run(work, {"num_generations": 8, "max_completion_length": 2}, hooks=hooks, optim="adamw")
    run = work.train(settings | {"learning_rate": 0.01, "max_steps": 30, "eval_steps": 30, "eval_on_start": True})
    before, after = run.column("reward", "eval")
    assert before < 0.3 and after > 0.8


def rewards_for(work, text, records, reward):
    """The figures of a model that has learnt to say one text."""
    lessons = [{"prompt": "q", "completion": text}]
    model = LLAMA | {"vocab_size": len(NAMES), "eos_token_id": NAMES.index("</s>")}
    settings = dpo_run(
        work, records=lessons, criterion=None, model=model, optim="adamw", learning_rate=0.02, max_steps=60
    )
    parrot = {"path": str(work.train(settings | {"eval_steps": 60}).output / "model")}
    how = {"temperature": 0.001, "max_completion_length": 30}
    return [
        work.evaluate(grpo_run(work, how, [{"prompt": "q"} | record], model=parrot, hooks=[hook])).get("reward")
        for record, hook in zip(records, reward, strict=True)
    ]


def test_the_shipped_rewards_score_as_they_say(work):
    number = {"pattern": r"-?[\d.]*\d"}
    cases = [
        ({}, {"reward-match": {"pattern": "so"}}, 1),
        ({}, {"reward-match": {"pattern": "^so"}}, 0),
        ({"answer": "12, so 7.50\n"}, "reward-answer", 1),
        ({"answer": "7.5"}, "reward-answer", 0),
        ({"answer": 7.5}, {"reward-answer": number}, 1),
        ({"answer": 12}, {"reward-answer": number}, 0),
        ({"answer": 12}, {"reward-answer": {"pattern": r"(\d+),"}}, 1),
        ({"answer": 120}, {"reward-answer": {"pattern": r"(\d+),"}}, 0),
        ({"answer": 12}, {"reward-answer": {"pattern": "nothing"}}, 0),
        (
            {"gold": "1 + 6.5 #### 7.5"},
            {"reward-answer": number | {"column": "gold", "column_pattern": "#### (.*)"}},
            1,
        ),
        ({"answer": None}, "reward-answer", None),
    ]
    records, hooks, wanted = zip(*cases, strict=True)
    assert rewards_for(work, " 12, so 7.50", records, hooks) == list(wanted)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda work: grpo_run(work, hooks=[]), "needs a reward among the hooks"),
        (lambda work: grpo_run(work, {"reward_weights": [1, 2]}), "2 weights, for 1 rewards"),
        (lambda work: grpo_run(work, criterion="focal"), "has a loss of its own"),
        (lambda work: grpo_run(work, schedule=None, criterion="grpo"), "write `schedule: grpo`"),
        (lambda work: grpo_run(work, {"num_iterations": 2}), "num_iterations"),
        (lambda work: grpo_run(work, {"top_p": 0.9}), "top_p"),
        (lambda work: grpo_run(work, {"disable_dropout": False}), "disable_dropout"),
        (lambda work: grpo_run(work, records=[{"question": "q"}]), "{prompt: question}"),
        (lambda work: grpo_run(work, records=[{"prompt": "q" * 1024}]), ".jsonl:1: the prompt has 1025 tokens"),
        (lambda work: grpo_run(work, hooks=[{"reward-match": {"pattern": "("}}]), "no regular expression"),
        (lambda work: dpo_run(work, hooks=["judge"]), "judge is a reward"),
        (lambda work: dpo_run(work, {"loss_type": "robust"}), "loss_type"),
    ],
    ids=range(12),
)
def test_what_cannot_be_done_is_refused_before_anything_is_written(work, make, cause):
    refused = work.train(make(work), status=2)
    assert cause in refused.stderr and not refused.output.exists()


def test_dpo_refuses_records_that_are_no_pairs(work):
    assert "needs preference pairs" in work.refusal(dpo_run(work, records=[{"text": "x"}]))


def test_a_completion_beyond_the_models_context_is_named(work):
    def said(context):
        return work.train(grpo_run(work, model=NARROW | {"max_position_embeddings": context})).stderr

    assert said(14).count("outgrow the model's context of 14 tokens") == 1 and "outgrow" not in said(17)


def test_an_infinite_reward_stops_the_run(work):
    assert (
        "judge gave an infinite reward"
        in work.train(grpo_run(work, hooks=[{"judge": {"unit": 1e308}}]), status=1).stderr
    )


def test_a_reference_with_another_vocabulary_is_refused(work):
    other = work.train(dpo_run(work, model=WIDE | {"vocab_size": 1031}, max_steps=1)).output / "model"
    assert "ref_model has 1031 tokens, and the model has 1030" in work.refusal(dpo_run(work, {"ref_model": str(other)}))


def test_a_first_batch_that_no_reward_applies_to_is_warned_of(work):
    hooks = [{"reward-answer": {"column": "solution"}}]
    assert "no reward applies" in work.train(grpo_run(work, hooks=hooks)).stderr
