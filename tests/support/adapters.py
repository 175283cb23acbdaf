"""Small bases, and runs that adapt them."""

import shutil

from support.samples import text_run
from support.tenter import host

LORA = {"lora": {"r": 3, "lora_alpha": 6}}


def new_base(work, config, dtype="bf16", **settings):
    """A model folder with weights of that type."""
    output = work.train(text_run(work, model=config, max_steps=1) | settings).output
    done = host("export", output, folder := work.path("-base"), "--dtype", dtype)
    assert done.returncode == 0, done.stderr
    return folder


def adapter_run(work, base, lora=None, **settings):
    hooks = [{"lora": LORA["lora"] | (lora or {})}, *settings.pop("hooks", [])]
    settings = text_run(work, model={"path": str(base)}, hooks=hooks, learning_rate=0.3) | settings
    return {"eval_dataset": settings["train_dataset"], "output_dir": str(work.path("-out"))} | settings


def elsewhere(work, settings):
    return settings | {"output_dir": str(work.path("-out"))}


def lose_the_end(run, step):
    """Leaves the run as if it had been killed before that step's checkpoint."""
    shutil.rmtree(run.output / "checkpoints" / f"step-{step}")
    for product in ("model", "adapter"):
        shutil.rmtree(run.output / product, ignore_errors=True)
