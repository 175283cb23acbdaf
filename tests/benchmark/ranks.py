"""Times two ranks against one and against PyTorch's DDP and FSDP, and `host plan` for a large job."""

import re
import statistics
import time
from functools import partial
from pathlib import Path

from benchmark.sides import KEEP_MEMORY, one_batch, time_pytorch, time_tenter
from benchmark.workloads import WORKLOADS
from support.ranks import layout
from support.samples import LLAMA_70B
from support.tenter import ROOT, host

TWO_RANKS = ["mpirun", "--allow-run-as-root", "-n", 2]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
SCHEDULES = {"gpipe": 1, "1f1b": 1, "interleaved": 2, "zero-bubble": 3}  # what each divides the bubble by
LARGE = [ROOT / "examples/llama-7b.yaml", "--ranks", 1024]


def in_turns(sides, workload, dataset, options):
    """Each side's median step in milliseconds, and its peak memory."""
    seconds, memory = [[] for _ in sides], [0] * len(sides)
    for _ in range(options.rounds):
        for i, side in enumerate(sides):
            steps, memory[i] = side()
            seconds[i] += steps[workload.warm_up :]
            Path(f"{dataset['path']}.store").unlink(missing_ok=True)
    return [1000 * statistics.median(steps) for steps in seconds], memory


def time_zero(work, options, name="llama"):
    workload = WORKLOADS[name]
    dataset = one_batch(work, workload)
    sides = {
        f"`zero_stage: {stage}`": partial(
            time_tenter, work, workload, dataset, options, TWO_RANKS, ONE_THREAD, **layout(2, zero_stage=stage)
        )
        for stage in range(4)
    }
    sides["PyTorch FSDP on gloo"] = partial(
        time_pytorch, name, dataset, options, "fsdp", KEEP_MEMORY | ONE_THREAD, TWO_RANKS
    )
    milliseconds, memory = in_turns(sides.values(), workload, dataset, options)
    print(f"| `{name}` on 2 ranks of one thread | ms | speed-up over FSDP | MiB of a rank |\n|---|---|---|---|")
    for side, ms, mib in zip(sides, milliseconds, memory, strict=True):
        print(f"| {side} | {ms:.1f} | {milliseconds[-1] / ms:.2f} x | {mib:.0f} |")
    print()


def step_milliseconds(work, options):
    workload = WORKLOADS["vit"]
    dataset = one_batch(work, workload)
    sides = [
        lambda: time_tenter(work, workload, dataset, options, environment=ONE_THREAD),
        lambda: time_tenter(work, workload, dataset, options, TWO_RANKS, ONE_THREAD),
        lambda: time_pytorch("vit", dataset, options, "eager", KEEP_MEMORY | ONE_THREAD, TWO_RANKS),
    ]
    return in_turns(sides, workload, dataset, options)[0]


def optimizer_share(work):
    """Of a rank's optimizer state under ZeRO-1, from the peaks of real runs: plain SGD has none."""
    data = {"type": "synthetic", "classes": 50257, "seq_len": 8}
    settings = {
        "model": WORKLOADS["gpt2"].config | {"n_layer": 2},
        "train_dataset": data,
        "batch_size": 2,
        "max_steps": 2,
        "device": "cpu",
    }
    none, whole, sharded = (
        float(re.search(r"([\d.]+) MiB of tensors", work.train(settings | more, launcher=TWO_RANKS).stderr)[1])
        for more in ({"optim": "sgd"}, {}, layout(2, zero_1=True))
    )
    return (sharded - none) / (whole - none)


def plan(*arguments):
    start = time.perf_counter()
    done = host("plan", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout, time.perf_counter() - start


def time_ranks(work, options):
    one, two, pytorch = step_milliseconds(work, options)
    print("| what | measured | goal |\n|---|---|---|")
    print(f"| `vit`, 2 ranks of one thread against 1 | {one / two:.2f} x, from {one:.1f} to {two:.1f} ms | 1.7 x |")
    print(f"| the same against PyTorch DDP on gloo | {pytorch / two:.2f} x, of {pytorch:.1f} ms | over 1 x |")
    print(f"| optimizer memory under ZeRO-1 at 2 ranks | {optimizer_share(work):.2f} x | 0.5 x |")
    for schedule, divisor in SCHEDULES.items():
        text, _ = plan(*LARGE, "--set", f"schedule={schedule}")
        stages, count = (int(re.search(pattern, text)[1]) for pattern in (r"x pipeline (\d+)", r"A step: (\d+)"))
        idle, bubble = re.search(r"idle +([\d.]+%)", text)[1], (stages - 1) / divisor
        what = f"idle under `{schedule}`, {count} micro-batches on {stages} stages"
        print(f"| {what} | {idle} | {bubble / (count + bubble):.2%} |")
    seconds = statistics.median(plan(*LARGE)[1] for _ in range(5))
    print(f"| `host plan` for 7B on 1,024 ranks | {seconds:.2f} s | under 1 s |")
    sizes = (f"--set=model.{key}={value}" for key, value in LLAMA_70B.items())
    print(f"| its advice for 70B on 1,024 ranks | {plan(*LARGE, '--memory=80GB', *sizes)[1]:.1f} s | seconds |\n")
