"""Runs the host program as a user would, and reads what it writes."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support import arrays

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("TENTER_BUILD", "build")
HOST = Path(os.environ.get("TENTER_HOST", BUILD / "host" / "host"))
TEST_PLUGINS = BUILD / "tests" / "plugins"


def host(*arguments, program=HOST, env=None, cwd=None, launcher=()):
    """A variable that `env` gives as None is unset."""
    environment = os.environ | {"TENTER_PLUGIN_PATH": None} | (env or {})
    environment = {key: value for key, value in environment.items() if value is not None}
    command = [str(part) for part in (*launcher, program, *arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment, cwd=cwd, timeout=900
    )


@dataclass
class Run:
    output: Path
    status: int
    stdout: str
    stderr: str

    def lines(self, split="train"):
        lines = [json.loads(line) for line in (self.output / "metrics.jsonl").read_text().splitlines()]
        return [line for line in lines if line["split"] == split]

    def column(self, key, split="train"):
        return [line[key] for line in self.lines(split)]

    def weights(self):
        adapter = self.output / "adapter" / "adapter_model.safetensors"
        return arrays.load(adapter) if adapter.exists() else arrays.load_shards(self.output / "model", "model")

    def checkpoints(self):
        return sorted(path.name for path in (self.output / "checkpoints").iterdir())

    def config(self):
        return json.loads((self.output / "model" / "config.json").read_text())


class Workspace:
    """A folder for one test's data and runs."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.made = 0

    def path(self, suffix=""):
        self.made += 1
        return self.folder / f"{self.made}{suffix}"

    def dataset(self, **fields):
        path = self.path(".safetensors")
        arrays.save(path, fields)
        return {"type": "arrays", "path": str(path)}

    def run_file(self, settings):
        path = self.path(".json")
        path.write_text(json.dumps({key: value for key, value in settings.items() if value is not None}, indent=1))
        return path

    def train(self, settings, *arguments, status=0, **options):
        """Trains, logging every step, and checks the exit status."""
        settings = {"output_dir": str(self.path("-out")), "logging_steps": 1} | settings
        done = host("train", self.run_file(settings), "--plugin-dir", TEST_PLUGINS, *arguments, **options)
        assert done.returncode == status, done.stderr
        return Run(Path(settings["output_dir"]), done.returncode, done.stdout, done.stderr)

    def refusal(self, settings, *arguments, **options):
        """The message with which a run is refused as bad input."""
        return self.train(settings, *arguments, status=2, **options).stderr

    def evaluate(self, settings, *arguments):
        done = host("eval", self.run_file(settings), "--plugin-dir", TEST_PLUGINS, *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def spy(self, settings, *arguments):
        """Trains, and also gives each micro-batch's fields and logits."""
        file = self.path(".jsonl")
        run = self.train(settings, *arguments, "--hook", f"spy:file={file}")
        batches = [json.loads(line) for line in file.read_text().splitlines()]
        for batch in batches:
            tensors = {name: value for name, value in batch.items() if isinstance(value, dict)}
            batch["dtypes"] = {name: tensor["dtype"] for name, tensor in tensors.items()}
            batch |= {name: np.reshape(tensor["values"], tensor["shape"]) for name, tensor in tensors.items()}
        return run, batches


def peak_mib(work, settings):
    """A small process starts the run, since a child's peak starts from its parent's."""
    script = "import os, sys; os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]) and sys.exit(1); import resource; "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    run_file = work.run_file(settings | {"output_dir": str(work.path("-out"))})
    environment = os.environ | {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"}
    environment |= {"XDG_CACHE_HOME": str(work.folder), "OMP_NUM_THREADS": "2"}  # each thread has buffers of its own
    command = [sys.executable, "-S", "-c", script, HOST, "train", run_file]
    return int(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout) / 1024
