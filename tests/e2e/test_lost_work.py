"""Passing faults, signals, copies and moved folders cost no work, and never pass for another run."""

import fcntl
import json
import os
import shutil
import signal
import subprocess

import pytest

from support.compare import assert_same_run
from support.plugins import compile_plugin, once
from support.samples import text_run
from support.saving import checksum_entry
from support.tenter import HOST, ROOT, host
from support.text import chat, jsonl_run, letters


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def own_output(work, settings):
    return settings | {"output_dir": str(work.path("-out"))}


def stop_at(work, settings, step, *arguments):
    return work.train(settings, f"--hook=meddler:at={step},signal=15", *arguments, status=143)


@once
@pytest.mark.parametrize("file", ["state.safetensors", "model.safetensors", "checkpoint.json", "checksums.json"])
def test_a_checkpoint_that_cannot_be_read_stops_the_resume_and_nothing_is_touched(work, file):
    settings = own_output(work, text_run(work, optim="adamw", save_steps=1))
    output = stop_at(work, settings, 2).output
    before = files_of(output)
    library = compile_plugin("failing_reads.c", work.path(".so"), "-D_GNU_SOURCE")
    failing = {"LD_PRELOAD": str(library), "FAILING": f"step-2/{file}"}
    done = host("train", work.run_file(settings), "--resume", env=failing)
    assert done.returncode in (1, 2) and "Input/output error" in done.stderr and "damaged" not in done.stderr
    assert files_of(output) == before
    assert_same_run(work.train(settings, "--resume"), work.train(own_output(work, settings)), tolerance=0)


def test_the_run_file_of_a_copy_does_not_overwrite_the_original(work):
    original = work.train(text_run(work)).output
    before, copy = files_of(original), shutil.copytree(original, work.path("-copy"))
    done = host("train", copy / "run.yaml", "--overwrite")
    assert done.returncode == 2 and f"its output_dir is {original}" in done.stderr
    assert host("train", copy / "run.yaml", "--overwrite", f"--set=output_dir={copy}").returncode == 0
    assert files_of(original) == before
    assert host("train", original / "run.yaml", "--overwrite").returncode == 0


def test_resuming_from_the_run_file_of_a_copy_says_which_run_goes_on(work):
    original = work.train(text_run(work)).output
    done = host("train", shutil.copytree(original, work.path()) / "run.yaml", "--resume", "--set=max_steps=5")
    assert done.returncode == 0 and f"the run goes on in its output_dir, {original}" in done.stderr


def test_a_hangup_saves_unless_it_is_ignored(work):
    hook = f"--hook=meddler:at=2,signal={int(signal.SIGHUP)}"
    run = work.train(text_run(work), hook, status=128 + signal.SIGHUP, launcher=["env", "--default-signal=HUP"])
    assert run.checkpoints() == ["step-2"]
    assert work.train(text_run(work), hook, launcher=["nohup"]).column("step") == [1, 2, 3, 4]


def test_sigusr1_during_start_up_ends_the_run_before_its_first_step(work):
    settings, hook = own_output(work, text_run(work)), f"--hook=signaller:signal={int(signal.SIGUSR1)}"
    assert "stopped after step 0" in work.train(settings, hook, status=128 + signal.SIGUSR1).stderr
    stop_at(work, settings, 2, "--resume")
    assert "stopped after step 2" in work.train(settings, hook, "--resume", status=128 + signal.SIGUSR1).stderr
    assert_same_run(work.train(settings, "--resume"), work.train(text_run(work)), tolerance=0)


@pytest.mark.parametrize("step", [1, 2, 4], ids=["asked for", "due", "last"])
def test_a_signal_in_an_evaluation_saves_at_once_and_the_resumed_run_evaluates(work, step):
    hooks = ["ema", {"meddler": {"at": 1, "evaluate": True}}]
    settings = text_run(work, batch_size=1, eval_fraction=0.5, eval_steps=2, hooks=hooks)
    unbroken, settings = work.train(settings), own_output(work, settings)
    stopped = work.train(settings, f"--hook=signaller:after={step}", status=143)
    assert stopped.stderr.count("evaluating a batch") == 1 and stopped.checkpoints() == [f"step-{step}"]
    if step < 4:  # a run that evaluates, and is killed before it saves again
        work.train(settings, f"--hook=meddler:id=killer,at={step + 1},signal=9", "--resume", status=-signal.SIGKILL)
    resumed = work.train(settings, "--resume")
    assert resumed.column("step", "eval") == [1, 2, 4]
    assert resumed.column("loss", "eval") == unbroken.column("loss", "eval")
    assert_same_run(resumed, unbroken, tolerance=0)


def test_rotation_leaves_a_checkpoint_that_is_being_read(work):
    settings = own_output(work, text_run(work, save_steps=1, save_total_limit=1))
    reader = os.open(stop_at(work, settings, 1).output / "checkpoints/step-1", os.O_RDONLY)
    fcntl.flock(reader, fcntl.LOCK_SH)
    assert stop_at(work, settings, 3, "--resume").checkpoints() == ["step-1", "step-3"]
    os.close(reader)
    assert work.train(settings, "--resume").checkpoints() == ["step-4"]


@pytest.mark.slow
def test_exports_from_a_run_that_saves_at_every_step_all_succeed(work):
    settings = own_output(work, text_run(work, max_steps=10**8, save_steps=1, save_total_limit=1, learning_rate=0))
    stop_at(work, settings, 1)
    with subprocess.Popen([HOST, "train", work.run_file(settings), "--resume"], stderr=subprocess.DEVNULL) as trainer:
        try:
            exports = [host("export", settings["output_dir"], work.path()) for _ in range(60)]
        finally:
            trainer.kill()
    assert [done.stderr for done in exports if done.returncode or "warning" in done.stderr] == []
    assert len({done.stderr.split("step-")[1] for done in exports}) > 1


@pytest.fixture
def fine_tune(work):
    """The folder of a model, the settings of a run on it that has done two of its four steps, and the unbroken run."""
    scratch = jsonl_run(work, letters(work), [chat("a", "b"), chat("ab", "c")])
    folder = work.train(scratch).output / "model"
    settings = scratch | {"model": {"path": str(folder)}, "tokenizer": None, "max_steps": 4}
    unbroken, settings = work.train(settings), own_output(work, settings)
    stop_at(work, settings, 2)
    return folder, settings, unbroken


def test_a_resume_needs_no_model_folder(work, fine_tune):
    folder, settings, unbroken = fine_tune
    moved = folder.rename(work.path())
    assert "taken from the checkpoint" in stop_at(work, settings, 3, "--resume").stderr
    resumed = work.train(settings, "--resume")
    assert_same_run(resumed, unbroken, tolerance=0)
    assert {path.name: content for path, content in files_of(resumed.output / "model").items()} == {
        path.name: content for path, content in files_of(unbroken.output / "model").items()
    }
    assert str(folder) in (resumed.output / "run.yaml").read_text()
    found_again = work.train(settings | {"model": {"path": str(moved)}, "max_steps": 5}, "--resume")
    assert "model.path" not in found_again.stderr
    assert "no checkpoint to stand in" in work.refusal(own_output(work, settings), "--resume")


def test_a_resume_with_other_starting_weights_is_refused(work, fine_tune):
    folder, settings, unbroken = fine_tune
    other = unbroken.output / "model"
    assert f"model.path is now {other}" in work.refusal(settings | {"model": {"path": str(other)}}, "--resume")
    shutil.copy(other / "model.safetensors", folder)
    assert "have changed since the run started" in work.train(settings, "--resume").stderr


def test_eval_says_that_a_run_file_names_the_starting_model(work, fine_tune):
    _, settings, _ = fine_tune
    output = work.train(settings | {"eval_dataset": settings["train_dataset"]}, "--resume").output
    assert "warning: this scores the starting model" in host("eval", output / "run.yaml").stderr
    assert "warning" not in host("eval", output / "run.yaml", f"--set=model.path={output}/model").stderr


def test_a_warm_up_that_outlasts_the_run_gets_a_warning(work):
    assert "never reaches learning_rate" in work.train(text_run(work, warmup_steps=5)).stderr
    assert "warning" not in work.train(text_run(work, warmup_steps=3)).stderr


def test_the_first_releases_checkpoint_resumes_with_a_warning_where_its_data_is_now_read_otherwise(work):
    """A copy of the checkpoint is given the fingerprint of other samples from the same files."""
    stored = shutil.copytree(ROOT / "tests/abi/format-1", work.path())
    folder = stored / "out/checkpoints/step-3"
    record = json.loads((folder / "checkpoint.json").read_text())
    record["data"]["train"]["content"] = "0" * 16
    (folder / "checkpoint.json").write_text(json.dumps(record))
    renew_checksum(folder, "checkpoint.json")
    assert host("train", stored / "run.yaml", "--resume", "--set=train_dataset.seq_len=5").returncode == 2
    done = host("train", stored / "run.yaml", "--resume")
    assert done.returncode == 0 and "from an older Tenter" in done.stderr, done.stderr


def renew_checksum(folder, name):
    sums = json.loads((folder / "checksums.json").read_text()) | {name: checksum_entry(folder / name)}
    (folder / "checksums.json").write_text(json.dumps(sums))
