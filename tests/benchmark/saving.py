"""How long a checkpoint keeps training waiting."""

import json
import shutil
import statistics

from benchmark.ranks import ONE_THREAD, TWO_RANKS
from benchmark.sides import one_batch
from benchmark.workloads import WORKLOADS
from support.ranks import layout
from support.tenter import HOST, Run, host

SAVES = 3  # and then the last, which a run always waits for
PERIOD = 4  # steps, which must outlast the writing, or a save waits for the one before


def pauses(work, settings, program, launcher):
    """The seconds of each save, from the `trace` hook, and those that the steps after a save took over the usual."""
    output = work.path("-out")
    file = work.run_file(settings | {"output_dir": str(output)})
    done = host("train", file, program=program, launcher=launcher, env=ONE_THREAD if launcher else {})
    assert done.returncode == 0, done.stderr
    spans = json.loads((output / "trace.json").read_text())
    steps = Run(output, 0, "", "").column("step_seconds")
    shutil.rmtree(output)
    slowing = (statistics.mean(steps[PERIOD:]) - statistics.median(steps[1:PERIOD])) * PERIOD
    return [span["dur"] / 1e6 for span in spans if span["name"] == "checkpoint"][:SAVES], slowing


def time_saving(work, options):
    workload = WORKLOADS[options.saved]
    settings = {"model": workload.config, "train_dataset": one_batch(work, workload), "batch_size": workload.batch}
    settings |= {"save_steps": PERIOD, "max_steps": PERIOD * SAVES + 1, "save_total_limit": 1, "logging_steps": 1}
    settings |= {"mixed_precision": {"bf16": options.dtype == "bf16"}, "device": options.device}
    settings |= {"hooks": ["metric", "trace"]}
    sides = {"in the background": (HOST, {}), "`async_save: false`": (HOST, {"async_save": False})}
    if options.old_host:
        sides["`--old-host`"] = (options.old_host, {})
    print(f"| `{options.saved}` with AdamW | first pause, s | later pauses, s | slower steps, s a save |")
    print("|---|---|---|---|")
    for ranks, spread, launcher in (("1 rank", {}, ()), ("2 ranks, ZeRO-1", layout(2, zero_1=True), TWO_RANKS)):
        rounds = [
            [pauses(work, settings | spread | more, program, launcher) for program, more in sides.values()]
            for _ in range(options.rounds)
        ]
        for side, runs in zip(sides, zip(*rounds, strict=True), strict=True):
            first = statistics.median(seconds[0] for seconds, _ in runs)
            later = statistics.median(pause for seconds, _ in runs for pause in seconds[1:])
            slowing = statistics.median(seconds for _, seconds in runs)
            print(f"| {ranks}, {side} | {first:.3f} | {later:.3f} | {slowing:.2f} |", flush=True)
    print()
