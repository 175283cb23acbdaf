"""The emulator is worth only what it catches. Each fault here is planted in the CUDA back end's own source."""

import pytest

from e2e.test_cuda import large_images
from e2e.test_cuda_fallbacks import BF16, avoiding, fallbacks, small_run
from support.compare import assert_same_run
from support.emulator import build_mutant, emulated, needs_toolkit
from support.plugins import once
from support.tenter import host

pytestmark = [needs_toolkit, once]

WRONG = "and the reference's is"
FAULTS = {
    "a missing barrier": (
        ("device/combine.cuh", "by_warp[warp()] = value;\n    __syncthreads();", "by_warp[warp()] = value;", "sums"),
        "reduce",
        WRONG,
    ),
    "a missing barrier between tiles": (
        ("device/tiles.cuh", "wait_for_copies();\n        __syncthreads();", "wait_for_copies();", "flash_forward"),
        "attention",
        WRONG,
    ),
    "a lane that skips a shuffle": (
        ("device/norm.cu", "return across_lanes(sum", "return sum == 0 ? 0 : across_lanes(sum"),
        "layer_norm",
        "did not reach the same shuffle",
    ),
    "an overrun": (
        ("device/loss.cu", "*args.out = sum;", "args.out[0] = args.out[1] = sum;"),
        "count_matches",
        "wrote outside an allocation",
    ),
    "a host read of device memory": (
        ("attention.c", "return fits_tiles(", "return *args->log_sum_exp != 1 && fits_tiles("),
        "attention",
        "the host touched device memory",
    ),
    "a host pointer in a kernel": (
        (
            "matmul.c",
            "args.bias = cast.out;",
            "args.bias.data = &args;\nreturn tn_cuda_epilogue(device, &args, args.out);",
        ),
        "matmul",
        "was given a host pointer",
    ),
    "pinned memory that is reused too soon": (("staging.c", "staging->used += bytes;", ""), "gate", WRONG),
    "a bad leading dimension": (
        ("cublas.c", "operand->stride)", "1)"),
        "matmul",
        "has the leading dimension",
    ),
    "an alignment that is not declared": (
        ("cublas.c", "(int64_t)(bits & -bits)", "256"),
        "attention",
        "less aligned than the heuristic was told",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_self_test_catches(tmp_path, name):
    change, op, message = FAULTS[name]
    done = host("selftest", "--device=cuda", "--quick", "--op", op, env=emulated(build_mutant(tmp_path, *change), True))
    assert done.returncode != 0
    assert message in done.stdout + done.stderr


def test_a_wrong_flash_kernel_gives_way_to_the_general_path(work):
    folder = build_mutant(work.path(), *FAULTS["a missing barrier between tiles"][0])
    settings = small_run(work, **BF16)
    run = work.train(settings, env=emulated(folder))
    assert [title for title, _ in fallbacks(run)] == ["the flash attention kernel"]
    assert_same_run(run, work.train(settings, env=avoiding("flash")), tolerance=0)


def test_only_one_of_the_stream_orders_catches_a_missing_event(work):
    wait = "TN_CUDA_TRY(device, cudaStreamWaitEvent, cuda->stream, staging->arrived, 0);"
    folder, settings = build_mutant(work.path(), "staging.c", wait, ""), large_images(work)
    assert_same_run(work.train(settings, env=emulated(folder)), work.train(settings | {"device": "cpu"}))
    assert "the loss is NaN" in work.train(settings, status=1, env=emulated(folder, reverse=1)).stderr
