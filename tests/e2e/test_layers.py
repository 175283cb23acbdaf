"""The host's structure is as the manual says."""

import re
from graphlib import TopologicalSorter

from support.plugins import once
from support.tenter import ROOT, host

pytestmark = once

ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


def includes():
    """For each module of the host, which is a C file with its header, the other modules that it includes."""
    found = {}
    for file in (ROOT / "host").glob("*/*.[ch]"):
        module = str(file.relative_to(ROOT).with_suffix(""))
        found.setdefault(module, set()).update(re.findall(r'#include "(.*)\.h"', file.read_text()))
        found[module].discard(module)
    return found


def folder(module):
    return module.removeprefix("host/").split("/")[0]


def test_no_modules_include_each_other_in_a_circle():
    assert len(list(TopologicalSorter(includes()).static_order())) > 100


def test_includes_point_down_the_picture_of_the_layers():
    picture = ARCHITECTURE.split("```")[1].strip().splitlines()
    depth = {name: row for row, line in enumerate(picture) for name in line[:24].split()}
    pairs = {(folder(module), folder(used)) for module, all_used in includes().items() for used in all_used}
    assert {user for user, _ in pairs} <= set(depth)
    assert [(user, used) for user, used in pairs if user != used and depth[user] >= depth[used]] == []


def test_only_the_trainer_sees_its_struct():
    assert {folder(module) for module, used in includes().items() if "host/trainer/state" in used} == {"trainer"}


def test_the_architecture_page_names_files_that_exist():
    named = re.findall(r"`(\w+/\w+\.[ch])`", ARCHITECTURE)
    roots = [ROOT, ROOT / "host", ROOT / "host/include", ROOT / "kernels/cpu"]
    assert named and [name for name in named if not any((root / name).exists() for root in roots)] == []


def test_the_table_of_slots_has_every_slot_of_the_headers():
    headers = "".join(file.read_text() for file in (ROOT / "plugin-api/tenter").glob("*.h"))
    tables = re.findall(r"typedef struct tn_\w+_table \{\n    tn_table table;(.*?)\n\}", headers, re.DOTALL)
    declared = {name for table in tables for name in re.findall(r"\(\*(\w+)\)\(", table)}
    listed = host("--manual").stdout.partition(".SH SLOTS")[2].partition("\n.SH")[0]
    assert set(re.findall(r'^\.IP "\\fB(\w+)', listed, re.MULTILINE)) == declared != set()
