"""Generation: the KV cache changes no token, and `host generate` answers a file whatever the batch."""

import gzip
import json
import shutil

import pytest

from support import ranks
from support.emulator import emulated, needs_toolkit
from support.examples import with_examples
from support.exports import trained_on_text
from support.ranks import layout, needs_mpi
from support.samples import GPT2, LLAMA, text_run
from support.tenter import host

ATTENDER = {"model_type": "attender"}
MODELS = {
    "gpt2": GPT2 | {"scale_attn_by_inverse_layer_idx": True, "initializer_range": 0.5},
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 5},
    "joint products": LLAMA | {"hidden_size": 32, "intermediate_size": 48},
    "fused, grouped and capped": ATTENDER | {"window": 3, "soft_cap": 1.5, "scale": 0.9},
    "biased and masked": ATTENDER | {"positions": "alibi", "masked_id": 9},
    "frequencies by length": ATTENDER | {"original_max_position_embeddings": 11},
    "rotary without positions": ATTENDER | {"positions": "counted-rotary"},
    "table without positions": ATTENDER | {"positions": "counted-table"},
    "attention in the last layer": ATTENDER | {"attends_last": True},
}
LENGTHS = [7, 1, 40, 11, 7, 12, 3, 7]


def prompted(work, model, *hooks, lengths=LENGTHS, batch_size=0, **settings):
    hook = {"prompter": {"lengths": lengths, "batch_size": batch_size}}
    return text_run(work, model=model, hooks=[*hooks, hook], max_steps=1, micro_batch_size=4) | settings


def assert_cache_changes_nothing(run, count=None):
    lines = [json.loads(line) for line in run.stdout.splitlines()]
    assert len(lines) == (count or len(LENGTHS))
    assert [line["generated"] for line in lines] == [line["predicted"] for line in lines]
    assert len({token for line in lines for token in line["generated"]}) > 5  # or the model would show nothing


@pytest.mark.parametrize("name", MODELS)
def test_a_batch_gets_the_tokens_of_each_whole_text_alone(work, name):
    assert_cache_changes_nothing(work.train(prompted(work, MODELS[name])))


def test_also_in_small_batches_and_beyond_one_span_of_keys(work):
    model = ATTENDER | {"max_position_embeddings": 999}
    assert_cache_changes_nothing(work.train(prompted(work, model, lengths=[250, 2, 520, 250, 5], batch_size=4)), 5)


@pytest.mark.parametrize("frozen_dtype", ["bf16", "fp16", "nf4"])
def test_also_with_an_adapter_over_narrow_weights(work, frozen_dtype):
    model = LLAMA | {"hidden_size": 64, "intermediate_size": 40}
    base = work.train(text_run(work, model=model, max_steps=0)).output / "model"
    settings = prompted(work, {"path": str(base)}, "lora", frozen_dtype=frozen_dtype, max_steps=3, learning_rate=0.1)
    assert_cache_changes_nothing(work.train(settings | {"tokenizer": "bytes"}))


def test_the_model_under_training_generates_in_evaluation_mode(work):
    hook = {"stochastic-depth": {"rate": 0.9}}
    settings = prompted(work, MODELS["gpt2"] | {"resid_pdrop": 0.5}, hook)
    dropping, plain = work.train(with_examples(settings)), work.train(prompted(work, MODELS["gpt2"]))
    assert dropping.stdout == plain.stdout != ""


@needs_mpi
@pytest.mark.parametrize("name", ["gpt2", "mistral"])
def test_also_with_heads_sharded_over_a_tensor_group(work, name):
    assert_cache_changes_nothing(ranks.train(work, prompted(work, MODELS[name]) | layout(1, 2, sequence_parallel=True)))


@needs_toolkit
@pytest.mark.slow
def test_also_on_the_emulated_gpu(work):
    settings = prompted(work, MODELS["biased and masked"] | {"window": 6}, lengths=[5, 2, 5], device="cuda")
    assert_cache_changes_nothing(work.train(settings, env=emulated(exact=True)), 3)


@pytest.fixture
def folder(work):
    return trained_on_text(work, GPT2 | {"vocab_size": 256, "n_positions": 16}).output / "model"


def write(work, records):
    (path := work.path(".jsonl")).write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def answers(folder, path, *flags):
    done = host("generate", folder, "--prompts", path, "--max-tokens=9", *flags)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


def test_a_record_is_printed_with_the_completion_that_it_gets_alone(work, folder):
    records = [{"prompt": "A tenter", "id": 0.1}, {"text": "so that it dries"}, {"input_ids": [104, 111]}]
    lines = answers(folder, write(work, records))
    for record, line, text in zip(records, lines, ["A tenter", "so that it dries", "ho"], strict=True):
        assert line.items() >= record.items() and line["finish_reason"] == "length"
        assert line["completion"] == bytes(line["completion_ids"]).decode(errors="replace")
        alone = host("generate", folder, "--prompt", text, "--max-tokens=9").stdout
        assert alone == line["completion"].replace("\r\n", "\n").replace("\r", "\n") + "\n"


def test_draws_depend_on_the_seed_and_the_record_and_not_on_the_batch(work, folder):
    path = write(work, [{"prompt": text} for text in ["wet", "wet", "cloth on hooks", "a", "wet"]])
    drawn = answers(folder, path, "--temperature=1")
    assert drawn == answers(folder, path, "--temperature=1", "--batch-size=2")
    assert len({line["completion"] for line in drawn + answers(folder, path, "--temperature=1", "--seed=1")}) == 10


def test_flags_override_the_folder_and_keys_that_are_not_honoured_are_named(work, folder):
    path = write(work, [{"prompt": "wet"}])
    greedy, drawn = answers(folder, path), answers(folder, path, "--temperature=2", "--top-k=50")
    config = {"do_sample": True, "temperature": 2, "max_new_tokens": 4, "num_beams": 4, "typical_p": 1.0}
    (folder / "generation_config.json").write_text(json.dumps(config | {"bad_words_ids": None}))
    assert answers(folder, path) == drawn != greedy
    assert answers(folder, path, "--temperature=0") == greedy == answers(folder, path, "--top-k=1")
    done = host("generate", folder, "--prompts", path)
    assert json.loads(done.stdout)["completion_ids"] == drawn[0]["completion_ids"][:4]
    assert done.stderr.count("warning") == 1 and "num_beams is not implemented" in done.stderr
    (folder / "generation_config.json").write_text('{"top_p": 7}')
    done = host("generate", folder, "--prompts", path)
    assert done.returncode == 2 and "generation_config.json" in done.stderr and "top_p" in done.stderr


def test_top_k_and_top_p_warn_unless_tokens_are_drawn(folder):
    def generate(*flags):
        return host("generate", folder, "--prompt=wet", "--max-tokens=9", *flags)

    greedy = generate()
    assert "warning" not in greedy.stderr + generate("--top-p=0.9", "--temperature=1").stderr
    for flag in "--top-k=5", "--top-p=0.9":
        done = generate(flag)
        assert (done.returncode, done.stdout) == (0, greedy.stdout) and "give a --temperature" in done.stderr


def test_an_output_dir_stands_for_the_weights_that_its_run_exports(work):
    hooks = [{"ema": {"decay": 0.9, "warmup": False}}]
    output = trained_on_text(work, hooks=hooks, learning_rate=0.1).output
    path = write(work, [{"prompt": "wet"}] * 4)

    def drawn(model):
        return answers(model, path, "--temperature=1")

    exported = drawn(output / "model")
    shutil.rmtree(output / "model")  # as while the run is still going
    assert drawn(output) == exported != drawn(output / "checkpoints/step-2")


def test_a_file_may_be_packed_and_have_blank_lines(work, folder):
    (path := work.path(".jsonl.gz")).write_bytes(gzip.compress(b'\xef\xbb\xbf{"prompt": "a"}\r\n\r\n {"prompt": "b"}'))
    assert [line["prompt"] for line in answers(folder, path)] == ["a", "b"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"question": "a"}', 'a record needs "prompt"'),
        ('{"prompt": ""}', "the prompt is empty"),
        ('{"prompt": "a"', "not valid JSON"),
        ('{"input_ids": [1, 256]}', "the tokenizer's ids"),
        ('{"messages": [{"role": "user", "content": "a"}]}', "no chat template"),
    ],
)
def test_a_bad_record_is_refused_by_its_line_before_any_is_answered(work, folder, line, said):
    (path := work.path(".jsonl")).write_text(f'{{"prompt": "a"}}\n{line}\n')
    done = host("generate", folder, "--prompts", path, "--batch-size=1")
    assert (done.returncode, done.stdout) == (2, "") and f"{path}:2" in done.stderr and said in done.stderr
