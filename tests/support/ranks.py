"""Jobs of several ranks, on loopback."""

import os
import shutil

import numpy as np

from support.compare import TOLERANCE, assert_same_run
from support.skips import Cause, needs
from support.tenter import BUILD

needs_mpi = needs((BUILD / "host/comm/mpi/libtenter-mpi.so").exists() and shutil.which("mpirun"), Cause.NO_MPI)


def mpirun(ranks, *options, interface="lo"):
    """Open MPI keeps memory to the end, which LeakSanitizer would report."""
    settings = {"btl": "self,vader" if interface == "lo" else "self,tcp", "pml": "ob1", "mpi_yield_when_idle": 1}
    settings |= {"oob_tcp_if_include": interface, "btl_tcp_if_include": interface, "odls_base_sigkill_timeout": 0}
    return [
        "env",
        f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:detect_leaks=0",
        "HWLOC_COMPONENTS=-opencl,-gl",
        *("mpirun", "--allow-run-as-root", "--oversubscribe"),
        *(word for name, value in settings.items() for word in ("--mca", name, value)),
        *options,
        *("-n", ranks),
    ]


def layout(data=1, tensor=1, pipeline=1, zero_1=False, sequence_parallel=False, micro_batches=None):
    stages = {"parallel_size": pipeline} | ({"params": {"num_microbatches": micro_batches}} if micro_batches else {})
    return {
        "data_parallelism": {"parallel_size": data, "zero_1": zero_1},
        "tensor_parallelism": {"parallel_size": tensor, "sequence_parallel": sequence_parallel},
        "pipeline_parallelism": stages,
    }


def train(work, settings, *arguments, **options):
    """On as many ranks as the layout needs."""
    sizes = [settings.get(f"{mode}_parallelism", {}).get("parallel_size", 1) for mode in ("data", "tensor", "pipeline")]
    return work.train(settings, *arguments, launcher=mpirun(np.prod(sizes)), **options)


def assert_same_lines(one, other, tolerance=TOLERANCE):
    """Every figure but the times."""
    for split in ("train", "eval"):
        for ours, theirs in zip(one.lines(split), other.lines(split), strict=True):
            assert ours.keys() == theirs.keys()
            for key in ours.keys() - {"split", "step_seconds", "fwd", "cal_loss", "bwd"}:
                np.testing.assert_allclose(ours[key], theirs[key], rtol=tolerance, err_msg=f"{key} in {ours}")


def assert_as_one_process(work, settings, spread, **options):
    alone, job = work.train(settings), train(work, settings | spread, **options)
    assert_same_lines(job, alone)
    assert_same_run(job, alone)
    return job
