"""Times Tenter and PyTorch in turn, and prints the median steps, the share of peak, and the memory."""

import argparse
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmark.cores import count_cores
from benchmark.generating import compare_generating
from benchmark.plugins import time_plugins, time_python
from benchmark.preferences import compare_dpo
from benchmark.products import compare_products
from benchmark.ranks import time_ranks, time_zero
from benchmark.saving import time_saving
from benchmark.scaling import time_scaling
from benchmark.sides import KEEP_MEMORY, on_gpu, one_batch, peak_flops, time_pytorch, time_tenter
from benchmark.workloads import NEARBY, USUAL, WORKLOADS
from support.tenter import Workspace

OTHERS = ["nearby", "scaling", "plugins", "python", "ranks", "zero", "save", "tokenize", "corpus", "generate", "dpo"]
OTHERS += ["products", "cores"]
COLUMNS = ["workload", "Tenter, ms", "eager, ms", "compiled, ms", "speed-up", "peak, GFLOP/s", "of peak"]
COLUMNS += ["Tenter, MiB", "eager, MiB", "memory"]


def compare(work, name, options):
    workload = WORKLOADS[name]
    dataset = one_batch(work, workload)
    sides = {
        "tenter": lambda: time_tenter(work, workload, dataset, options),
        "eager": lambda: time_pytorch(name, dataset, options, "eager", KEEP_MEMORY),
    }
    if not options.no_compile:
        sides["compiled"] = lambda: time_pytorch(name, dataset, options, "compiled", KEEP_MEMORY)
    seconds, memory, rates = {}, {}, []
    for _ in range(options.rounds):
        rates.append(peak_flops(options))
        for side, run in list(sides.items()):
            try:
                steps, peak = run()
            except ChildProcessError as error:  # such as a mode of PyTorch's that does not fit
                print(error, file=sys.stderr)
                del sides[side]
                continue
            seconds.setdefault(side, []).extend(steps[workload.warm_up :])
            memory[side] = max(memory.get(side, 0), peak)
    if "tenter" not in sides or len(sides) < 2:
        return f"| `{name}` | failed: see above |"
    # Keeping memory can raise PyTorch's peak, so it is also given a run with glibc's defaults.
    if "eager" in sides and not on_gpu(options):
        memory["eager"] = min(memory["eager"], time_pytorch(name, dataset, options, "eager", {})[1])
    theirs = memory.get("eager", math.nan)
    ms = {side: statistics.median(steps) * 1000 for side, steps in seconds.items()}
    best, rate = min(value for side, value in ms.items() if side != "tenter"), statistics.median(rates)
    times = " | ".join(f"{ms[side]:.1f}" if side in ms else "not run" for side in ("tenter", "eager", "compiled"))
    share = f"{rate / 1e9:.0f} | {workload.flops / rate / ms['tenter'] * 1000:.0%}"
    peaks = f"{memory['tenter']:.0f} | {theirs:.0f} | {memory['tenter'] / theirs:.2f} x"
    return f"| `{name}` | {times} | {best / ms['tenter']:.2f} x | {share} | {peaks} |"


def main():
    parser = argparse.ArgumentParser(prog="tests/bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join([*WORKLOADS, *OTHERS])}")
    parser.add_argument("--dtype", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--device", default="cpu", help="such as cpu:avx2 or cuda")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each side takes")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--corpus-mb", type=float, default=1000, help="the size of the chats for `corpus`")
    parser.add_argument("--llama-cpp", metavar="FOLDER", help="with the llama-batched-bench to use for `generate`")
    parser.add_argument("--saved", choices=WORKLOADS, default="gpt2", metavar="WORKLOAD", help="the one for `save`")
    parser.add_argument("--old-host", metavar="PROGRAM", help="another build's, for `save` to time as well")
    options = parser.parse_args()
    if not options.device.startswith(("cpu", "cuda")):
        parser.error("--device must name a cpu or a cuda, so that both sides run on the same one")
    if unknown := set(options.workloads) - {*WORKLOADS, *OTHERS}:
        parser.error(f"there is no workload {', '.join(unknown)}")
    names = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = f"{names[0].split(': ')[1]}, " if names else ""
    peers = f"PyTorch {version('torch')}, transformers {version('transformers')}"
    if on_gpu(options) and shutil.which("nvidia-smi"):
        print(subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True), end="")
    print(f"{processor}{len(os.sched_getaffinity(0))} cores, {options.dtype}; {peers}\n")
    usual = USUAL + [name for name in WORKLOADS if on_gpu(options) and name.endswith("-gpu")]
    steps = [name for name in options.workloads or usual if name in WORKLOADS]
    steps += NEARBY if "nearby" in options.workloads else []
    with tempfile.TemporaryDirectory() as folder:
        work = Workspace(folder)
        if "cores" in options.workloads:  # of the workloads that are named with it, in place of their times
            count_cores(work, options, steps or USUAL)
        elif steps:
            print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
            for name in steps:
                print(compare(work, name, options), flush=True)
            print()
        if "products" in options.workloads:
            compare_products(options)
        if "scaling" in options.workloads:
            time_scaling(work, options)
        if "plugins" in options.workloads:
            time_plugins(work, options)
        if "python" in options.workloads:
            time_python(work, options)
        if "ranks" in options.workloads:
            time_ranks(work, options)
        if "zero" in options.workloads:
            time_zero(work, options)
        if "save" in options.workloads:
            time_saving(work, options)
        if "generate" in options.workloads:
            compare_generating(work, options)
        if "dpo" in options.workloads:
            compare_dpo(work, options)
        if "tokenize" in options.workloads:
            # Imported late, since this process's memory counts toward the peak of each that it starts.
            from benchmark.tokenizing import compare_tokenizing

            compare_tokenizing(work, options.rounds)
        if "corpus" in options.workloads:
            from benchmark.corpus import compare_corpus

            compare_corpus(work, options.corpus_mb)


if __name__ == "__main__":
    main()
