"""Builds plugins as a stranger would."""

import json
import subprocess

import pytest

from support.tenter import ROOT, host

KINDS_OF_1_0 = ["process", "split", "schedule", "step", "callback", "model", "criterion", "dataset", "optimizer", "lr"]
KINDS_OF_1_1 = ["extend", "sampler", "reward"]
KINDS = [*KINDS_OF_1_0, *KINDS_OF_1_1]
# A run that uses the plugin of each of the first kinds that from_template gives.
ALL_TEMPLATES = {
    "model": {"model_type": "my-model"},
    "train_dataset": {"type": "my-dataset", "samples": 40},
    "hooks": ["my-process", "my-callback", {"my-step": {"penalty": 0.01}}],
    "split": {"my-split": {"at_least": 3}},
    "schedule": "my-schedule",
    "criterion": "my-criterion",
    "optim": "my-optimizer",
    "lr_scheduler": "my-lr",
    "learning_rate": 0.05,
    "max_steps": 12,
}

once = pytest.mark.once


def compile_plugin(source, target, *flags, headers=ROOT / "plugin-api"):
    target.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-I{headers}", ROOT / "tests/outside" / source, "-o", target, *flags]
    subprocess.run(command, check=True, umask=0o022)
    return target


def listed(*arguments, **options):
    done = host("--plugins", "--json", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def entries(name, *arguments, **options):
    return [entry for entry in listed(*arguments, **options) if entry["name"] == name]


def from_template(kind, folder, *flags, **options):
    """Gives the plugin my-KIND, as `folder`/my-KIND.so."""
    folder.mkdir(exist_ok=True, mode=0o755)
    done = host("plugin", "new", f"my-{kind}", "--table", kind, cwd=folder)
    assert done.returncode == 0, done.stderr
    return compile_plugin(folder / f"my-{kind}/my-{kind}.c", folder / f"my-{kind}.so", *flags, "-lm", **options)


def meson_build(folder, env=None):
    script = "meson setup build && ninja -C build"
    done = subprocess.run(script, shell=True, cwd=folder, env=env, capture_output=True, text=True, umask=0o022)
    assert done.returncode == 0 and "warning" not in done.stdout.lower(), done.stdout + done.stderr
    return folder / "build" / f"{folder.name}.so"
