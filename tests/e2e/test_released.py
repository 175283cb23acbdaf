"""What users built and stored with a release keeps working."""

import json
import re
import shutil
import subprocess

import pytest

from support import arrays
from support.compare import TIMERS, TOLERANCE, assert_same_weights
from support.plugins import once
from support.tenter import BUILD, ROOT, Run, host


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/abi/format-1", tmp_path / "run")


@pytest.fixture
def stored_2(tmp_path):
    return shutil.copytree(ROOT / "tests/abi/format-2", tmp_path / "runs")


def resume_as_the_unbroken_run(stored):
    """Gives the settings that it warns of. The files have moved, and a hook sent the signal that stopped the run."""
    done = host("train", stored / "run.yaml", "--resume")
    assert done.returncode == 0 and "from the checkpoint of step 3" in done.stderr, done.stderr
    ours, theirs = (
        [json.loads(line) for line in (stored / name).read_text().splitlines()]
        for name in ("out/metrics.jsonl", "unbroken.jsonl")
    )
    for line, wanted in zip(ours, theirs, strict=True):
        wanted = {key: value for key, value in wanted.items() if key not in TIMERS}
        assert {key: line[key] for key in wanted} == pytest.approx(wanted, rel=TOLERANCE)
    assert_same_weights(Run(stored / "out", 0, "", "").weights(), arrays.load(stored / "unbroken.safetensors"))
    return re.findall(r"warning: (\S+)", done.stderr)


def test_a_checkpoint_of_format_1_resumes_as_the_run_that_wrote_it_went_on(stored):
    assert resume_as_the_unbroken_run(stored) == ["train_dataset.path", "hooks"]


@pytest.mark.parametrize("name", ["shards", "adapter"])
def test_so_does_one_of_format_2(stored_2, name):
    assert json.loads((stored_2 / name / "out/checkpoints/step-3/checkpoint.json").read_text())["format"] == 2
    assert all(key == "hooks" or key.endswith(".path") for key in resume_as_the_unbroken_run(stored_2 / name))


def test_a_checkpoint_of_format_1_exports_and_generates(stored):
    assert host("export", stored / "out", stored / "model").returncode == 0
    done = host("generate", stored / "model", "--prompt", "The", "--max-tokens", 4)
    assert done.returncode == 0 and set(done.stdout) <= set((stored / "input.txt").read_text()), done.stderr
    assert len(done.stdout) >= 4


def test_the_shards_of_format_2_export_as_one_file(stored_2):
    checkpoint = stored_2 / "shards/out/checkpoints/step-3"
    assert host("export", checkpoint, stored_2 / "model").returncode == 0
    assert_same_weights(arrays.load_shards(stored_2 / "model", "model"), arrays.load_shards(checkpoint, "model"), 0)


@once
def test_the_library_keeps_its_functions_and_constants(tmp_path):
    folders = [f"-I{ROOT}/plugin-api", f"-I{ROOT}/host/include", f"-L{BUILD}/host"]
    command = ["cc", "-shared", "-fPIC", "-Werror", "-Wl,-z,defs", *folders, ROOT / "tests/abi/library.c", "-ltenter"]
    done = subprocess.run([*command, "-o", tmp_path / "user.so"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
