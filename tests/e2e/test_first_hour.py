"""tools/first-hour, on the emulator, with a host program that shrinks its runs and spoils some commands."""

import re

from support.emulator import emulated, needs_toolkit
from support.plugins import once
from support.tenter import HOST, ROOT, host

pytestmark = [needs_toolkit, once]

SPOILED_HOST = """#!/bin/sh
case "$1 $*" in
selftest*) echo "planted failure"; exit 1 ;;
bench*) exec sleep 100 ;;
train*device=cuda*) exec "$REAL_HOST" "$@" $SMALL $ON_THE_CARD ;;
esac
exec "$REAL_HOST" "$@" $SMALL
"""
SMALL = "--set train_dataset.seq_len=24 --set train_dataset.classes=23 --set model.n_embd=16 --set model.n_layer=1"


def first_hour(tmp_path, *arguments, **environment):
    program, report = tmp_path / "host", tmp_path / "a report.md"
    program.write_text(SPOILED_HOST)
    program.chmod(0o755)
    environment = emulated() | {"TENTER_HOST": str(program), "REAL_HOST": str(HOST), "SMALL": SMALL} | environment
    done = host("--report", report, *arguments, program=ROOT / "tools/first-hour", env=environment)
    text = report.read_text()
    return done, dict(re.findall(r"^\| (\S+) \| \d+ \| (.*) \|$", text, re.MULTILINE)), text


def test_it_goes_on_after_a_failure_and_reports_all_that_it_saw(tmp_path):
    done, results, text = first_hour(tmp_path, "selftest-quick", "run-gpt2", "pytorch-l*", PYTHON="false")
    assert done.returncode == 1 and "1 of 3 steps need a look" in done.stdout
    assert [result.partition(":")[0] for result in results.values()] == ["FAILED", "passed", "skipped"]
    assert "    planted failure" in text and "again against bf16, step 3" in text


def test_a_run_that_strays_from_the_cpu_or_falls_back_needs_a_look(tmp_path):
    _, results, text = first_hour(tmp_path, "run-gpt2", ON_THE_CARD="--set seed=1", EMULATOR_FLAW="wrong_bias")
    assert results == {"run-gpt2": "FAILED, with a FALLBACK"}
    assert "DIFFERENT" in text


def test_it_keeps_to_its_time_whatever_hangs(tmp_path):
    _, results, _ = first_hour(tmp_path, "--seconds", "2", "bench-gpt2", "selftest-full")
    assert results["bench-gpt2"].startswith("UNFINISHED")
    assert results["selftest-full"] == "not run: no time was left"


def test_an_unknown_step_is_refused(tmp_path):
    done, _, _ = first_hour(tmp_path, "run-gpt3")
    assert done.returncode == 2 and "there are machine selftest-quick" in done.stderr
