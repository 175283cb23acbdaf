"""The layout changes speed, never the result."""

import itertools

import numpy as np
import pytest

from support import arrays, ranks
from support.compare import assert_same_run, assert_same_weights
from support.emulator import emulated, read_log
from support.plugins import once
from support.ranks import (
    MODELS,
    assert_as_one_process,
    assert_same_lines,
    cut_back,
    layout,
    needs_mpi,
    needs_nccl,
    run_of,
)
from support.samples import GPT2, ids, image_run, ragged, text_run

pytestmark = [needs_mpi, pytest.mark.slow]
SCHEDULES = ["gpipe", "1f1b", "interleaved", "zero-bubble"]


def cases():
    """Each model in each layout, and under each schedule. The rest is drawn."""
    random = np.random.default_rng(5)
    for turn, model in enumerate(MODELS):
        schedules = itertools.cycle(np.roll(SCHEDULES, turn))
        for data, tensor, pipeline in list(itertools.product((1, 2), repeat=3))[1:]:
            coins = [bool(coin) for coin in random.integers(2, size=4)]
            spread = layout(
                data,
                tensor,
                pipeline,
                zero_1=coins[0],
                sequence_parallel=coins[1],
                micro_batches=int(random.integers(5)),
            )
            spread |= {"schedule": str(next(schedules)) if pipeline > 1 else None, "gradient_checkpointing": coins[2]}
            spread |= {"split": {"split-tokens": {"max_tokens": 16}} if coins[3] and model != "vit" else None}
            name = f"{model}-{data}x{tensor}x{pipeline}-{spread['schedule']}-" + "".join(
                "zsrt"[i] * coins[i] for i in range(4)
            )
            # Under the sanitizers, the larger layouts cover the smaller.
            yield pytest.param(model, spread, id=name, marks=[once] if data + tensor + pipeline < 5 else [])


@pytest.mark.parametrize(("model", "spread"), list(cases()))
def test_a_layout_gives_the_one_process_run(work, model, spread):
    assert_as_one_process(work, run_of(work, model), spread)


@needs_nccl
@pytest.mark.parametrize(
    ("model", "spread", "reverse", "calls"),
    [
        (
            "gpt2",
            layout(2, 2, 2, zero_1=True, sequence_parallel=True, micro_batches=2),
            1,
            "reduce_scatter all_gather transfer",
        ),
        ("llama", layout(1, 2, 2, micro_batches=3) | {"schedule": "interleaved"}, 0, "transfer"),
        ("vit", layout(2, 1, 2, zero_1=True, micro_batches=3) | {"schedule": "zero-bubble"}, 0, "broadcast transfer"),
        ("vit", layout(1, 2, 1, sequence_parallel=True), 1, "reduce broadcast"),
    ],
)
def test_so_does_one_on_gpus_through_nccl(work, model, spread, reverse, calls):
    log = work.path(".log")
    environment = emulated(exact=True, cards=8, reverse=reverse, log=log)
    job = assert_as_one_process(
        work, run_of(work, model, max_steps=2, batch_size=5, device="cpu"), spread | {"device": "auto"}, env=environment
    )
    assert "cuda:0" in job.stderr
    assert read_log(log).keys() >= {"all_reduce", *calls.split()}


@needs_nccl
def test_ranks_need_a_card_each_and_hear_of_a_lost_peer(work):
    settings = text_run(work) | layout(pipeline=2)
    assert "2 ranks on this machine need a card each" in ranks.train(work, settings, status=2, env=emulated()).stderr
    for spread in layout(pipeline=2), layout(tensor=2):  # the second hears of it only as it waits for the card
        lost = ranks.train(work, settings | spread, status=1, env=emulated(cards=2, flaw="lost_peer"))
        assert "NCCL failed in a queued transfer: a peer was lost" in lost.stderr


@needs_nccl
def test_with_an_old_nccl_the_groups_take_turns(work):
    settings, old = text_run(work, max_steps=1, device="cpu"), emulated(cards=4, reverse=1, flaw="old_nccl")
    assert_as_one_process(work, settings, layout(1, 2, 2, micro_batches=2) | {"device": "cuda"}, env=old)


@pytest.mark.parametrize(
    "spread", [layout(tensor=3, sequence_parallel=True), layout(pipeline=4) | {"schedule": "zero-bubble"}]
)
def test_a_wide_head_runs_in_chunks_in_larger_groups(work, spread):
    model = MODELS["gpt2"] | {"vocab_size": 1031}
    assert_as_one_process(
        work,
        run_of(work, "gpt2") | {"model": model, "train_dataset": work.dataset(**ragged(20, vocabulary=1031))},
        spread,
    )


def test_hooks_and_an_optimizer_that_need_whole_tensors_get_them(work):
    meddler = {
        "gradient_factor": 0.5,
        "count_layers": True,
        "z_loss": 0.1,
        "freeze": "h.1.attn",
        "export_folder": "more",
    }
    hooks = [{"meddler": meddler}, {"meddler": {"id": "filler", "at": 2, "fill": 0.01}}, "ema", "metric"]
    spread = layout(2, 2, 2, zero_1=True, sequence_parallel=True)
    assert_as_one_process(
        work,
        run_of(
            work,
            "gpt2",
            optim="stirrer",
            micro_batch_size=1,
            hooks=hooks[:1] + hooks[2:],
            train_dataset=work.dataset(input_ids=ids(20)),
        ),
        spread,
    )
    filled = ranks.train(work, run_of(work, "gpt2", max_steps=2, hooks=hooks[1:2]) | layout(1, 2, 2))
    assert all((values == np.float32(0.01)).all() for values in filled.weights().values())


def test_frozen_stages_thaw_and_unfused_updates_agree(work):
    freeze = {"patterns": ["model.embed*", "model.layers.[01].*"], "until_step": 2}
    settings = run_of(work, "llama", hooks=[{"freeze": freeze}], fusion={"optim": False, "model": False})
    assert_as_one_process(work, settings, layout(2, 1, 2, zero_1=True))


def test_bf16_stays_close_and_repeats_bit_for_bit(work):
    settings = run_of(work, "llama", mixed_precision={"bf16": True}, optim="adamw", learning_rate=1e-3)
    spread = settings | layout(2, 2, zero_1=True, sequence_parallel=True)
    first, again = ranks.train(work, spread), ranks.train(work, spread)
    assert_same_run(first, again, tolerance=0)
    np.testing.assert_allclose(first.column("loss"), work.train(settings).column("loss"), rtol=2e-2)


def test_a_run_goes_on_in_any_other_layout(work):
    settings = run_of(
        work, "gpt2", hooks=["ema", "metric"], max_steps=7, logging_steps=3, save_steps=2, save_total_limit=0
    )
    unbroken = work.train(settings)
    run = ranks.train(work, settings | layout(2, 2, 2, zero_1=True))
    for step, spread in [(2, layout(4, zero_1=True)), (4, layout(2)), (4, layout(1, 3, 1)), (6, layout())]:
        run = ranks.train(work, settings | spread | cut_back(work, run, step), "--resume")
        assert f"from the checkpoint of step {step}" in run.stderr
        assert_same_lines(run, unbroken)
        assert_same_run(run, unbroken)
    ours, theirs = (arrays.load(it.output / "checkpoints/step-7/state.safetensors") for it in (run, unbroken))
    assert any(name.startswith("hooks.ema/") for name in ours)
    assert_same_weights(ours, theirs)


def test_a_resumed_job_is_the_unbroken_one_bit_for_bit(work):
    settings = run_of(work, "llama", optim="adamw", hooks=["keeper"], save_steps=2, save_total_limit=0)
    settings |= layout(2, 1, 2, zero_1=True)
    unbroken = ranks.train(work, settings)
    resumed = ranks.train(work, settings | cut_back(work, unbroken, 2), "--resume")
    assert_same_lines(resumed, unbroken, tolerance=0)
    assert_same_run(resumed, unbroken, tolerance=0)
    message = work.refusal(settings | layout() | cut_back(work, unbroken, 2), "--resume")
    assert 'keeper keeps "steps" for each rank. Resume with data 2 x tensor 1 x pipeline 2' in message


def test_tensors_larger_than_the_buffers_load_and_save_in_shards(work):
    model = GPT2 | {"n_layer": 1, "n_embd": 36, "n_inner": 30011, "vocab_size": 30011}
    source = work.train(text_run(work, {"input_ids": ids()}, model=model, max_steps=0))
    settings = text_run(work, {"input_ids": ids()}, model={"path": str(source.output / "model")}, max_steps=1)
    settings |= {"optim": {"sgd": {"momentum": 0.9}}}
    alone, job = work.train(settings), ranks.train(work, settings | layout(2, 2, zero_1=True))
    assert_same_run(job, alone)
    assert_same_weights(*(arrays.load_shards(it.output / "checkpoints/step-1", "state") for it in (job, alone)))


def test_copies_of_a_tied_weight_stay_bit_equal(work):
    file = work.path(".txt")
    ranks.train(
        work, run_of(work, "gpt2", optim="adamw", hooks=[{"loner": {"show": str(file)}}]) | layout(2, 1, 3, zero_1=True)
    )
    lines = file.read_text().splitlines()
    assert len(lines) == 4 * 4
    assert len({line.split()[1] for line in lines}) == len(set(lines)) == 4


@pytest.mark.parametrize("count", [2, 3, 4])
def test_101_samples_count_as_101(work, count):
    """The last batch of each kind has one sample, and the first rank's labels in another are all masked."""
    fields = ragged(101)
    fields["labels"][:5] = -100
    data = work.dataset(**fields)
    settings = text_run(work, train_dataset=data, eval_dataset=data, batch_size=10, max_steps=11, hooks=["metric"])
    job = assert_as_one_process(work, settings, layout(count))
    assert job.column("samples", "eval") == [101]


def test_an_overflow_on_one_rank_skips_the_step_on_all(work):
    file = work.path(".txt")
    hooks = [{"loner": {"rank": 1, "overflow": True, "show": str(file)}}]
    settings = text_run(
        work,
        mixed_precision={"fp16": True, "initial_scale": 64},
        optim="adamw",
        lr_scheduler="linear",
        hooks=hooks,
        max_steps=3,
    )
    job = ranks.train(work, settings | layout(2, zero_1=True))
    assert [line.get("skipped") for line in job.lines()] == [None, True, None]
    assert job.column("learning_rate")[1] == job.column("learning_rate")[2]
    sums = dict(line.split() for line in file.read_text().splitlines())
    assert len(set(file.read_text().splitlines())) == 3 and sums["1"] == sums["2"] != sums["3"]


def test_mixup_runs_on_each_share(work):
    job = ranks.train(work, image_run(work, hooks=["mixup"]) | layout(tensor=2, pipeline=2))
    assert_same_run(job, work.train(image_run(work, hooks=["mixup"])))
