"""The Python package, from the build folder."""

import json
import runpy
import sys

from support.tenter import BUILD, ROOT, Run, host
from support.text import FROM_DATA

PACKAGE = BUILD / "host/python"
EXAMPLES = ROOT / "examples/python"
sys.path.append(str(PACKAGE))

import tenter  # noqa: E402


def hook(**members):
    return type("Mine", (tenter.Callback,), members)()


def example(name):
    return runpy.run_path(EXAMPLES / name)


def trainer(work, settings=None, **parts):
    """It logs every step."""
    settings = {"output_dir": work.path("-out"), "logging_steps": 1} | (settings or {})
    return tenter.Trainer(args=tenter.TrainingArguments(**settings), **parts)


def run_of(trainer):
    return Run(trainer.args.output_dir, 0, "", "")


def train(work, settings=None, **parts):
    made = trainer(work, settings, **parts)
    made.train()
    made.close()
    return run_of(made)


def source_file(work, text):
    path = work.path(".py")
    path.write_text(text)
    return path


def script(work, text, settings, status=0, env=None, **options):
    """Runs it in a process of its own, where `args` has the settings."""
    settings = {"output_dir": str(work.path("-out")), "logging_steps": 1} | settings
    head = "import json, os, signal\nfrom tenter import *\n"
    head += f"args = TrainingArguments(config=json.loads({json.dumps(settings)!r}))\n"
    done = host(
        source_file(work, head + text),
        program=sys.executable,
        env={"PYTHONPATH": str(PACKAGE)} | (env or {}),
        **options,
    )
    assert done.returncode == status, done.stderr
    return Run(work.folder / settings["output_dir"], done.returncode, done.stdout, done.stderr)


def assert_identical(one, other):
    """Every figure but the times, and every weight."""
    for split in ("train", "eval"):
        for ours, theirs in zip(one.lines(split), other.lines(split), strict=True):
            times = dict.fromkeys(ours.keys() & {"step_seconds", "fwd", "cal_loss", "bwd"})
            assert ours.keys() == theirs.keys() and ours | times == theirs | times
    assert one.lines()
    assert {name: it.tobytes() for name, it in one.weights().items()} == {
        name: it.tobytes() for name, it in other.weights().items()
    }


def assert_example_gives_the_hosts_losses(work, python, env=None, launcher=()):
    """Of examples/python/train.py, whose data_process_func does what the truncate option of `data-process` does."""
    start = {"model": FROM_DATA, "train_dataset": {"type": "text", "path": str(ROOT / "README.md"), "seq_len": 32}}
    model = work.train(start | {"max_steps": 1}).output / "model"
    rows = [json.dumps({"text": f"{a} + {b} = {a + b}"}) + "\n" for a in range(8) for b in range(8)]
    data = {"train_dataset": work.path(".jsonl"), "eval_dataset": work.path(".jsonl")}
    data["train_dataset"].write_text("".join(rows[8:]))
    data["eval_dataset"].write_text("".join(rows[:8]))
    settings = {"model": {"path": str(model)}, "optim": "adam", "learning_rate": 1e-3, "batch_size": 8}
    settings |= {"data_parallelism": {"zero_1": True}, "mixed_precision": {"bf16": True}}
    settings |= {key: {"path": str(path)} for key, path in data.items()}
    settings |= {"hooks": [{"data-process": {"truncate": 9}}]}
    expected, output = work.train(settings, launcher=launcher), work.path("-out")
    done = host(EXAMPLES / "train.py", model, output, program=python, env=env, launcher=launcher, cwd=work.folder)
    assert done.returncode == 0 and "28 tensors to train, on 7 batches" in done.stdout, done.stderr
    assert_identical(Run(output, 0, "", ""), expected)
    assert str(expected.lines("eval")[-1]) in done.stdout
