"""Finding plugins, and living with broken ones."""

import os
import shutil

import pytest

from support.compare import assert_same_run
from support.plugins import compile_plugin, entries, listed, once
from support.samples import image_run, text_run
from support.skips import Cause, skip
from support.tenter import BUILD, HOST, ROOT, host


@pytest.fixture
def checkout(tmp_path):
    """A checkout with a copy of the build in it, for tests that add and remove plugins."""
    root = tmp_path / "checkout"
    for folder in ("host", "plugins"):
        shutil.copytree(BUILD / folder, root / "build" / folder, ignore=shutil.ignore_patterns("*.p", "*.a"))
    (root / "build/build.ninja").touch()
    (root / "plugins").mkdir(mode=0o755)
    return root


def test_every_shipped_plugin_is_listed_and_loads():
    shipped = {folder.name for folder in (ROOT / "plugins").iterdir() if folder.is_dir()}
    found = {entry["name"]: entry for entry in listed() if entry["path"].startswith(str(BUILD.resolve()))}
    assert found.keys() == shipped
    assert all(entry["error"] is None and entry["summary"] for entry in found.values())
    assert found["mixup"]["tables"] == ["process/1"]
    assert all(f"  {name} " in host("--plugins").stdout for name in ("mixup", "accumulate"))


def test_a_hook_dropped_into_plugins_is_listed_and_changes_the_run(work, checkout):
    program, settings = checkout / "build/host/host", text_run(work, max_steps=1)
    before = work.train(settings, program=program).column("loss")[0]
    path = compile_plugin("halve.c", checkout / "plugins/halve.so")
    (entry,) = entries("halve", program=program)
    assert (entry["path"], entry["version"], entry["tables"]) == (str(path), "0.3", ["step/1"])
    assert work.train(settings, program=program).column("loss") == [pytest.approx(before / 2)]
    assert work.train(settings, "--no-hook", "halve", program=program).column("loss") == [before]
    assert work.train(settings | {"default_hooks": False}, program=program).column("loss") == [before]


@pytest.mark.parametrize("name", ["mixup", "accumulate"])
def test_a_run_that_needs_a_removed_plugin_says_where_it_looked(work, checkout, name):
    (checkout / f"build/plugins/{name}.so").unlink()
    message = work.refusal(image_run(work, hooks=["mixup"]), program=checkout / "build/host/host")
    assert f'there is no plugin "{name}"' in message
    assert f"{checkout}/plugins, {checkout}/build/plugins" in message


def test_the_first_of_a_name_wins_along_the_search_path(work, tmp_path):
    flag, run_file, variable = (compile_plugin("halve.c", tmp_path / folder / "halve.so") for folder in "abc")
    environment = {"TENTER_PLUGIN_PATH": f"/nonexistent:{variable.parent}"}
    found = entries("halve", "--plugin-dir", flag.parent, env=environment)
    assert [(entry["path"], entry["shadowed_by"]) for entry in found] == [(str(flag), None), (str(variable), str(flag))]
    variable.write_text("broken")
    run = work.train(text_run(work, plugin_dirs=[str(run_file.parent)], hooks=["halve"]), env=environment)
    assert "warning" not in run.stderr


def test_the_current_directory_is_not_searched_unasked(tmp_path):
    compile_plugin("halve.c", tmp_path / "halve.so")
    assert not entries("halve", cwd=tmp_path, env={"TENTER_PLUGIN_PATH": ":"})


def built_with(*flags):
    return lambda path: compile_plugin("flawed.c", path, *flags)


def rewritten(change):
    return lambda path: path.write_bytes(change(compile_plugin("flawed.c", path).read_bytes()))


def with_a_library_that_is_gone(path):
    library = compile_plugin("halve.c", path.parent / "libgone.so")
    compile_plugin("flawed.c", path, "-Wl,--no-as-needed", f"-L{path.parent}", "-lgone")
    library.unlink()


FLAWS = {
    "not an ELF file": rewritten(lambda _: b"<html>Not found</html>"),
    "truncated": rewritten(lambda content: content[: len(content) // 3]),
    "another processor": rewritten(lambda content: content[:18] + b"\x15\x00" + content[20:]),
    "undefined symbol: function_from_elsewhere": built_with("-DCALLS_ELSEWHERE"),
    "libgone.so: cannot open shared object file": with_a_library_that_is_gone,
    "does not export the symbol tn_plugin_descriptor": built_with("-Dtn_plugin_descriptor=misnamed"),
    "ABI major version 2": built_with("-DMAJOR=2"),
    "needs ABI 1.999": built_with("-DMINOR=999"),
    'table "callback/7"': built_with('-DTABLE_ID="callback/7"'),
    "fills a slot that this host lacks": built_with("-DTABLE_SIZE=sizeof(callback)", "-DNEW_SLOT=on_train_start"),
    "crashed while loading, with signal 11": built_with("-DWHILE_LOADING=raise(SIGSEGV)"),
    "called exit(0)": built_with("-DWHILE_LOADING=exit(0)"),
    "it hangs": built_with("-DWHILE_LOADING=pause()"),
    "anyone may write": lambda path: os.chmod(compile_plugin("flawed.c", path), 0o666),
}


@pytest.mark.parametrize("cause", FLAWS)
def test_a_broken_plugin_is_listed_with_its_cause_and_stops_only_a_run_that_needs_it(work, tmp_path, cause):
    folder = tmp_path / "broken"
    FLAWS[cause](folder / "flawed.so")
    options = {"env": {"TENTER_PLUGIN_PATH": str(folder), "TENTER_PLUGIN_TIMEOUT": "1.5"}}
    (entry,) = entries("flawed", **options)
    assert cause in entry["error"]
    assert cause in work.train(text_run(work, max_steps=1), **options).stderr
    assert cause in work.refusal(text_run(work, hooks=["flawed"]), **options)


@pytest.mark.parametrize("size", ["offsetof(tn_callback_table,on_train_end)", "sizeof(callback)"])
def test_a_shorter_table_and_a_longer_one_with_nothing_new_both_load(work, tmp_path, size):
    path = compile_plugin("flawed.c", tmp_path / "other/flawed.so", f"-DTABLE_SIZE={size}")
    assert "flawed: started" in work.train(text_run(work, hooks=["flawed"]), "--plugin-dir", path.parent).stderr


def test_what_lies_beyond_a_shorter_table_is_not_taken_for_a_slot(work, tmp_path):
    path = compile_plugin("flawed.c", tmp_path / "other/flawed.so", "-DTABLE_SIZE=sizeof(tn_table)")
    assert "flawed: started" not in work.train(text_run(work, hooks=["flawed"]), "--plugin-dir", path.parent).stderr


@pytest.fixture(scope="module")
def restless(tmp_path_factory):
    """A folder with a plugin that finds a library beside it through $ORIGIN, and later opens another that way."""
    folder = tmp_path_factory.mktemp("restless")
    (folder / "helper.c").write_text("int helper(void) { return 1000; }")
    helper = compile_plugin(folder / "helper.c", folder / "lib/libhelper.so")
    shutil.copy(helper, folder / "lib/late.so")
    compile_plugin(
        "restless.c", folder / "restless.so", "-g", f"-L{helper.parent}", "-lhelper", "-Wl,-rpath,$ORIGIN/lib"
    )
    return folder


@once  # ASan's dlopen has its own $ORIGIN
@pytest.mark.parametrize("harm", ["cp /bin/true", "rm"])
def test_overwriting_or_deleting_every_plugin_file_does_not_harm_the_run(work, checkout, restless, harm):
    shutil.copytree(restless, checkout / "plugins", dirs_exist_ok=True)
    files = [checkout / "plugins/restless.so", *checkout.glob("build/plugins/*.so")]
    nowhere = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"], "/nonexistent")

    def run(command):
        hooks = ["metric", {"restless": {"command": command}}, {"restless": {"id": "again", "command": "true"}}]
        settings = text_run(work, hooks=hooks, eval_fraction=0.2, save_steps=2)
        return work.train(settings, program=checkout / "build/host/host", env=nowhere)

    calm, harmed = run("true"), run("; ".join(f"{harm} {file}" for file in files))
    assert not any(file.exists() and b"tn_plugin_descriptor" in file.read_bytes() for file in files)
    assert_same_run(harmed, calm, tolerance=0)
    assert harmed.column("restless") == [2101, 2103, 2105, 2107]
    assert "warning" not in harmed.stderr


@once
def test_a_plugin_that_starts_a_thread_while_loading_is_left_on_its_file_with_a_warning(work, tmp_path):
    start = "-DWHILE_LOADING=pthread_t it; pthread_create(&it, NULL, (void *(*)(void *))pause, NULL)"
    path = compile_plugin("flawed.c", tmp_path / "busy/flawed.so", "-include", "pthread.h", start, "-Wl,-z,nodelete")
    said = work.train(text_run(work, hooks=["flawed"]), "--plugin-dir", path.parent).stderr
    assert f"do not write to {path} during the run, as a thread started" in said


@once
def test_a_debugger_stops_in_a_plugin_and_reads_its_source_and_variables(work, restless):
    settings = text_run(work, hooks=[{"restless": {"command": "true"}}], output_dir=str(work.path("-out")))
    script = ["set breakpoint pending on", "break restless.c:on_batch_start", "run", "continue", "print count"]
    script += ["delete", "continue"]
    arguments = [HOST, "train", work.run_file(settings), "--plugin-dir", restless]
    quick = ["-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set debug-file-directory"]
    done = host(*quick, *(f"-ex={line}" for line in script), "--args", *arguments, program="gdb")
    if "ptrace" in done.stderr:
        skip(Cause.NO_DEBUGGER)
    assert "tests/outside/restless.c:" in done.stdout and "$1 = 101" in done.stdout, done.stdout + done.stderr
    assert "exited normally" in done.stdout


def test_the_manuals_first_hook_compiles_and_logs_its_figure(work, tmp_path):
    source = tmp_path / "my-hook.c"
    source.write_text((ROOT / "docs/hooks.md").read_text().split("```c\n")[1].split("```")[0])
    path = compile_plugin(source, tmp_path / "mine/my-hook.so", "-Wall", "-Werror")
    run, (batch,) = work.spy(text_run(work, max_steps=1), "--plugin-dir", path.parent)
    assert run.column("logit_square") == [pytest.approx((batch["logits"] ** 2).mean())]
