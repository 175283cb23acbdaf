"""The virtual environments that tools/check-pip has made, after their source is gone."""

import os
import re
from pathlib import Path

import pytest

from support.plugins import compile_plugin, listed, meson_build
from support.python import EXAMPLES, assert_example_gives_the_hosts_losses, assert_identical
from support.ranks import mpirun, needs_mpi
from support.samples import image_run
from support.tenter import host

ENVIRONMENTS = Path(os.environ.get("TENTER_ENVIRONMENTS", ""))


@pytest.fixture(params=["checkout", "url", "wheel"])
def programs(request):
    return ENVIRONMENTS / request.param / "bin"


def test_the_example_gives_the_hosts_losses(work, programs):
    assert_example_gives_the_hosts_losses(work, programs / "python")


@needs_mpi
def test_it_runs_under_the_users_mpirun(work, programs):
    assert_example_gives_the_hosts_losses(work, programs / "python", launcher=mpirun(2))


def test_it_brings_numpy_alone(programs):
    installed = host("list", "--format=freeze", program=programs / "pip").stdout
    assert set(re.findall(r"(?m)^\w+", installed)) - {"pip", "setuptools"} == {"numpy", "tenter"}


def test_the_program_has_the_plugins_and_the_headers(work, programs, tmp_path):
    program = programs / "tenter"
    shipped = listed(program=program, env={"XDG_DATA_HOME": str(tmp_path)})
    assert {it["name"] for it in shipped} == {it["name"] for it in listed()}
    assert all(it["error"] is None and it["path"].startswith(str(programs.parent)) for it in shipped)
    assert "tenter plugin check" in host("plugin", "new", "mine", program=program, cwd=tmp_path).stdout
    assert host("plugin", "check", meson_build(tmp_path / "mine"), program=program).returncode == 0
    (headers,) = programs.parent.glob("lib/*/site-packages/tenter/include")
    assert compile_plugin("halve.c", tmp_path / "plugins/halve.so", headers=headers).exists()
    in_python = image_run(work, hooks=[{"python": {"file": str(EXAMPLES / "mixup.py")}}])
    ours = work.train(in_python, program=program, env={"PATH": ""})
    assert_identical(ours, work.train(image_run(work, hooks=["mixup"])))


def test_the_wheel_needs_no_library_of_the_system_but_the_compilers_and_zlib(work):
    done = work.train(image_run(work), program=ENVIRONMENTS / "wheel/bin/tenter", env={"LD_DEBUG": "libs"})
    opened = {Path(path) for path in re.findall(r"calling init: (.*)", done.stderr)}
    outside = {re.sub(r"\.so.*", "", path.name) for path in opened if ENVIRONMENTS not in path.parents}
    bare = host("-c", "import ctypes, json, inspect", program="/usr/bin/python3", env={"LD_DEBUG": "libs"})
    of_python = {re.sub(r"\.so.*", "", Path(path).name) for path in re.findall(r"calling init: (.*)", bare.stderr)}
    assert any("libyaml" in path.name for path in opened)
    assert {name for name in outside - of_python if "cpython" not in name} <= {"libstdc++", "libgcc_s", "libz"}
