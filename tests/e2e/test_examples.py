"""The third-party plugins under examples/. Those with a counterpart in PyTorch are compared with it among the peers."""

import shutil
import subprocess

import numpy as np
import pytest

from support import ranks
from support.compare import assert_same_run, assert_same_weights, log_softmax
from support.emulator import FOLDER, MODULE, compile_command, emulated, needs_toolkit
from support.examples import example_plugins, with_examples
from support.plugins import once
from support.ranks import assert_same_lines, layout, needs_mpi
from support.samples import GPT2, LLAMA, ids, image_run, ragged, text_run
from support.skips import Cause, needs
from support.tenter import BUILD, ROOT, host

pytestmark = once
SOURCE = ROOT / "examples/plugins"
NAMES = sorted(file.stem for file in SOURCE.iterdir() if file.suffix in (".c", ".cpp", ".rs"))
needs_rust = needs(shutil.which("rustc"), Cause.NO_RUST)


def run_of(work, fields=None, **settings):
    return with_examples(text_run(work, fields, **settings))


def teacher(work):
    return str(work.train(text_run(work, model=LLAMA, max_steps=0)).output / "model")


@pytest.mark.parametrize("name", [pytest.param(name, marks=[needs_rust] * (name == "good-enough")) for name in NAMES])
def test_each_passes_the_check(work, name):
    options = []
    if name == "distill":
        options = [
            "--option",
            f"teacher={teacher(work)}",
            "--set",
            "model.vocab_size=23",
            "--set",
            "train_dataset.classes=23",
        ]
    if name == "dp-sgd":
        options = ["--set", "micro_batch_size=1"]
    if name == "stream":
        options = ["--option", f"path={SOURCE / 'stream.c'}", "--option", "seq_len=8", "--set", "eval_fraction=0"]
    done = host("plugin", "check", example_plugins() / f"{name}.so", *options)
    assert done.returncode == 0, done.stdout + done.stderr


def busy_run(work, **settings):
    hooks = [{"z-loss": {"weight": 0.1}}, "activation-stats", "neftune", "layer-decay", "median-norm"]
    hooks += [
        {"length-warmup": {"start": 4, "end": 9, "steps": 2, "multiple": 1}},
        {"distill": {"teacher": teacher(work)}},
    ]
    return run_of(work, hooks=hooks, micro_batch_size=1, eval_fraction=0.2, max_steps=3, device="cpu") | settings


@needs_mpi
def test_the_hooks_give_the_same_result_in_a_tensor_group_and_a_pipeline(work):
    job = ranks.assert_as_one_process(work, busy_run(work), layout(1, 2, 2, sequence_parallel=True))
    assert {"z_square", "embedding/mean", "transformer.h.1/square", "head/mean", "divergence"} <= job.lines()[0].keys()


@needs_mpi
def test_so_do_the_schedule_the_optimizer_and_the_op(work):
    settings = run_of(
        work,
        model=LLAMA,
        schedule="sam",
        optim="muon",
        learning_rate=1e-3,
        adam_epsilon=1e-3,
        hooks=[{"soft-cap": {"cap": 1}}],
    )
    ranks.assert_as_one_process(work, settings, layout(2, 2, 2, zero_1=True))


@needs_mpi
def test_so_does_the_model(work):
    model = {"model_type": "mlp", "hidden_size": 11, "num_hidden_layers": 3, "dropout": 0.2}
    ranks.assert_as_one_process(
        work, with_examples(image_run(work, model=model)), layout(1, 2, 2, sequence_parallel=True)
    )


@needs_toolkit
def test_the_same_files_give_the_same_result_on_a_gpu(work):
    settings = busy_run(
        work, schedule="sam", optim="muon", learning_rate=1e-3, adam_epsilon=1e-3, micro_batch_size=5, max_steps=2
    )
    cpu, gpu = work.train(settings), work.train(settings | {"device": "cuda"}, env=emulated(reverse=1))
    assert_same_lines(gpu, cpu)
    assert_same_run(gpu, cpu)


@needs_toolkit
def test_the_ops_own_kernel_runs_in_the_gpus_queue(work):
    folder = work.path("-plugins")
    folder.mkdir()
    compiler, *flags = compile_command("/norm.cpp")["command"].partition(" -MD ")[0].split()
    subprocess.run(
        ["cc", "-c", "-fPIC", "-DWITH_CUDA", f"-I{ROOT}/plugin-api", SOURCE / "soft-cap.c", "-o", folder / "host.o"],
        check=True,
    )
    kernel = ["-include", "tests/emulator/twins.hpp", "-xc++", SOURCE / "soft-cap.cu", "-xnone", folder / "host.o"]
    subprocess.run(
        [compiler, *flags, "-shared", *kernel, FOLDER / MODULE, "-o", folder / "soft-cap.so"],
        cwd=BUILD,
        check=True,
        umask=0o022,
    )
    settings = run_of(work, hooks=[{"soft-cap": {"cap": 1}}])
    gpu = work.train(settings | {"device": "cuda"}, "--plugin-dir", folder, env=emulated(exact=True, reverse=1))
    assert_same_run(gpu, work.train(settings))
    assert host("plan", work.run_file(settings)).returncode == 0


def test_statistics_and_z_are_those_of_the_logits(work):
    run, (batch,) = work.spy(run_of(work, hooks=["activation-stats", {"z-loss": {"weight": 0.5}}], max_steps=1))
    line, logits, counted = run.lines()[0], batch["logits"], batch["labels"] != -100
    z_square = np.mean((logits - log_softmax(logits))[..., 0][counted] ** 2)
    plain = work.train(run_of(work, max_steps=1)).lines()[0]["loss"]
    assert [line[key] for key in ("head/mean", "head/square", "z_square", "loss")] == pytest.approx(
        [logits.mean(), np.mean(logits**2), z_square, plain + 0.5 * z_square], rel=1e-4
    )


def test_neftunes_noise_has_its_strength_in_training_alone(work):
    settings = run_of(
        work,
        {"input_ids": ids(100, 17)},
        model=GPT2 | {"initializer_range": 0},
        batch_size=50,
        eval_fraction=0.5,
        max_steps=1,
        learning_rate=0,
    )
    run = work.train(settings | {"hooks": ["activation-stats", {"neftune": {"alpha": 3}}]})
    assert run.column("embedding/square")[0] == pytest.approx(3**2 / (16 * GPT2["n_embd"]) / 3, rel=0.1)
    assert run.column("embedding/square", "eval") == [0]


def test_lengths_grow_until_batches_are_whole(work):
    hooks = [{"length-warmup": {"start": 2, "end": 20, "steps": 3, "multiple": 4}}]
    _, batches = work.spy(run_of(work, {"input_ids": ids(10, 21)}, hooks=hooks))
    assert [batch["input_ids"].shape[1] for batch in batches] == [4, 8, 16, 21]


def test_each_layer_learns_at_its_share_of_the_rate(work):
    settings = run_of(work, max_steps=1)
    start, plain, decayed = (
        work.train(settings | more).weights()
        for more in ({"max_steps": 0}, {}, {"hooks": [{"layer-decay": {"decay": 0.5}}]})
    )
    shares = {"wte": 1 / 8, "wpe": 1 / 8, "h.0": 1 / 4, "h.1": 1 / 2, "ln_f": 1}
    wanted = {
        name: values + next(s for part, s in shares.items() if part in name) * (plain[name] - values)
        for name, values in start.items()
    }
    assert_same_weights(decayed, wanted)


def test_the_perceptron_learns_and_loads_again(work):
    settings = with_examples(image_run(work, model={"model_type": "mlp", "hidden_size": 32}, max_steps=60))
    run = work.train(settings)
    line = work.evaluate(
        settings | {"model": {"path": str(run.output / "model")}, "eval_dataset": settings["train_dataset"]}
    )
    assert line["loss"] < 0.1 < 1 < run.column("loss")[0]


def test_the_hook_in_cpp_logs_a_running_median(work):
    run = work.train(run_of(work, hooks=[{"median-norm": {"window": 3}}], max_steps=6))
    norms = run.column("grad_norm")
    assert run.column("median_norm")[2:] == pytest.approx([np.median(norms[i : i + 3]) for i in range(4)])


@needs_rust
def test_the_hook_in_rust_stops_at_its_target(work):
    settings = run_of(work, max_steps=12)
    losses = work.train(settings).column("loss")
    best = int(np.argmin(losses[:8]))
    assert best > 0
    assert (
        work.train(settings, "--hook", f"good-enough:target={losses[best] + 1e-6}").column("loss") == losses[: best + 1]
    )


def test_what_an_example_cannot_do_it_refuses(work):
    other = work.train(text_run(work, model=GPT2 | {"vocab_size": 30}, max_steps=0)).output / "model"
    assert "other classes than the student" in work.refusal(run_of(work, hooks=[{"distill": {"teacher": str(other)}}]))
    assert "config.json" in work.refusal(run_of(work, hooks=[{"distill": {"teacher": str(work.folder)}}]))
    assert "it takes images" in work.refusal(run_of(work, ragged(), model={"model_type": "mlp"}))
    assert 'no field "input_ids"' in work.refusal(with_examples(image_run(work, hooks=["neftune"])))
