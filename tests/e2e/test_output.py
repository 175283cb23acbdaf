"""What a run writes, and what it refuses to write."""

import os
import pty
import subprocess

import numpy as np
import pytest

from support.compare import assert_same_run
from support.samples import GPT2, ids, image_run, images, ragged, text_run
from support.tenter import HOST, Run, host


def test_a_line_covers_the_steps_since_the_last_and_the_last_step_always_logs(work):
    fields = ragged()
    settings = text_run(work, fields, max_steps=5)
    each, grouped = work.train(settings), work.train(settings | {"logging_steps": 2})
    counted = (fields["labels"][:, 1:] != -100).reshape(2, -1).sum(1)
    assert (grouped.column("step"), grouped.column("epoch")) == ([2, 4, 5], [1, 2, 2.5])
    assert grouped.column("loss")[0] == pytest.approx(np.average(each.column("loss")[:2], weights=counted))
    assert grouped.column("loss")[2] == each.column("loss")[4]


def test_evaluation_runs_after_each_epoch_or_when_asked_and_always_at_the_end(work):
    settings = text_run(work, eval_dataset=work.dataset(input_ids=ids(12)), max_steps=5)
    assert work.train(settings).column("step", "eval") == [2, 4, 5]
    capped = work.train(settings | {"eval_steps": 3, "num_eval_steps": 2})
    assert (capped.column("step", "eval"), capped.column("samples", "eval")) == ([3, 5], [10, 10])


def test_eval_on_the_exported_model_prints_the_runs_last_evaluation(work):
    settings = image_run(work, eval_dataset=work.dataset(**images(7)), hooks=["mixup", {"metric": {"skip": True}}])
    run = work.train(settings)
    line, last = work.evaluate(settings | {"model": {"path": str(run.output / "model")}}), run.lines("eval")[-1]
    assert line == {key: last[key] for key in ("split", "loss", "samples", "accuracy", "perplexity")} | {"step": 0}


def test_the_resolved_run_file_runs_again_as_it_is(work):
    settings = image_run(work, optim={"sgd": {"momentum": 0.9}}, shuffle=True, eval_fraction=0.2, hooks=["augment"])
    run = work.train(settings, "--hook", "mixup:cutmix_alpha=1", "--hook", "meddler:rate_scale=2", "--set", "seed=5")
    again = work.path("-again")
    done = host("train", run.output / "run.yaml", "--set", f"output_dir={again}", cwd="/")
    assert done.returncode == 0, done.stderr
    assert_same_run(Run(again, 0, "", ""), run, tolerance=0)


def test_a_finished_run_is_not_overwritten_unasked(work):
    first = work.train(text_run(work))
    log = (first.output / "metrics.jsonl").read_text()
    (first.output / "model/notes.txt").write_text("mine")
    settings = text_run(work, output_dir=str(first.output), max_steps=1)
    assert "pass --overwrite" in work.refusal(settings)
    assert "seed must be" in work.refusal(settings | {"seed": "x"}, "--overwrite")
    assert (first.output / "metrics.jsonl").read_text() == log
    assert work.train(settings, "--overwrite").column("step") == [1]
    assert (first.output / "model/notes.txt").read_text() == "mine"


def test_a_users_own_run_file_in_the_output_folder_is_never_replaced(work, tmp_path):
    (tmp_path / "run.yaml").write_text("mine")
    assert "Tenter did not write" in work.refusal(text_run(work, output_dir=str(tmp_path)), "--overwrite")
    assert (tmp_path / "run.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("meddling", "words"),
    [
        ("poison_weights=true,at=2", "the loss is NaN at step 3"),
        ("poison_gradients=true,at=2", "the gradient's norm is NaN at step 2"),
        ("poison_weights=true,at=4", "after step 4, transformer.wte.weight holds NaN"),
    ],
)
def test_nan_stops_the_run_with_its_step_before_it_reaches_a_saved_model(work, meddling, words):
    run = work.train(text_run(work), "--hook", f"meddler:{meddling}", status=1)
    assert words in run.stderr
    assert sorted(path.name for path in run.output.iterdir()) == ["metrics.jsonl", "run.yaml"]


def test_a_run_that_diverges_stops(work):
    run = work.train(text_run(work, learning_rate=1e30, max_grad_norm=0, model=GPT2), status=1)
    assert "at step 2" in run.stderr and not (run.output / "model").exists()


def test_without_a_terminal_progress_is_plain_lines_on_stderr(work):
    run = work.train(text_run(work, logging_steps=2))
    lines = [line for line in run.stderr.splitlines() if line.startswith("train ")]
    assert run.stdout == "" and "\033" not in run.stderr and len(lines) == 2
    assert all(
        part in lines[0] for part in ("step 2/4", f"loss {run.column('loss')[0]:.4f}", "lr ", "tokens/s", "left")
    )


@pytest.mark.parametrize("no_color", ["", "1"])
def test_on_a_terminal_progress_is_a_bar_that_respects_no_color(work, no_color):
    ours, theirs = pty.openpty()
    command = [HOST, "train", work.run_file(text_run(work, output_dir=str(work.path())))]
    subprocess.run(command, stderr=theirs, env=os.environ | {"TERM": "xterm", "NO_COLOR": no_color}, check=True)
    os.write(theirs, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert b"\r[" in shown and (b"\033[32m" in shown) == (not no_color)
    assert b"step 1/4  smoothed loss " in shown and b"train   step 4/4  loss " in shown


def test_the_banner_says_when_bf16_is_slow(work):
    run = work.train(text_run(work, device="cpu:generic", mixed_precision={"bf16": True}))
    assert "bf16 (slow" in run.stderr.splitlines()[0]


def test_selftest_reports_what_it_checked():
    done = host("selftest", "--device", "reference")
    assert done.returncode == 0 and "finite differences" in done.stdout and " 0 failed" in done.stdout
