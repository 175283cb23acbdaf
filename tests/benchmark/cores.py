"""How evenly each kernel of a step divides among 64 threads, and how much of the step does not divide at all."""

import re
import subprocess
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from benchmark.sides import one_batch, time_tenter
from benchmark.workloads import WORKLOADS
from support.tenter import BUILD

KERNELS = {"update_all": "adam", "run_heads": "attention", "run_members": "grouped_matmul"}
SLIGHT = 0.002  # of the step's work


def kernels_by_address():
    symbols = subprocess.check_output(["nm", BUILD / "host/libtenter.so"], text=True)
    found = re.findall(r"^(\w+) t (?:tn_(?:avx[^_]+|generic)_)?(\w+)\S*\._omp_fn", symbols, re.MULTILINE)
    return {int(address, 16): KERNELS.get(name, name) for address, name in found}


def regions_of_a_step(work, workload, options):
    """Each region's kernel, threads, work, length on 64 cores, and the time since the one before it.

    The times are the least of several steps, since one interrupt would make a short region look uneven.
    """
    log, kernels = work.path("-regions"), kernels_by_address()
    preload = {"LD_PRELOAD": str(BUILD / "tests/libmany-cores.so"), "REGIONS": str(log), "OMP_DYNAMIC": "false"}
    time_tenter(work, replace(workload, warm_up=1), one_batch(work, workload), options, environment=preload)
    address, threads, seconds, length, start, end = np.loadtxt(log).T
    names = [kernels[int(it)] for it in address]
    times = np.stack([seconds, length, start - np.roll(end, 1)], axis=1)
    steps = [slice(*ends) for ends in pairwise(i + 1 for i, name in enumerate(names) if name == "adam")]
    last = steps[-1]
    alike = [times[step] for step in steps if names[step] == names[last]]  # the first ones also move weights
    return zip(names[last], threads[last], *np.min(alike, axis=0).T, strict=True)


def count_cores(work, options, names):
    print("| workload | serial | threads busy | in each kernel |\n|---|---|---|---|")
    for name in names:
        kernels, between, serial = defaultdict(lambda: np.zeros(2)), 0, 0
        for kernel, threads, seconds, length, before in regions_of_a_step(work, WORKLOADS[name], options):
            kernels[kernel] += seconds, length
            between += before
            serial += before + seconds * (threads == 1)
        total, length = sum(kernels.values()) + between
        ordered = sorted(kernels.items(), key=lambda item: -item[1][0])
        each = [f"{kernel} {own / span:.0f}" for kernel, (own, span) in ordered if own > SLIGHT * total]
        print(f"| `{name}` | {serial / total:.2%} | {total / length:.0f} | {', '.join(each)} |", flush=True)
    print()
