"""The guards on the plugin ABI, and plugins of other ages than the host."""

import re
import shutil
import subprocess

import pytest

from support.compare import assert_same_run
from support.plugins import ALL_TEMPLATES, KINDS_OF_1_0, KINDS_OF_1_1, compile_plugin, entries, from_template, once
from support.preferences import grpo_run
from support.samples import text_run
from support.tenter import BUILD, ROOT, host

GUARDS = ROOT / "tests/abi"
ELDER_HOST = BUILD / "tests/elder-host"


def abi(*arguments):
    return host(*arguments, program=ROOT / "tools/abi")


def edit(headers, *changes):
    file = headers / "tenter/plugin.h"
    text = file.read_text()
    for old, new in changes:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    file.write_text(text)


@pytest.fixture
def headers(tmp_path):
    return shutil.copytree(ROOT / "plugin-api", tmp_path / "headers")


SWAP = [("(*on_train_start)", "(*other)"), ("(*on_train_end)", "(*on_train_start)"), ("(*other)", "(*on_train_end)")]
SIGNATURE = [("(*on_export)(tn_instance *self, const char *", "(*on_export)(tn_instance *self, int64_t ")]
APPEND = [("} tn_step_table;", "    tn_status (*one_more)(tn_instance *self);\n} tn_step_table;")]


@once
def test_the_headers_are_as_the_guards_have_them():
    done = abi("check")
    assert done.returncode == 0, done.stderr


@once
@pytest.mark.parametrize(
    ("changes", "assertion", "seen_by_abidiff"),
    [
        (SWAP, "tn_callback_table.on_train_start has moved", True),
        (SIGNATURE, "tn_callback_table.on_export has another type", True),
        ([("TN_STOP = 1", "TN_STOP = 2")], "TN_STOP has another value", False),
        ([('"split/1"', '"split/2"')], 'the id "split/1" is gone', False),
    ],
)
def test_a_break_fails_the_guards(headers, changes, assertion, seen_by_abidiff):
    edit(headers, *changes)
    done = abi("check", "--headers", headers)
    assert done.returncode == 1 and f"assertions: {assertion}" in done.stderr
    assert not seen_by_abidiff or "tn_callback_table" in done.stderr.partition("abidiff: ")[2]


@once
def test_after_a_release_the_guards_take_only_growth(headers, tmp_path):
    guards = tmp_path / "guards"
    guards.mkdir()
    places = ["--headers", headers, "--guards", guards]
    assert abi("release", *places).returncode == 0
    (first,) = guards.glob("frozen/*")
    minor = int(first.suffix[1:])
    edit(headers, *APPEND)
    assert "raise TN_ABI_MINOR" in abi("refresh", *places).stderr
    edit(headers, (f"TN_ABI_MINOR {minor}", f"TN_ABI_MINOR {minor + 1}"))
    assert abi("refresh", *places).returncode == 0
    assert sorted("one_more" in file.read_text() for file in guards.glob("frozen/*/tenter/plugin.h")) == [False, True]
    edit(headers, *SWAP)
    assert "may only grow" in abi("refresh", *places).stderr


@once
@pytest.mark.parametrize("frozen", sorted(GUARDS.glob("frozen/*")), ids=lambda folder: folder.name)
def test_plugins_built_on_frozen_headers_run_as_those_built_today(work, tmp_path, frozen):
    def run(folder, **options):
        for kind in KINDS_OF_1_0:
            from_template(kind, folder, **options)
        return work.train(ALL_TEMPLATES, "--plugin-dir", folder)

    old, new = run(tmp_path / "old", headers=frozen), run(tmp_path / "new")
    assert_same_run(old, new, tolerance=0)
    assert all(old.column(key) == new.column(key) for key in ("my-step", "my-callback"))
    assert old.column("learning_rate") == pytest.approx([0.05 * (1 - step / 12) ** 2 for step in range(12)])
    assert old.column("loss")[-1] < old.column("loss")[0] / 2


@once
def test_so_do_those_with_the_tables_that_1_1_added(work, tmp_path):
    base = {"path": str(work.train(grpo_run(work, max_steps=1)).output / "model")}
    settings = grpo_run(work, model=base, hooks=[f"my-{kind}" for kind in KINDS_OF_1_1], max_steps=2)

    def run(folder, **options):
        for kind in KINDS_OF_1_1:
            from_template(kind, folder, **options)
        return work.train(settings, "--plugin-dir", folder)

    old, new = run(tmp_path / "old", headers=GUARDS / "frozen/1.1"), run(tmp_path / "new")
    assert_same_run(old, new, tolerance=0)
    assert old.column("reward") == new.column("reward") and max(old.column("reward")) < 0
    assert any((scales != 1).any() for scales in old.weights().values())


@once
def test_shipped_plugins_export_their_descriptor_alone_and_import_nothing_of_ours():
    def symbols(file, which):
        return set(subprocess.check_output(["nm", "-D", "--format=just-symbols", which, file], text=True).split())

    ours, plugins = symbols(BUILD / "host/libtenter.so", "--defined-only"), list(BUILD.glob("plugins/*.so"))
    assert "tn_main" in ours and plugins
    for file in plugins:
        assert symbols(file, "--defined-only") == {"tn_plugin_descriptor"}, file
        assert not [name for name in symbols(file, "--undefined-only") if name in ours or name.startswith("tn_")], file
        assert b"libtenter" not in file.read_bytes(), file


def elder(tmp_path, tables):
    return compile_plugin(GUARDS / "elder.c", tmp_path / "elder/elder.so", f"-DTABLES={tables}", "-lm").parent


def rates(work, folder, **options):
    run = work.train(text_run(work, lr_scheduler="elder", learning_rate=0.5), "--plugin-dir", folder, **options)
    return run.column("learning_rate")


def test_a_deprecated_table_runs_adapted_beside_the_current_one_and_is_marked(work, tmp_path):
    folder = elder(tmp_path, "&old.table")
    arguments, options = ["--plugin-dir", folder], {"program": ELDER_HOST}
    assert rates(work, folder, **options) == [0.5, 0.25, 0.125, 0.0625]
    (old,), (new,) = (entries(name, *arguments, **options) for name in ("elder", "cosine"))
    assert (old["tables"], old["deprecated"], new["tables"], new["deprecated"]) == (["lr/0"], ["lr/0"], ["lr/1"], [])
    assert host("--plugins", *arguments, **options).stdout.count("lr/0 (deprecated)") == 1
    assert "lr/0 (deprecated; it runs as lr/1)" in host("plugin", "show", "elder", *arguments, **options).stdout
    assert 'a table "lr/0", which this host does not know' in entries("elder", *arguments)[0]["error"]


@once
def test_of_several_versions_the_newest_that_the_host_knows_is_used(work, tmp_path):
    folder = elder(tmp_path, "&old.table,&future,&current.table")
    assert rates(work, folder) == rates(work, folder, program=ELDER_HOST) == [0.5] * 4


@once
@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ("&longer.known.table", "its lr/0 table fills a slot that this host lacks"),
        ("&old.table,&old.table", "two lr/0 tables"),
    ],
)
def test_a_deprecated_table_is_held_to_the_same_rules(tmp_path, tables, cause):
    assert cause in entries("elder", "--plugin-dir", elder(tmp_path, tables), program=ELDER_HOST)[0]["error"]


def test_the_reference_names_every_table_slot_and_service():
    headers = "".join(file.read_text() for file in (ROOT / "plugin-api/tenter").glob("*.h"))
    names = set(re.findall(r"\(\*(\w+)\)\(", headers)) | set(re.findall(r'"([\w-]+/\d+)"', headers))
    assert len(names) > 100
    assert names - set(re.findall(r"`([\w/-]+)`", (ROOT / "docs/reference.md").read_text())) == set()
