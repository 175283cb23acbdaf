"""When the machine lets a run down, it says how, and the last good checkpoint still gives the unbroken run."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from support.compare import TIMERS, assert_same_run
from support.mounts import IN_OWN_MOUNTS, can_mount
from support.pictures import class_folders
from support.plugins import compile_plugin, once
from support.samples import GPT2, VIT, text_run
from support.skips import Cause, needs
from support.tenter import HOST, Run, host


@pytest.fixture
def halfway(work):
    """The settings of a run that has done two of its four steps, and the unbroken run."""
    settings = text_run(work, optim="adamw", hooks=["ema", "metric"], save_steps=1, eval_fraction=0.2, device="cpu")
    unbroken = work.train(settings)
    settings |= {"output_dir": str(work.path("-out")), "logging_steps": 1}
    work.train(settings, "--hook", "meddler:at=2,signal=15", status=143)
    return settings, unbroken


def shell(script, *arguments, launcher=()):
    command = [*launcher, "sh", "-c", script, "sh", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@can_mount
@pytest.mark.parametrize("spare_pages", [0, 3, 9, 20])
def test_a_full_disk(work, halfway, spare_pages):
    settings, unbroken = halfway
    script = """cp -r "$1" "$1.before" && mount -t tmpfs -o size=4m none "$1" && cp -r "$1.before/." "$1" &&
        { cat /dev/zero >"$1/ballast"; truncate -s "-$4" "$1/ballast"; "$2" train "$3" --resume; status=$?
          rm "$1/ballast"; cp -r "$1" "$1.after"; exit $status; }"""
    done = shell(
        script, settings["output_dir"], HOST, work.run_file(settings), 4096 * spare_pages, launcher=IN_OWN_MOUNTS
    )
    assert done.returncode == 1 and re.search(r"error: cannot write .*: No space left on device", done.stderr), (
        done.stderr
    )
    after = Path(settings["output_dir"] + ".after")
    assert not list(after.glob("**/*.partial"))
    resumed = work.train(settings | {"output_dir": str(after)}, "--resume")
    assert "from the checkpoint of step 2" in resumed.stderr
    assert_same_run(resumed, unbroken, tolerance=0)


def test_a_limit_on_the_size_of_files(work, halfway):
    settings, unbroken = halfway
    message = work.train(settings, "--resume", status=1, launcher=["prlimit", "--fsize=20000"]).stderr
    assert re.search(r"cannot write .*safetensors: File too large", message)
    assert_same_run(work.train(settings, "--resume"), unbroken, tolerance=0)


@can_mount
def test_a_folder_that_is_read_only(work, halfway):
    settings, unbroken = halfway
    script = 'mount --bind -o ro "$1" "$1" && exec "$2" train "$3" --resume'
    done = shell(script, settings["output_dir"], HOST, work.run_file(settings), launcher=IN_OWN_MOUNTS)
    assert done.returncode == 2 and "metrics.jsonl: Read-only file system" in done.stderr
    assert_same_run(work.train(settings, "--resume"), unbroken, tolerance=0)


def started(work, settings, **streams):
    child = subprocess.Popen([HOST, "train", work.run_file(settings)], text=True, **streams)
    while not list(Path(settings["output_dir"]).glob("checkpoints/step-*[0-9]")):
        assert child.poll() is None
        time.sleep(0.01)
    return child


def test_a_folder_that_is_moved_away_ends_the_run_and_resumes_where_it_is(work):
    folder, moved = work.path("-out"), work.path("-moved")
    settings = text_run(work, max_steps=10**6, save_steps=50, logging_steps=10**6, output_dir=str(folder))
    with started(work, settings, stderr=subprocess.PIPE) as child:
        folder.rename(moved)
        try:
            message = child.communicate(timeout=60)[1]
        finally:
            child.kill()
    assert child.returncode in (1, 2) and str(folder) in message.splitlines()[-1]
    assert not folder.exists()
    resumed = work.train(settings | {"output_dir": str(moved), "max_steps": 1}, "--resume")
    assert "from the checkpoint of step" in resumed.stderr


def test_closed_streams_cost_no_training_and_results_that_are_lost_say_so(work, halfway):
    settings, unbroken = halfway
    file = work.run_file(settings)
    assert shell('exec "$1" train "$2" --resume <&- >&- 2>&-', HOST, file).returncode == 0
    assert_same_run(Run(Path(settings["output_dir"]), 0, "", ""), unbroken, tolerance=0)
    for redirection in (">&-", ">/dev/full"):
        done = shell(f'exec "$1" eval "$2" {redirection}', HOST, file)
        assert done.returncode == 1 and "cannot write the results" in done.stderr


def test_a_reader_of_the_progress_that_goes_away_does_not_end_the_run(work, halfway):
    settings, unbroken = halfway
    reading, writing = os.pipe()
    os.close(reading)
    assert subprocess.run([HOST, "train", work.run_file(settings), "--resume"], stderr=writing).returncode == 0
    os.close(writing)
    assert_same_run(Run(Path(settings["output_dir"]), 0, "", ""), unbroken, tolerance=0)


def figures(run):
    return [
        {key: value for key, value in line.items() if key not in TIMERS} for line in run.lines() + run.lines("eval")
    ]


@once
def test_any_allocation_may_fail(work, halfway):
    """TENTER_ALLOCATION_TRIALS sets how many are tried."""
    settings, unbroken = halfway
    preload = {
        "LD_PRELOAD": str(compile_plugin("stingy.c", work.path("-preload") / "stingy.so")),
        "OMP_NUM_THREADS": "1",
    }
    folder, faults = work.path("-out"), []
    file = work.run_file(settings | {"output_dir": str(folder)})

    def resume(number):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(settings["output_dir"], folder)
        return host("train", file, "--resume", env=preload | {"FAIL_ALLOCATION": str(number)})

    count = int(re.search(r"(\d+) allocations", resume(0).stderr)[1])
    for number in (
        np.random.default_rng(0).permutation(count)[: int(os.environ.get("TENTER_ALLOCATION_TRIALS", 60))] + 1
    ):
        done = resume(number)
        again = host("train", file, "--resume")
        try:
            assert done.returncode == 0 or (
                done.returncode in (1, 2) and "memory" in done.stderr.splitlines()[-1].lower()
            )
            assert again.returncode == 0 and "damaged" not in done.stderr + again.stderr
            assert figures(Run(folder, 0, "", "")) == figures(unbroken)
            assert_same_run(Run(folder, 0, "", ""), unbroken, tolerance=0)
            assert (folder / "model/config.json").read_text() == (unbroken.output / "model/config.json").read_text()
        except AssertionError:
            faults.append(
                f"{number}: {done.returncode}, {done.stderr[-200:]!r}; then {again.returncode}, {again.stderr[-100:]!r}"
            )
    assert not faults, "\n".join(faults)


@once
def test_100000_steps_leave_memory_and_descriptors_flat(work):
    folder, model = work.path("-out"), GPT2 | {"n_layer": 1, "n_embd": 2, "n_head": 1, "resid_pdrop": 0.1}
    settings = text_run(
        work, model=model, batch_size=2, max_steps=10**6, logging_steps=50, save_steps=2000, eval_steps=1000
    )
    settings |= {
        "eval_fraction": 0.2,
        "hooks": ["metric", "ema", "keep-best", "tensorboard"],
        "output_dir": str(folder),
    }
    held = {}
    with started(work, settings | {"device": "cpu"}, stderr=subprocess.DEVNULL) as child:
        step, process = 0, Path(f"/proc/{child.pid}")
        while step < 100_000 and child.poll() is None:
            step = json.loads((folder / "metrics.jsonl").read_text().split("\n")[-2])["step"]
            kibibytes = int(re.search(r"RssAnon:\s+(\d+)", (process / "status").read_text())[1])
            held[step] = kibibytes, len(list((process / "fd").iterdir()))
            time.sleep(0.1)
        child.kill()
    early, late = (
        np.min([it for step, it in held.items() if first < step < first + 30_000], axis=0) for first in (5000, 75_000)
    )
    assert late[0] - early[0] < 256 and late[1] == early[1]


@once
@needs(shutil.which("valgrind"), Cause.NO_VALGRIND)
def test_reading_ahead_and_saving_in_the_background_have_no_data_race(work):
    """OpenMP's own barriers are invisible to the detector, so the kernels get one thread. So is the lock on glibc's
    cache of stacks, which is therefore off."""
    data = {"type": "image-folder", "path": str(class_folders(work, "a", "b", each=6)), "size": 6, "workers": 3}
    settings = text_run(
        work,
        model=VIT | {"num_labels": 2, "num_hidden_layers": 1},
        train_dataset=data,
        hooks=["mixup", "metric", "trace"],
    )
    detector = ["valgrind", "--tool=helgrind", "--error-exitcode=99", "--child-silent-after-fork=yes"]
    no_cache = {"GLIBC_TUNABLES": "glibc.pthread.stack_cache_size=0"}
    options = {"launcher": detector, "env": {"OMP_NUM_THREADS": "1", "TENTER_PLUGIN_TIMEOUT": "300"} | no_cache}
    assert (
        "ERROR SUMMARY: 0 errors"
        in work.train(
            settings | {"save_steps": 1, "async_save": True, "eval_fraction": 0.2, "device": "cpu"}, **options
        ).stderr
    )
