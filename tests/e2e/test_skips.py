"""The suite's own rule: a test is skipped only for a named cause, and in CI only for one that the machine forces."""

import re
import sys

import pytest

from support.plugins import once
from support.tenter import ROOT, host

TESTS = """
import pytest
from support.skips import Cause, needs, skip

def test_forced(): skip(Cause.NO_TOOLKIT)
@needs(False, Cause.NO_RUST)
def test_avoidable(): pass
def test_unnamed(): pytest.skip("it did not work")
@pytest.mark.skip
def test_marked(): pass
@pytest.mark.parametrize("case", [])
def test_empty(case): pass
@pytest.mark.xfail
def test_expected(): assert False
"""


@once
@pytest.mark.parametrize("strict", [None, "1"])
def test_a_skip_that_is_not_allowed_fails(tmp_path, strict):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    options = ["-c", ROOT / "pyproject.toml", "-p", "conftest", "--continue-on-collection-errors", tmp_path]
    environment = {"TENTER_STRICT": strict, "PYTHONPATH": str(ROOT / "tests")}
    done = host("-m", "pytest", *options, program=sys.executable, env=environment)
    failed = set(re.findall(r"(?m)^_+ (?:ERROR .*)?test_([a-z]+)", done.stdout))
    assert failed == {"unnamed", "marked", "empty", "expected", "module"} | ({"avoidable"} if strict else set())
    assert done.returncode == 1 and f"{1 if strict else 2} skipped" in done.stdout
