"""Checkpoints that all ranks write side by side, while training goes on."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import ranks
from support.arrays import load_shards
from support.compare import assert_same_run, assert_same_weights
from support.emulator import emulated
from support.mounts import IN_OWN_MOUNTS, can_mount
from support.plugins import compile_plugin, once
from support.ranks import layout, mpirun, needs_mpi
from support.samples import GPT2, RESNET, images, ragged
from support.saving import SlowDisk, assert_whole, saving_run, wait_for
from support.tenter import HOST, ROOT, TEST_PLUGINS, Run, host

AT_ONCE = {"async_save": False, "max_shard_size": None}


def command(work, settings, launcher=()):
    return [*map(str, launcher), HOST, "train", work.run_file(settings), "--plugin-dir", TEST_PLUGINS, "--resume"]


def run_in(settings):
    return Run(Path(settings["output_dir"]), 0, "", "")


def assert_same_checkpoint(ours, theirs, tolerance=0):
    for name in ("model", "state"):
        assert_same_weights(load_shards(ours, name), load_shards(theirs, name), tolerance)


@needs_mpi
@pytest.mark.slow
@pytest.mark.parametrize("spread", [layout(2, 2, zero_stage=3), layout(2, 1, 2)], ids=["zero and tensor", "pipeline"])
def test_a_job_saves_in_the_background_what_it_would_save_at_once(work, spread):
    """Stretches of tensors, and rows of them, cross between all ranks. SGD's momentum compares across layouts."""
    changes = {"optim": {"sgd": {"momentum": 0.9}}, "save_total_limit": 0, "eval_dataset": work.dataset(**ragged(3))}
    settings = saving_run(work, **changes)
    job, alone = ranks.train(work, settings | spread), work.train(saving_run(work, **changes, **AT_ONCE))
    checkpoint = job.output / "checkpoints/step-4"
    assert_whole(checkpoint)
    assert len(list(checkpoint.glob("state-0000?-of-*.safetensors"))) > 4
    assert json.loads((checkpoint / "checkpoint.json").read_text())["format"] == 2
    assert_same_checkpoint(checkpoint, alone.output / "checkpoints/step-4", 1e-4)
    assert_same_run(job, alone)

    exported = work.path("-export")
    assert host("export", checkpoint, exported).returncode == 0
    scores = [work.evaluate(settings | {"model": {"path": str(it)}, "hooks": None}) for it in (checkpoint, exported)]
    state = load_shards(checkpoint, "state")
    averaged = {name.split("/")[2]: it for name, it in state.items() if name.startswith("hooks.ema/")}
    assert_same_weights(load_shards(exported, "model"), averaged, tolerance=0)
    assert scores[0]["loss"] != scores[1]["loss"]

    for count, other, tolerance in ((4, spread, 0), (1, {}, 1e-4)):
        copy = shutil.copytree(job.output, work.path("-copy"), ignore=shutil.ignore_patterns("step-6", "model"))
        resumed = work.train(settings | other | {"output_dir": str(copy)}, "--resume", launcher=mpirun(4) * (count > 1))
        assert "from the checkpoint of step 4" in resumed.stderr
        assert_same_run(resumed, job, tolerance)


@needs_mpi
@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["counters and bytes", "adapter", pytest.param("cards", marks=[ranks.needs_nccl, once])]
)
def test_a_snapshot_holds_every_kind_of_tensor(work, kind):
    """Batch norm's counters and 8-bit moments of odd sizes; an adapter, which is never sharded; a GPU's memory."""
    changes, env = {"max_steps": 2, "save_steps": 1, "batch_size": 2} | layout(2, zero_stage=2), {}
    if kind == "counters and bytes":
        changes |= {"model": RESNET, "train_dataset": work.dataset(**images(side=9))}
        changes |= {"optim": {"adamw-8bit": {"min_8bit_size": 1}}, "max_shard_size": "9KB"}
    elif kind == "adapter":
        base = work.train(saving_run(work, max_steps=0)).output / "model"
        changes |= {"model": {"path": str(base)}, "hooks": ["lora"]}
    else:
        changes, env = changes | {"device": "cuda", "model": GPT2 | {"n_layer": 1}}, emulated(cards=2)
    ours, theirs = (
        ranks.train(work, saving_run(work, **changes | how), env=env).output / "checkpoints/step-1"
        for how in ({}, AT_ONCE)
    )
    assert_whole(ours)
    assert (ours / "state.safetensors.index.json").exists() and (theirs / "state.safetensors").exists()
    for name in ("adapter_model" if kind == "adapter" else "model", "state"):
        assert_same_weights(load_shards(ours, name), load_shards(theirs, name), tolerance=0)


@needs_mpi
@once
@pytest.mark.slow
def test_by_default_every_rank_writes_its_share_of_a_checkpoint_of_some_size(work):
    """A table has more elements than are sent at once."""
    model = GPT2 | {"n_embd": 64, "vocab_size": 10_000, "n_layer": 1, "tie_word_embeddings": False}
    settings = saving_run(work, model=model, max_steps=2, save_steps=1, async_save=None, max_shard_size=None, hooks=[])
    disk = SlowDisk(work, "*/step-1.partial/*.safetensors.partial")
    job = run_in(settings)
    launch = command(work, settings | layout(3, zero_1=True), mpirun(3))
    with subprocess.Popen(launch, env=os.environ | disk.env, stderr=subprocess.DEVNULL) as child:
        try:
            wait_for(lambda: disk.writers() == {0, 1, 2} and len(job.lines()) == 2)
        finally:
            disk.release()
    assert child.returncode == 0 and job.checkpoints() == ["step-1", "step-2"]
    alone = work.train(settings | {"output_dir": str(work.path("-out"))})
    ours, theirs = (load_shards(it.output / "checkpoints/step-1", "state") for it in (job, alone))
    assert_same_weights(ours, theirs)
    assert json.loads((alone.output / "checkpoints/step-1/checkpoint.json").read_text())["format"] == 1
    assert (job.output / "model/model.safetensors").exists()


@once
def test_training_goes_on_beside_a_slow_save_and_a_signal_waits_for_it(work):
    changes = {"save_steps": 3, "max_steps": 12, "save_total_limit": 2, "hooks": ["keep-best", "keeper"]}
    changes |= {"eval_fraction": 0.2, "eval_steps": 1}
    settings, disk = saving_run(work, **changes), SlowDisk(work, "*/step-9.partial/model-00001-*")
    run = run_in(settings)
    launch = [*command(work, settings), "--hook=meddler:at=11,signal=15"]
    with subprocess.Popen(launch, env=os.environ | disk.env, stderr=subprocess.DEVNULL) as child:
        try:
            wait_for(lambda: disk.writers() and len(run.lines()) == 11)
            time.sleep(0.1)
            assert child.poll() is None and run.checkpoints() == ["step-3", "step-6", "step-9.partial"]
        finally:
            disk.release()
    assert child.returncode == 143 and run.checkpoints() == ["step-11", "step-9"]
    unbroken = work.train(saving_run(work, **changes | AT_ONCE))
    assert_same_checkpoint(run.output / "checkpoints/step-9", unbroken.output / "checkpoints/step-9")
    assert_same_run(work.train(settings, "--resume"), unbroken, tolerance=0)


@once
@pytest.mark.parametrize("count", [1, pytest.param(2, marks=[needs_mpi, pytest.mark.slow])])
def test_a_hook_for_abi_1_0_finds_each_checkpoint_whole_at_the_next_step(work, count):
    """The checkpoints are large enough for the background. Ranks wait alike, though only one runs the hook."""
    plugins = compile_plugin("archiver.c", work.path("") / "archiver.so", headers=ROOT / "tests/abi/frozen/1.0").parent
    changes = {"model": GPT2 | {"n_embd": 64, "vocab_size": 2000}, "hooks": [{"archiver": {"ranks": 0}}]}
    settings = saving_run(work, **changes, max_steps=3, save_steps=1, async_save=None, max_shard_size=None)
    run = work.train(settings, "--plugin-dir", plugins, launcher=mpirun(count) * (count > 1))
    assert run.column("found") == [0, 1, 1]


def test_a_run_that_fails_completes_its_save_in_flight(work):
    run = work.train(saving_run(work), "--hook=loner:at=3,fail=true", status=1)
    assert "it was told to fail" in run.stderr and run.checkpoints() == ["step-2"]
    assert_whole(run.output / "checkpoints/step-2")


@once
@pytest.mark.parametrize(
    ("count", "files", "who"),
    [
        (1, "state-00002-*", ""),
        pytest.param(2, "model-00005-*", "rank 1: ", marks=[needs_mpi, pytest.mark.slow]),
        pytest.param(2, "checksums.json*", "rank 0: ", marks=[needs_mpi, pytest.mark.slow]),
    ],
)
def test_a_save_that_fails_in_the_background_stops_the_run_and_keeps_the_one_before(work, count, files, who):
    settings, disk = saving_run(work, save_total_limit=1), SlowDisk(work, f"*/step-4.partial/{files}")
    disk.release(failing=True)
    run = work.train(settings, status=1, env=disk.env, launcher=mpirun(count) * (count > 1))
    cause = rf"error: {who}while saving step 4 in the background: cannot write \S+: Input/output error"
    assert len(re.findall(cause, run.stderr)) == 1, run.stderr
    assert run.checkpoints() == ["step-2"] and not (run.output / "model").exists()
    assert_whole(run.output / "checkpoints/step-2")


@can_mount
@once
def test_without_memory_for_a_snapshot_training_waits_for_the_checkpoint(work):
    """The run is killed in the step after its second save."""
    meminfo = work.path("-meminfo")
    meminfo.write_text("MemAvailable: 100 kB\n")
    short = [*IN_OWN_MOUNTS, "sh", "-c", f'mount --bind {meminfo} /proc/meminfo && exec "$@"', "sh"]
    run = work.train(saving_run(work), "--hook=loner:at=5,signal=9", launcher=short, status=-signal.SIGKILL)
    assert run.stderr.count("too little free memory for a snapshot") == 1
    assert run.checkpoints() == ["step-2", "step-4"]


@needs_mpi
@can_mount
@pytest.mark.slow
def test_a_rank_that_does_not_see_output_dir_has_its_share_written_by_the_others(work):
    hidden = work.path("-disk")
    hidden.mkdir()
    settings = saving_run(work, output_dir=str(hidden / "out"), hooks=[]) | layout(tensor=2)
    file = work.run_file(settings)
    blind = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {hidden} && exec "$@"', "sh"]
    done = host("train", file, ":", "-n", 1, *blind, HOST, "train", file, launcher=[*IN_OWN_MOUNTS, *mpirun(1)])
    assert done.returncode == 0, done.stderr
    assert_whole(hidden / "out/checkpoints/step-4")
    assert_same_weights(
        load_shards(hidden / "out/checkpoints/step-6", "model"), run_in(settings).weights(), tolerance=0
    )


@needs_mpi
@pytest.mark.slow
def test_a_job_passes_over_a_checkpoint_with_one_damaged_shard(work):
    """The ranks check the files in turn, so of two neighbours each has one."""
    settings = saving_run(work, max_steps=4) | layout(2)
    job = ranks.train(work, settings)
    weights = job.weights()
    for name in list(json.loads((job.output / "checkpoints/step-4/checksums.json").read_text()))[:2]:
        shard = job.output / "checkpoints/step-4" / name
        shard.write_bytes(shard.read_bytes()[:-1] + bytes([shard.read_bytes()[-1] ^ 1]))
        resumed = ranks.train(work, settings, "--resume")
        assert f"{name} does not match its checksum" in resumed.stderr and "checkpoint of step 2" in resumed.stderr
        assert_same_weights(resumed.weights(), weights, tolerance=0)


def test_a_sharded_model_replaces_a_whole_one_and_the_reverse(work):
    settings = saving_run(work, max_steps=1)
    whole = work.train(settings | AT_ONCE)
    weights = whole.weights()
    (whole.output / "model/notes.txt").write_text("mine")
    assert_same_weights(work.train(settings, "--overwrite").weights(), weights, tolerance=0)
    assert not (whole.output / "model/model.safetensors").exists()
    assert "nothing to resume" in work.train(settings, "--resume").stderr
    work.train(settings | AT_ONCE, "--overwrite")
    assert sorted(os.listdir(whole.output / "model")) == ["config.json", "model.safetensors", "notes.txt"]
    assert "max_shard_size must be a size such as" in work.refusal(settings | {"max_shard_size": "5 parsecs"})


def ranks_of(child):
    return [int(pid) for file in Path(f"/proc/{child.pid}/task").glob("*/children") for pid in file.read_text().split()]


def kill_in_a_save(work, settings, count, chance):
    """Resumes the run, and kills one of its ranks. Gives whether that cut a save short, or None if the run ended."""
    store = Path(settings["output_dir"]) / "checkpoints"
    left = set(store.glob("*.partial"))
    launch = command(work, settings, mpirun(count) * (count > 1))
    with subprocess.Popen(launch, stderr=subprocess.PIPE, text=True) as child:
        wait_for(lambda: set(store.glob("*.partial")) - left or child.poll() is not None)
        victims = ranks_of(child) if count > 1 and child.poll() is None else [child.pid]
        time.sleep(chance.uniform(0, 0.03) * count)
        if child.poll() is None and victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(chance.choice(victims), signal.SIGKILL)
        said = child.stderr.read()
    assert "warning" not in said and child.returncode in (0, -signal.SIGKILL, 128 + signal.SIGKILL), said
    return any(store.glob("*.partial")) if child.returncode else None


@once
@pytest.mark.slow
@pytest.mark.parametrize("count", [1, pytest.param(2, marks=needs_mpi), pytest.param(4, marks=needs_mpi)])
def test_kills_during_background_saves_lose_nothing(work, count):
    """TENTER_KILLS sets how many saves are cut short in all: half of them in one process, and the rest in jobs."""
    wanted = {1: 0.5, 2: 0.3, 4: 0.2}[count] * int(os.environ.get("TENTER_KILLS", 5))
    changes = {"max_steps": 12, "save_steps": 1, "save_total_limit": 1, "hooks": ["ema", "keeper"]}
    changes |= {1: {}, 2: layout(2, zero_stage=3), 4: layout(1, 2, 2)}[count]
    unbroken = work.train(saving_run(work, **changes), launcher=mpirun(count) * (count > 1))
    chance, kills = random.Random(count), 0
    while kills < wanted:
        settings, newest = saving_run(work, **changes), 0
        run = run_in(settings)
        while kills < wanted and (cut_short := kill_in_a_save(work, settings, count, chance)) is not None:
            kills += cut_short
            whole = list(run.output.glob("checkpoints/step-*[0-9]"))
            for checkpoint in whole:
                assert_whole(checkpoint)
            newest, before = max((int(it.name[5:]) for it in whole), default=0), newest
            assert newest >= max(before, len(run.lines()) - 2), "only the save in flight may be lost"
        work.train(settings, "--resume", launcher=mpirun(count) * (count > 1))
        assert_same_run(run, unbroken, tolerance=0)
        assert run.column("counted") == unbroken.column("counted")
