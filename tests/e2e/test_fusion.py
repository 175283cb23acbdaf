"""Joint products and queued updates change how much is launched, and never the result."""

import shutil

import numpy as np
import pytest

from support.compare import assert_same_run
from support.emulator import emulated, needs_toolkit, read_log
from support.plugins import once
from support.preferences import NARROW, assert_same, dpo_run
from support.python import script
from support.ranks import assert_as_one_process, layout, needs_mpi
from support.samples import LLAMA, text_run
from support.tenter import host

# Sizes at which q, k and v run as one product, and gate and up, even when two ranks halve them.
JOINT = LLAMA | {"hidden_size": 32, "intermediate_size": 48, "attention_bias": True}
APART = {"fusion": {"model": False, "optim": False}}


def joint_run(work, **settings):
    return text_run(work, model=JOINT, optim={"sgd": {"momentum": 0.9}}, weight_decay=0.1) | settings


def calls(work, settings):
    """Of each op, in a step."""
    done = host("bench", work.run_file(settings), "--device=cuda", env=emulated(dry=1))
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines() if line.endswith("%")]
    return {row[0]: int(row[1]) for row in rows if row[1].isdigit()}


@needs_toolkit
@once
def test_seven_layers_of_a_block_make_four_products_and_all_weights_one_update(work):
    joint, apart = (calls(work, joint_run(work, **changes)) for changes in ({}, APART))
    blocks, passes = JOINT["num_hidden_layers"], 3
    assert joint["matmul"] + joint["matmul_with_sums"] == passes * (4 * blocks + 1)
    assert apart["matmul"] + apart["matmul_with_sums"] == passes * (7 * blocks + 1)
    assert joint["sgd"] == joint["sum_squares"] == 1 < apart["sgd"]
    # The weights have been moved together, and no part is copied out.
    assert "map" not in joint


@pytest.mark.parametrize(
    "changes",
    [
        {"model": {"model_type": "tangler"}},
        {"micro_batch_size": 2, "hooks": [{"ema": {"decay": 0.5}}], "eval_fraction": 0.2, "eval_steps": 1},
        {"hooks": [{"freeze": {"patterns": ["*k_proj*", "*0.mlp.up*"], "until_step": 2}}]},
        {"hooks": [{"lora": {"target_modules": ["q_proj", "up_proj"], "modules_to_save": ["k_proj", "v_proj"]}}]},
        {"optim": "averager"},
    ],
    ids=["awkward uses", "micro-batches and stand-ins", "partly frozen", "lora", "an optimizer that reads its update"],
)
def test_joint_products_give_what_separate_ones_do_and_the_same_bits_when_recomputed(work, changes):
    settings = joint_run(work, **changes)
    joint, apart, again = (work.train(settings | it) for it in ({}, APART, {"gradient_checkpointing": True}))
    for split in "train", "eval":
        np.testing.assert_allclose(joint.column("loss", split), apart.column("loss", split), rtol=1e-5)
        assert list(joint.column("loss", split)) == list(again.column("loss", split))
    np.testing.assert_allclose(joint.column("grad_norm"), apart.column("grad_norm"), rtol=1e-5)
    assert list(joint.column("grad_norm")) == list(again.column("grad_norm"))
    if (joint.output / "model").exists():
        assert_same_run(joint, apart)


def test_so_they_do_while_a_reference_model_borrows_the_weights_memory(work):
    settings = dpo_run(work, model=NARROW | {"hidden_size": 32, "intermediate_size": 48})
    assert_same(work.train(settings), work.train(settings | APART))


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=[needs_toolkit, pytest.mark.slow, once])])
def test_a_resumed_run_has_yet_to_move_its_weights_and_is_the_unbroken_one(work, where):
    settings = joint_run(work, optim="adamw", learning_rate=0.01, save_steps=2, save_total_limit=0, device=where)
    settings |= {"mixed_precision": {"bf16": where == "cuda"}}
    env = emulated() if where == "cuda" else None
    unbroken, output = work.train(settings, env=env), work.path()
    shutil.copytree(unbroken.output, output, ignore=shutil.ignore_patterns("step-4", "model"))
    assert_same_run(work.train(settings | {"output_dir": str(output)}, "--resume", env=env), unbroken, tolerance=0)
    exact = work.train(settings | APART | {"device": "cpu", "mixed_precision": {"bf16": False}})
    np.testing.assert_allclose(unbroken.column("grad_norm"), exact.column("grad_norm"), rtol=0.05)


PAUSER = """
class Pauser(Callback):
    def on_batch_end(self, model, trainer):
        for it in model.parameters():
            it.requires_grad = not ("k_proj" in it.name and trainer.state.step == {step})
with Trainer(args=args, callbacks=[Pauser()]) as trainer:
    trainer.train()
"""


@needs_toolkit
@once
def test_a_layer_that_was_frozen_for_a_step_joins_its_siblings_again(work):
    """A resumed run would join them, and on a card a product's bits depend on its shape."""

    def last_products(step):
        log = work.path(".log")
        settings = joint_run(work, device="cuda", max_steps=3, batch_size=16, micro_batch_size=8)
        settings["train_dataset"] = {"type": "synthetic", "classes": 23, "seq_len": 8}
        script(work, PAUSER.format(step=step), settings, env=emulated(dry=1, log=log))
        return read_log(log)["product"][-50:]

    assert last_products(1) == last_products(0)


@needs_mpi
@pytest.mark.slow
@pytest.mark.parametrize(
    "spread",
    [
        pytest.param(layout(2, 2, 1, zero_1=True, sequence_parallel=True), marks=once),
        pytest.param(layout(2, zero_stage=2, micro_batches=2), marks=once),
        pytest.param(layout(2, zero_stage=3), marks=once),
        layout(1, 1, 2, micro_batches=3) | {"schedule": "zero-bubble"},
    ],
    ids=["data and tensor", "ZeRO-2", "ZeRO-3", "zero-bubble"],
)
def test_so_do_they_in_any_layout(work, spread):
    assert_as_one_process(work, joint_run(work), spread)
