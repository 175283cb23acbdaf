"""How a step's time and memory grow with the work, and how its time goes with the threads and the free cores."""

import contextlib
import os
import statistics
import subprocess
from dataclasses import replace

from benchmark.sides import one_batch, time_tenter
from benchmark.workloads import WORKLOADS

CHAR, GPT2 = WORKLOADS["char"], WORKLOADS["gpt2"]
CORES = len(os.sched_getaffinity(0))


@contextlib.contextmanager
def busy(cores):
    spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(cores)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def side(work, options, workload, threads=CORES, rivals=0, batches=1):
    dataset = one_batch(work, replace(workload, batch=workload.batch * batches))

    def run():
        with busy(rivals):
            steps, peak = time_tenter(work, workload, dataset, options, environment={"OMP_NUM_THREADS": str(threads)})
        # A stall in a few steps is what crowding causes, and a median would hide it.
        return statistics.mean(steps[workload.warm_up :]), peak

    return run


def in_turns(options, *sides):
    """Each side's time and memory."""
    rounds = [[run() for run in sides] for _ in range(options.rounds)]
    return [[statistics.median(figures) for figures in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)]


def time_scaling(work, options):
    def sized(workload, **sizes):
        return replace(workload, config=workload.config | sizes)

    def of(workload, **how):
        return side(work, options, workload, **how)

    short = replace(sized(CHAR, n_positions=10240), batch=2, length=1024, warm_up=1, steps=3)
    changes = {
        "`gpt2`, 1 thread against 2": (of(GPT2, threads=2), of(GPT2, threads=1), "1.9 x the time"),
        "`char`, 10 x the layers": (of(CHAR), of(sized(CHAR, n_layer=40)), "10 x"),
        "`char`, 10 x the batch": (of(CHAR), of(replace(CHAR, batch=120)), "10 x"),
        "`char`, 10 x the data": (of(CHAR, batches=100), of(CHAR, batches=1000), "1 x the time"),
        "`char`, 2 x 10,240 tokens against 2 x 1,024": (of(short), of(replace(short, length=10240)), "10 x the memory"),
        "`char`, 4 threads a core": (of(CHAR), of(CHAR, threads=4 * CORES), "near 1 x"),
        "`char`, another program on one core": (of(CHAR), of(CHAR, rivals=1), f"near {(CORES + 1) / CORES:.2f} x"),
        "`char`, another program on each core": (of(CHAR), of(CHAR, rivals=CORES), "near 2 x"),
    }
    print("| change | time | memory | goal |\n|---|---|---|---|")
    for what, (*sides, goal) in changes.items():
        before, after = in_turns(options, *sides)
        print(f"| {what} | {after[0] / before[0]:.2f} x | {after[1] / before[1]:.2f} x | {goal} |", flush=True)
    print()
