"""A plugin that ends the process is named, and the last checkpoint stays whole."""

import signal

import pytest

from support import ranks
from support.compare import assert_same_run
from support.emulator import SANITIZED
from support.plugins import compile_plugin
from support.ranks import layout, needs_mpi
from support.samples import text_run

CRASHED = 99 if SANITIZED else -signal.SIGSEGV  # the sanitizer reports it next
QUIETLY = {"launcher": ["prlimit", "--core=0"]}


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("how=write", CRASHED, "crashed (SIGSEGV) in after_criterion"),
        ("how=overflow", CRASHED, "crashed (SIGSEGV) in after_criterion"),
        ("how=abort,where=op", -signal.SIGABRT, "aborted in the backward pass of its op"),
        ("how=abort,where=save", -signal.SIGABRT, "aborted in on_checkpoint_save"),
        ("how=exit", 1, "called exit in after_criterion"),
    ],
)
def test_the_plugin_the_slot_the_step_and_the_rank_are_named(work, options, status, words):
    settings = text_run(work, save_steps=1, output_dir=str(work.path("-out")))
    message = work.train(settings, "--hook", f"wrecker:id=mine,{options}", status=status, **QUIETLY).stderr
    assert f"error: plugin wrecker (mine) {words}, at step 3, on rank 0" in message
    assert "--resume goes on from the checkpoint of step 2" in message
    assert_same_run(work.train(settings, "--resume"), work.train(text_run(work)), tolerance=0)


def test_a_crash_in_a_kernel_is_not_blamed_on_the_plugin(work):
    said = work.train(text_run(work, device="cpu"), "--hook=wrecker:where=kernel", status=CRASHED, **QUIETLY).stderr
    assert "own kernel" in said and "crashed (SIGSEGV) while it worked for plugin wrecker in after_criterion" in said


def test_so_is_a_dataset_that_reads_ahead(work):
    folder = compile_plugin("unreadable.c", work.path("-plugins") / "unreadable.so").parent
    settings = text_run(work, train_dataset={"type": "unreadable"}, plugin_dirs=[str(folder)])
    assert (
        "plugin unreadable (train_dataset) aborted in read"
        in work.train(settings, status=-signal.SIGABRT, **QUIETLY).stderr
    )


@needs_mpi
@pytest.mark.parametrize(
    ("how", "status", "words"), [("abort", 128 + signal.SIGABRT, "aborted"), ("exit", 1, "called exit")]
)
def test_in_a_job_too(work, how, status, words):
    job = ranks.train(work, text_run(work) | layout(2), "--hook", f"wrecker:how={how}", status=status)
    assert f"plugin wrecker {words} in after_criterion, at step 3, on rank 1" in job.stderr
