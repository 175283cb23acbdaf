"""Times what plugins cost: empty hooks in C and in Python, listing them all, a launch, and an import."""

import statistics
import subprocess
import sys
import time

import numpy as np

from benchmark.workloads import WORKLOADS
from support.tenter import BUILD, HOST

HOOKS = 10
TEXT_BYTES = 1_100_000  # about the size of the tiny Shakespeare text
CHAR = WORKLOADS["char"]


def char_run(work, options):
    letters = np.random.default_rng(0).integers(48, 48 + CHAR.config["vocab_size"], size=TEXT_BYTES, dtype=np.uint8)
    text = work.path(".txt")
    text.write_bytes(letters.tobytes())
    return {
        "model": CHAR.config,
        "tokenizer": "chars",
        "train_dataset": {"type": "text", "path": str(text), "seq_len": CHAR.length},
        "batch_size": CHAR.batch,
        "max_steps": CHAR.warm_up + CHAR.steps,
        "mixed_precision": {"bf16": options.dtype == "bf16"},
        "device": options.device,
        "logging_steps": 1,
    }


def step_seconds(work, settings, hooks, rounds):
    """The median step without the hooks and with them. The two take turns."""
    sides = [settings, settings | {"hooks": hooks}]
    seconds = [[], []]
    for _ in range(rounds):
        for side, steps in zip(sides, seconds, strict=True):
            steps += work.train(side).column("step_seconds")[CHAR.warm_up :]
    return [statistics.median(steps) for steps in seconds]


def listing_seconds():
    start = time.perf_counter()
    subprocess.run([HOST, "--plugins"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def launch_seconds(work, settings):
    """Until the first line on stderr that follows the first step's line in the log."""
    output = work.path("-out")
    log, run_file = output / "metrics.jsonl", work.run_file(settings | {"output_dir": str(output)})
    start = time.perf_counter()
    with subprocess.Popen([HOST, "train", run_file], stderr=subprocess.PIPE, text=True) as child:
        said = ""
        for line in child.stderr:
            said += line
            if log.exists() and log.stat().st_size:
                seconds = time.perf_counter() - start
                child.kill()
                return seconds
    raise ChildProcessError(f"the run ended before its first step:\n{said}")


def time_plugins(work, options):
    settings, turns = char_run(work, options), range(5 * options.rounds)
    hooks = [{"empty": {"id": f"empty-{i}"}} for i in range(HOOKS)]
    bare, hooked = step_seconds(work, settings, hooks, len(turns))
    listing = statistics.median(listing_seconds() for _ in turns)
    launch = statistics.median(launch_seconds(work, settings) for _ in turns)
    print("| what | median | goal |\n|---|---|---|")
    steps = f"{1000 * bare:.2f} to {1000 * hooked:.2f} ms"
    print(f"| {HOOKS} empty hooks in a `char` step | {hooked / bare - 1:+.2%}, from {steps} | under 1% |")
    print(f"| `host --plugins` | {1000 * listing:.0f} ms | under 50 ms |")
    print(f"| launch to the end of `char`'s first step | {1000 * launch:.0f} ms | under 300 ms |\n")


EMPTY_PYTHON_HOOK = """
import tenter
class Empty(tenter.SchedulerHook):
    def process(self, batch): pass
    def process_micro_batch(self, micro_batch): pass
    def before_forward(self, scheduler, inputs): pass
    def after_layer(self, scheduler, name, tensor): pass
    def after_forward(self, scheduler, outputs): pass
    def post_helper_func(self, scheduler, outputs, label): pass
    def before_criterion(self, scheduler, outputs, label): pass
    def after_criterion(self, scheduler, loss): pass
    def before_backward(self, scheduler, outputs, outputs_grad): pass
    def after_backward(self, scheduler, inputs_grad): pass
    def before_optimizer_step(self, trainer): pass
    def after_optimizer_step(self, trainer): pass
    def on_batch_start(self, trainer): pass
    def on_batch_end(self, trainer, figures): pass
    def on_log(self, trainer, figures): pass
    def on_train_check(self, trainer): pass
    on_train_start = on_train_end = on_train_epoch_start = on_train_epoch_end = on_export = on_train_check
    on_validation_start = on_validation_end = on_checkpoint_save = on_checkpoint_load = on_train_check
"""


def import_seconds():
    text = "import time; start = time.perf_counter(); import tenter; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", text], cwd=BUILD / "host/python"))


def time_python(work, options):
    file, turns = work.path(".py"), range(5 * options.rounds)
    file.write_text(EMPTY_PYTHON_HOOK)
    hooks = [{"python": {"file": str(file), "interpreter": sys.executable}}]
    bare, hooked = step_seconds(work, char_run(work, options), hooks, len(turns))
    print("| what | median | goal |\n|---|---|---|")
    steps = f"{1000 * bare:.2f} to {1000 * hooked:.2f} ms"
    print(
        f"| an empty Python hook on every slot of a `char` step | {hooked / bare - 1:+.2%}, from {steps} | under 2% |"
    )
    print(f"| `import tenter` | {1000 * statistics.median(import_seconds() for _ in turns):.0f} ms | under 200 ms |\n")
