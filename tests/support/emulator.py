"""Runs on the emulated GPU, and builds copies of the CUDA module with a fault planted in their source."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

from support.skips import Cause, needs
from support.tenter import BUILD, ROOT

FOLDER = BUILD / "tests" / "emulator"
MODULE = "libtenter-cuda.so"
FAULT_STATUS = 97
SANITIZED = "-fsanitize=address" in (BUILD / "build.ninja").read_text()
HAS_TOOLKIT = bool(shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc"))


def needs_built(file, cause=Cause.NO_CUDA_MODULE):
    """For a part of the build that the toolkit is needed for. Where the toolkit is there, it is not the cause."""
    return needs(file.exists(), cause if HAS_TOOLKIT else Cause.NO_TOOLKIT)


needs_toolkit = needs_built(FOLDER / MODULE)


def emulated(folder=FOLDER, exact=False, **settings):
    """The environment for it. See emulator.h for the settings."""
    environment = {f"EMULATOR_{name.upper()}": str(value) for name, value in settings.items()}
    return environment | {"LD_LIBRARY_PATH": str(folder)} | ({"TENTER_CUDA_EXACT_MEMORY": "1"} if exact else {})


def read_log(path):
    """For each kind of line, their numbers."""
    log = {}
    for line in path.read_text().splitlines():
        kind, _, number = line.partition(" ")
        log.setdefault(kind, []).append(int(number or 0))
    return log


def compile_command(source_ending):
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    (entry,) = [c for c in commands if c["output"].startswith("tests/emulator/") and c["file"].endswith(source_ending)]
    return entry


def build_mutant(folder, source, right, wrong, unit=None):
    """`unit` is the kernel file that includes `source`, if that is a header."""
    text = (ROOT / "kernels/cuda" / source).read_text()
    assert right in text, f"{source} no longer has the text to change"
    changed = folder / "kernels/cuda" / source
    changed.parent.mkdir(parents=True)
    changed.write_text(text.replace(right, wrong, 1))
    is_kernel = source.startswith("device/")
    entry = compile_command(f"/{unit or Path(source).stem}.cpp" if is_kernel else f"kernels/cuda/{source}")
    compile_ = shlex.split(entry["command"].partition(" -MD ")[0])
    compiled = entry["file"] if is_kernel else changed
    subprocess.run([*compile_, "-iquote", folder, "-w", "-c", compiled, "-o", folder / "it.o"], cwd=BUILD, check=True)
    target = f"tests/emulator/{MODULE}"
    link = subprocess.check_output(["ninja", "-t", "commands", "-s", target], cwd=BUILD, text=True)
    swapped = {entry["output"]: folder / "it.o", target: folder / MODULE}
    subprocess.run([swapped.get(word, word) for word in shlex.split(link)], cwd=BUILD, check=True)
    shutil.copy(FOLDER / "libcuda.so.1", folder)
    return folder
