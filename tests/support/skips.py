"""Every cause for which a test may be skipped. A skip for any other fails the test.

A cause is `forced` if it is the machine's processor, or its having a GPU or the CUDA toolkit or not. Any other can be
put right by installing or allowing something, so it fails the test too when TENTER_STRICT is set, as it is in CI.
"""

import os
from enum import Enum

import pytest


class Cause(Enum):
    NO_TOOLKIT = "this machine has no CUDA toolkit"
    HAS_DRIVER = "this machine has NVIDIA's driver"
    NO_CUDA_MODULE = "this build lacks the CUDA module or its emulator, although nvcc is installed"
    NO_CUDNN_MODULE = "this build lacks the cuDNN module; run tools/setup cudnn, and configure it again"
    NO_NCCL = "this build lacks the NCCL mock, which needs NCCL's header and Open MPI"
    NO_MPI = "Open MPI is not installed, or this build lacks its module"
    NO_ONEDNN = "oneDNN is not installed, or this build lacks its back end"
    NO_RUST = "rustc is not installed"
    NO_VALGRIND = "valgrind is not installed"
    NO_CUTE = "CuTe is not installed; it comes with conda-forge's cutlass"
    NO_LLAMA_CPP = "llama.cpp is not installed beside this Python; it comes with conda-forge's llama.cpp"
    NO_DUCKDB = "DuckDB's library is not installed; tools/setup parquet installs it"
    NO_MOUNT_NAMESPACE = "this machine allows no mount namespace"
    NO_NETWORK_NAMESPACE = "network namespaces need root and iproute2"
    NO_DEBUGGER = "this machine allows no debugger"
    NO_HUB = "the Hugging Face Hub cannot be reached, and the model is not in the local cache"


FORCED = {Cause.NO_TOOLKIT, Cause.HAS_DRIVER}


def skip(cause: Cause):
    pytest.skip(cause.value)


def needs(present, cause: Cause):
    """A mark that skips the test unless `present`."""
    return pytest.mark.skipif(not present, reason=cause.value)


def judge(report):
    """Turns the report of a skip that is not allowed into that of a failure."""
    if not report.skipped:
        return
    reason = vars(report).pop("wasxfail", None)
    if reason is None:
        reason = report.longrepr[2].removeprefix("Skipped: ")
    allowed = FORCED if os.environ.get("TENTER_STRICT") else Cause
    if reason not in {cause.value for cause in allowed}:
        report.outcome = "failed"
        report.longrepr = f"tests/support/skips.py does not allow this skip: {reason}"
