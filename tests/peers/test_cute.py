"""The emulator's tensor-core instructions arrange their operands as NVIDIA's CuTe library says."""

import shlex
import subprocess
import sys
from pathlib import Path

from support.emulator import compile_command, needs_toolkit
from support.skips import Cause, needs
from support.tenter import BUILD, ROOT

CUTE = Path(sys.prefix) / "include"


@needs_toolkit
@needs((CUTE / "cute").exists(), Cause.NO_CUTE)
def test_the_twins_of_mma_and_ldmatrix_agree_with_cute(tmp_path):
    flags = shlex.split(compile_command("/norm.cpp")["command"].partition(" -MD ")[0])
    # The toolkit's headers may be in a folder that the compiler searches by itself.
    used = subprocess.check_output([*flags, "-M", "-include", "cuda_runtime_api.h", "-xc++", "/dev/null"], text=True)
    headers = next(Path(word).parent for word in used.split() if word.endswith("/cuda_runtime_api.h"))
    source, program = ROOT / "tests/emulator/layouts.cpp", tmp_path / "layouts"
    more = ["-isystem", headers / "cccl", "-idirafter", CUTE, "-O0"]
    subprocess.run([*flags, *more, source, "-o", program], cwd=BUILD, check=True)
    done = subprocess.run([program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{2 * 32 * 4 + 2 * 32 * 8}\n")
