"""The loss and its gradient do not depend on how a batch is cut, padded or computed."""

import math

import numpy as np
import pytest

from support.compare import assert_same_run, assert_same_weights, log_softmax
from support.samples import GPT2, LLAMA, VIT, ids, image_run, ragged, text_run
from support.tenter import BUILD

DROPOUT = {
    text_run: GPT2 | {"resid_pdrop": 0.2, "embd_pdrop": 0.2, "attn_pdrop": 0.2},
    image_run: VIT | {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.2},
}
both_models = pytest.mark.parametrize("kind", DROPOUT)


def test_micro_batches_with_1_and_99_counted_tokens_give_the_one_batch_gradient(work):
    tokens = ids(2, 100)
    labels = tokens.copy()
    labels[0, 2:] = -100
    settings = text_run(work, {"input_ids": tokens, "labels": labels}, max_grad_norm=0)
    assert_same_run(work.train(settings | {"micro_batch_size": 1}), work.train(settings))


@both_models
@pytest.mark.parametrize(
    "change",
    [
        {"micro_batch_size": 1},
        {"micro_batch_size": 3},
        {"pipeline_parallelism": {"params": {"num_microbatches": 4}}},
        {"fusion": {"optim": False, "model": False}},
        {"device": "reference"},
        {"device": "cpu:generic"},
    ],
    ids=str,
)
def test_how_a_step_is_computed_does_not_change_it_even_with_dropout(work, kind, change):
    settings = kind(work, model=DROPOUT[kind])
    assert_same_run(work.train(settings | change), work.train(settings))


@both_models
@pytest.mark.parametrize("bf16", [False, True])
def test_gradients_are_bit_equal_with_and_without_recomputation(work, kind, bf16):
    settings = kind(work, model=DROPOUT[kind], mixed_precision={"bf16": bf16})
    assert_same_run(work.train(settings | {"gradient_checkpointing": True}), work.train(settings), tolerance=0)


def test_a_run_repeats_bit_for_bit_on_any_number_of_threads_and_differs_by_seed(work):
    model = DROPOUT[text_run] | {"n_embd": 96}
    settings = text_run(work, ragged(16, 70), model=model, batch_size=8, shuffle=True, optim="adamw", max_steps=2)
    one, three = (work.train(settings, env={"OMP_NUM_THREADS": threads}) for threads in "13")
    assert_same_run(one, three, tolerance=0)
    assert work.train(settings | {"seed": 1}).column("loss")[0] != one.column("loss")[0]


@pytest.mark.once
def test_a_run_is_the_same_on_the_benchmarks_mock_of_64_cores(work):
    tokens = ids(4, 200)
    model = GPT2 | {"n_embd": 200, "n_positions": 200}
    settings = text_run(work, {"input_ids": tokens, "labels": tokens}, model=model, batch_size=4, max_steps=2)
    log = work.path("-regions")
    many = work.train(settings, env={"LD_PRELOAD": str(BUILD / "tests/libmany-cores.so"), "REGIONS": str(log)})
    assert_same_run(work.train(settings, env={"OMP_NUM_THREADS": "1"}), many, tolerance=0)
    assert np.loadtxt(log)[:, 1].max() == 64


@pytest.mark.parametrize("window", [None, 90])
def test_attention_gives_the_same_bits_when_many_threads_share_a_head(work, window):
    model = LLAMA | {"model_type": "mistral", "sliding_window": window, "attention_dropout": 0.2}
    tokens = ids(2, 331)
    settings = text_run(work, {"input_ids": tokens, "labels": tokens}, model=model, batch_size=2, max_steps=2)
    one, many = (work.train(settings, env={"OMP_NUM_THREADS": n, "OMP_WAIT_POLICY": "passive"}) for n in ("1", "23"))
    assert_same_run(one, many, tolerance=0)


@both_models
def test_dropout_changes_from_step_to_step_and_is_off_in_evaluation(work, kind):
    settings = kind(work, batch_size=10, learning_rate=0, max_steps=2)
    settings["eval_dataset"] = settings["train_dataset"]
    plain, dropped = work.train(settings), work.train(settings | {"model": DROPOUT[kind]})
    assert len({*plain.column("loss"), *dropped.column("loss")}) == 3
    assert dropped.column("loss", "eval") == plain.column("loss")


def test_a_micro_batch_with_every_label_masked_adds_zero(work):
    tokens = ids(3)
    labels = tokens.copy()
    labels[2] = -100
    masked = work.train(text_run(work, {"input_ids": tokens, "labels": labels}, micro_batch_size=1))
    assert_same_run(masked, work.train(text_run(work, {"input_ids": tokens[:2]})))


def test_a_wholly_masked_batch_changes_no_weight_and_does_not_move_the_rate(work):
    settings = text_run(work, optim="adamw", weight_decay=0.1, lr_scheduler="linear", max_steps=3)
    run = work.train(settings, "--hook", "meddler:mask_labels=true,at=2", "--hook", "meddler:id=end,stop=true,at=2")
    one_step = work.train(settings, "--hook", "meddler:stop=true")
    assert_same_weights(run.weights(), one_step.weights(), tolerance=0)
    assert [line.get("skipped") for line in run.lines()] == [None, True]
    rates = work.train(settings, "--hook", "meddler:mask_labels=true,at=2").column("learning_rate")
    assert rates == pytest.approx([0.1, 0.2 / 3, 0.2 / 3])


def test_more_padding_leaves_the_run_unchanged(work):
    fields = {name: values for name, values in ragged().items() if name != "labels"}
    padded = {name: np.pad(values, ((0, 0), (0, 6))) for name, values in fields.items()}
    assert_same_run(work.train(text_run(work, padded)), work.train(text_run(work, fields)))


def test_end_of_text_carries_loss_and_the_same_token_as_padding_none(work):
    fields = {"input_ids": np.array([[4, 22, 22], [4, 5, 22]]), "attention_mask": np.array([[1, 1, 0], [1, 1, 1]])}
    run, (batch,) = work.spy(text_run(work, fields, max_steps=1))
    assert batch["labels"].tolist() == [[22, -100, -100], [5, 22, -100]]
    assert run.column("loss") == [
        pytest.approx(-log_softmax(batch["logits"])[[0, 1, 1], [0, 0, 1], [22, 5, 22]].mean())
    ]


def test_editing_one_packed_document_leaves_its_neighbours_logits_unchanged(work):
    tokens = ids(1, 9).repeat(2, axis=0)
    tokens[1, :4] = (tokens[1, :4] + 1) % 23
    fields = {"input_ids": tokens, "position_ids": np.array([[0, 1, 2, 3, 0, 1, 2, 3, 4]] * 2)}
    _, (batch,) = work.spy(text_run(work, fields, max_steps=1))
    same = np.isclose(batch["logits"][0], batch["logits"][1], rtol=0, atol=1e-6).all(-1)
    assert same.tolist() == [False] * 4 + [True] * 5
    assert batch["labels"][0, 3] == -100


def test_101_samples_count_as_101_and_metrics_are_over_counted_tokens(work):
    settings = text_run(work, eval_dataset=work.dataset(**ragged(101)), micro_batch_size=2, hooks=["metric"])
    run, batches = work.spy(settings | {"max_steps": 1})
    logits, labels = (
        np.concatenate([b[name][b["labels"] != -100] for b in batches if not b["training"]])
        for name in ("logits", "labels")
    )
    (line,) = run.lines("eval")
    loss = -log_softmax(logits)[np.arange(len(labels)), labels].mean()
    assert (line["samples"], line["accuracy"]) == (101, pytest.approx((logits.argmax(-1) == labels).mean()))
    assert (line["loss"], line["perplexity"]) == pytest.approx((loss, math.exp(loss)))
    assert all(run.lines()[0][timer] > 0 for timer in ("fwd", "cal_loss", "bwd"))


def test_split_tokens_keeps_to_its_budget_drops_padding_and_changes_nothing(work):
    settings = text_run(work, model=DROPOUT[text_run])
    run, batches = work.spy(settings | {"split": {"split-tokens": {"max_tokens": 14}}})
    assert all(batch["input_ids"].size <= 14 and batch["attention_mask"][0].all() for batch in batches)
    assert len({batch["input_ids"].shape for batch in batches}) > 2
    assert_same_run(run, work.train(settings))


@pytest.mark.parametrize(
    "hook", ["metric", "meddler:loss_factor=0.3", "meddler:drop_loss=true,at=2", "meddler:freeze=wte"]
)
def test_a_wide_head_in_chunks_gives_what_whole_logits_give(work, hook):
    model = GPT2 | {"vocab_size": 50257, "n_layer": 1, "n_embd": 4}
    settings = text_run(work, ragged(6, 60, 50257), model=model, batch_size=6, max_steps=2, max_grad_norm=0)
    chunked, whole = (work.train(settings | {"fusion": {"model": fuse}}, "--hook", hook) for fuse in (True, False))
    assert_same_weights(chunked.weights(), whole.weights())
    for ours, theirs in zip(chunked.lines(), whole.lines(), strict=True):
        for key in {"loss", "grad_norm", "accuracy"} & theirs.keys():
            assert ours[key] == pytest.approx(theirs[key], rel=1e-4, abs=1e-6)
