"""No run fails for want of a fast path. Each flaw here is planted in the emulator's mock of a library."""

import re
import shutil

import numpy as np
import pytest

from support.compare import assert_same_run
from support.emulator import emulated, needs_toolkit, read_log
from support.samples import GPT2, ragged, text_run
from support.tenter import host

pytestmark = [needs_toolkit, pytest.mark.slow]
# Its head is the size of a vocabulary with a tail of one.
MODEL = GPT2 | {"n_layer": 1, "n_embd": 32, "n_head": 1, "vocab_size": 257, "initializer_range": 0.05}
BF16 = {"mixed_precision": {"bf16": True}}


def small_run(work, **settings):
    return text_run(work, ragged(4, 21), model=MODEL, batch_size=2, max_steps=2) | settings


def fallbacks(run):
    return re.findall(r"warning: on cuda:0 .*, a slower path stands in for (.*?): (.*)", run.stderr)


def avoiding(names, **emulation):
    return emulated(**emulation) | {"TENTER_CUDA_AVOID": names}


@pytest.mark.parametrize(("name", "activation"), [("GELU", "gelu_new"), ("bias", "relu")])
def test_a_wrong_epilogue_is_named_and_leaves_no_trace_in_the_run(work, name, activation):
    settings = small_run(work, **BF16, model=MODEL | {"activation_function": activation})
    run = work.train(settings, env=emulated(flaw=f"wrong_{name.lower()}"))
    ((title, reason),) = fallbacks(run)
    assert title == f"cuBLASLt's {name} epilogue"
    assert re.match(r"it failed its check against the plain path \(BF16, .*\): out\[", reason)
    sound = work.train(settings, env=avoiding(name.lower()))
    assert fallbacks(sound) == []
    assert_same_run(run, sound, tolerance=0)


def test_so_is_a_wrong_bias_gradient(work):
    settings = small_run(work, **BF16)
    run = work.train(settings, env=emulated(flaw="wrong_bias_gradient"))
    ((title, reason),) = fallbacks(run)
    assert title == "cuBLASLt's bias gradient epilogue" and "sums[" in reason
    assert_same_run(run, work.train(settings, env=avoiding("bias_gradient")), tolerance=0)


def test_a_sound_card_takes_its_fast_paths_and_a_resumed_run_checks_them_to_the_same_end(work):
    settings, logs = small_run(work, **BF16, save_steps=1), [work.path(), work.path()]
    whole = work.train(settings, env=emulated(log=logs[0]))
    assert fallbacks(whole) == []
    plain = work.train(settings, env=avoiding("flash, gelu,bias", log=logs[1]))
    assert whole.column("loss") != plain.column("loss")
    assert len(read_log(logs[1])["wait"]) < len(read_log(logs[0])["wait"])
    losses, weights = whole.column("loss"), whole.weights()
    shutil.rmtree(whole.output / "checkpoints/step-2")
    shutil.rmtree(whole.output / "model")
    resumed = work.train(settings | {"output_dir": str(whole.output)}, "--resume", env=emulated())
    assert resumed.column("loss") == losses
    np.testing.assert_equal(resumed.weights(), weights)


@pytest.mark.parametrize(
    ("flaw", "reason"), [("no_algorithm", "it has no algorithm for"), ("refuses", "cuBLASLt failed in cublasLtMatmul")]
)
def test_without_cublas_the_plain_product_trains_as_the_cpu_does(work, flaw, reason):
    settings, log = small_run(work), work.path()
    run = work.train(settings, env=emulated(flaw=flaw, log=log))
    ((title, said),) = fallbacks(run)
    assert title == "cuBLASLt" and reason in said
    assert not {"product", "unaligned_product"} & set(read_log(log))
    assert_same_run(run, work.train(settings | {"device": "cpu"}))


def test_a_thin_tail_takes_the_plain_product_without_a_warning(work):
    settings = small_run(work, **BF16)
    run = work.train(settings, env=emulated(flaw="no_tails"))
    assert fallbacks(run) == []
    np.testing.assert_allclose(run.column("loss"), work.train(settings, env=emulated()).column("loss"), rtol=1e-3)


@pytest.mark.once
def test_the_plain_product_matches_the_reference():
    done = host("selftest", "--device=cuda", "--quick", "--op=grouped_matmul", env=avoiding("all", exact=True))
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_self_test_does_not_let_a_wrong_path_give_way():
    done = host("selftest", "--device=cuda", "--quick", "--op=matmul", env=emulated(flaw="wrong_bias"))
    assert "FAILED matmul" in done.stdout and fallbacks(done) == []


def test_an_unknown_path_to_avoid_is_refused(work):
    said = work.refusal(small_run(work, device="cuda"), env=avoiding("gelu,flush"))
    assert 'TENTER_CUDA_AVOID has the unknown name "flush"; there are cublas, cudnn, bias, gelu' in said
