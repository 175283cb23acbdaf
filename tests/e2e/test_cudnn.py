"""cuDNN's attention: its place among the other paths, on a mock, and its graphs, on the real library with no card."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from e2e.test_cuda_fallbacks import BF16, MODEL, avoiding, fallbacks
from support.compare import assert_same_run
from support.emulator import emulated, needs_toolkit, read_log
from support.plugins import once
from support.samples import text_run
from support.skips import Cause, needs
from support.tenter import BUILD

pytestmark = [needs_toolkit, pytest.mark.slow]
TOOLKIT = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
HAS_CUDNN = any((folder / "include/cudnn.h").exists() for folder in (TOOLKIT, Path("/usr")))


def train(work, env, length=128, **model):
    """Also gives how many passes of the run's three samples went to cuDNN, forward and backward."""
    data, log = {"type": "synthetic", "classes": 23, "seq_len": length}, work.path()
    model = MODEL | {"vocab_size": 23, "n_positions": length, "n_embd": 16} | model
    settings = text_run(work, model=model, train_dataset=data, batch_size=3, max_steps=1, **BF16)
    run = work.train(settings, env=env | {"EMULATOR_LOG": str(log)})
    return run, [read_log(log).get(f"cudnn_{way}", []).count(3) for way in ("forward", "backward")]


def test_either_pass_may_be_cudnns_and_a_flaw_leaves_the_run_to_flash(work):
    flash, passes = train(work, avoiding("cudnn", cudnn=1))
    assert passes == [0, 0]
    for flaw, wanted, reason in (
        ("none", [1, 1], None),
        ("cudnn_forward_only", [1, 0], "cuDNN has no engine"),
        ("cudnn_absent", [0, 0], "cuDNN does not start"),
        ("cudnn_fails", [0, 0], "cuDNN cannot launch"),
        ("cudnn_wrong", [0, 0], r"failed its check .*: q_gradient\["),
    ):
        run, passes = train(work, emulated(cudnn=1, flaw=flaw))
        assert passes == wanted
        assert [bool(re.search(reason, said)) for _, said in fallbacks(run)] == [True] * bool(reason)
        np.testing.assert_allclose(run.column("grad_norm"), flash.column("grad_norm"), rtol=0.01)
        if passes == [0, 0]:
            assert_same_run(run, flash, tolerance=0)


def test_it_gets_only_round_lengths_on_hopper_and_a_workspace_that_fits(work):
    dry = emulated(cudnn=1, dry=1)
    assert train(work, dry, length=136)[1] == [0, 0]
    assert train(work, dry, attn_pdrop=0.1)[1] == [0, 0]
    assert train(work, dry | {"EMULATOR_CARD": "rtx3090"})[1] == [0, 0]
    assert train(work, dry, length=4096)[1] == [1, 0]


def driver_that_only_loads_kernels(folder):
    """As the toolkit's stub, whose every call fails, except that cuDNN can hand it what it has compiled."""
    stub = next(TOOLKIT.glob("lib*/**/stubs/libcuda.so"))
    bodies = dict.fromkeys(re.findall(r" T (\w+)", subprocess.check_output(["nm", "-D", stub], text=True)), "return 34")
    bodies |= dict.fromkeys(["cuLibraryLoadData", "cuLibraryGetKernel"], "*out = out; return 0")
    bodies |= dict.fromkeys(["cuLibraryUnload", "cuKernelSetAttribute"], "return 0")
    source = "".join(f"int {name}(void **out) {{ {body}; }}\n" for name, body in bodies.items())
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"], input=source.encode(), check=True
    )
    return folder


def described_card(capability):
    """An H100, but for its compute capability."""
    card = {"deviceName": "described", "deviceVer": 10 * capability, "driverVer": 13000, "cudaDeviceId": 0}
    card |= {"pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132, "warpSize": 32}
    card |= {"maxSharedMemoryPerBlock": 48 << 10, "maxSharedMemoryPerBlockOptin": 227 << 10}
    card |= {"reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "regsPerBlock": 65536}
    card |= {"maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048}
    card |= {"maxGridSize": [2**31 - 1, 65535, 65535], "maxBlockSize": [1024, 1024, 64]}
    card |= {"smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "l2CacheSize": 50 << 20, "totalGlobalMem": 80 << 30}
    return json.dumps(card)


@once
@needs((BUILD / "tests/cudnn-graphs").exists(), Cause.NO_CUDNN_MODULE if HAS_CUDNN else Cause.NO_TOOLKIT)
def test_the_real_cudnn_compiles_both_passes_for_hopper_and_blackwell(tmp_path):
    environment = {"LD_LIBRARY_PATH": driver_that_only_loads_kernels(tmp_path)}

    def compile_for(capability, dtype, *sizes):
        command = [BUILD / "tests/cudnn-graphs", described_card(capability), dtype, *map(str, (capability, *sizes))]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)

    gpt2, grouped = compile_for(90, "bf16", 32, 1024, 12, 12, 64, 1), compile_for(100, "fp16", 2, 256, 8, 2, 128, 0)
    assert (gpt2.returncode, grouped.returncode) == (0, 0), gpt2.stderr + grouped.stderr
    assert int(re.search(r"backward: a workspace of (\d+)", gpt2.stdout)[1]) < (80 << 30) / 32
    assert "backward" in grouped.stdout
    assert "error: cuDNN" in compile_for(90, "bf16", 1, 128, 1, 1, 12, 1).stderr
