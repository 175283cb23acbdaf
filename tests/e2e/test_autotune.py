"""autotune_file, on the emulator, whose cuBLASLt has three algorithms that differ in their last bits."""

import shutil

import pytest

from e2e.test_cuda_fallbacks import MODEL
from support import ranks
from support.compare import assert_same_run
from support.emulator import FOLDER, emulated, needs_built, needs_toolkit
from support.ranks import layout
from support.samples import text_run
from support.skips import Cause

pytestmark = [needs_toolkit, pytest.mark.slow]


def tuned_run(work, file):
    """Its second micro-batch adds to the first's gradients, which timing must leave alone."""
    data, model = {"type": "synthetic", "classes": 23, "seq_len": 20}, MODEL | {"vocab_size": 23, "n_embd": 16}
    settings = text_run(work, model=model, train_dataset=data, batch_size=2, micro_batch_size=1, max_steps=2)
    return settings | {"save_steps": 1, "autotune_file": file and str(file)}


def choices(file):
    return [line.split()[:2] for line in file.read_text().splitlines()]


def test_the_quickest_is_kept_so_that_a_run_repeats_and_resumes_whatever_the_clock_says_later(work):
    settings, file = tuned_run(work, "tuned"), work.folder / "tuned"  # beside the run file
    first, untuned = work.train(settings, env=emulated(quickest=2)), work.train(tuned_run(work, None), env=emulated())
    kept = choices(file)
    assert len(kept) > 4 and {choice for _, choice in kept} == {"2"}
    assert_same_run(first, untuned)
    assert first.column("grad_norm") != untuned.column("grad_norm")
    again = work.train(settings, env=emulated(quickest=1))
    assert_same_run(again, first, tolerance=0)

    def resume():
        shutil.rmtree(again.output / "checkpoints/step-2")
        shutil.rmtree(again.output / "model")
        return work.train(settings | {"output_dir": str(again.output)}, "--resume", env=emulated(quickest=1))

    assert_same_run(resume(), first, tolerance=0)
    assert choices(file) == kept
    file.unlink()
    assert "the autotune_file is gone" in resume().stderr
    assert {choice for _, choice in choices(file)} == {"1"}


@needs_built(FOLDER / "libtenter-nccl.so", Cause.NO_NCCL)
def test_ranks_settle_on_one_choice_for_each_product(work):
    file = work.path()
    ranks.train(work, tuned_run(work, file) | layout(data=2), env=emulated(cards=2))
    keys = [key for key, _ in choices(file)]
    assert len(keys) == len(set(keys)) > 4


def test_a_file_that_is_something_else_is_refused_and_left_alone(work):
    file = work.path()
    file.write_text("a shopping list\n")
    assert f"{file}:1: this is not a line of an autotune_file" in work.refusal(tuned_run(work, file), env=emulated())
    assert file.read_text() == "a shopping list\n"
    assert "cannot write the autotune_file" in work.refusal(tuned_run(work, work.path() / "x"), env=emulated())
