"""An installation of this build, moved away from where it was put. tools/check-release does it from the source on."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.plugins import compile_plugin, listed, meson_build, once
from support.python import script, source_file
from support.samples import text_run
from support.tenter import BUILD, ROOT, host

pytestmark = once


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("install")
    output("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage / "first")
    (program,) = stage.glob("first/**/bin/tenter")
    return program.parents[1].rename(stage / "it's moved")


@pytest.fixture(scope="module")
def commands():
    """From --help: for each command, its flags."""
    found = {}
    for indent, name in re.findall(r"(?m)^( {2}| {6})([a-z-]+(?: [a-z]+\b)?)", host("--help").stdout):
        if len(indent) == 2:
            flags = found[name] = []
        else:
            flags.append(name)
    assert "--table" in found["plugin new"] and "--resume" in found["train"]
    return found


def test_it_trains_an_example_on_its_own_files(prefix, tmp_path):
    settings = [f"train_dataset.path={ROOT}/README.md", "max_steps=2", "model.n_layer=1", "output_dir=out"]
    arguments = [prefix / "share/tenter/examples/char-gpt.yaml", *(f"--set={setting}" for setting in settings)]
    options = {"cwd": tmp_path, "env": {"LD_DEBUG": "libs", "XDG_DATA_HOME": str(tmp_path)}}
    done = host("train", *arguments, program=prefix / "bin/tenter", **options)
    assert done.returncode == 0 and (tmp_path / "out/model/model.safetensors").exists(), done.stderr
    opened = re.findall(r"calling init: (.*(?:libtenter|/plugins/).*)", done.stderr)
    assert len(opened) > 5 and all(path.startswith(str(prefix)) for path in opened)
    assert host("--version", program=prefix / "libexec/tenter/host").stdout == host("--version").stdout


@pytest.mark.parametrize("package", ["alone", "under the program"])
def test_the_python_package_follows_the_move(prefix, work, package):
    (folder,) = prefix.glob("**/tenter/python")
    if package == "alone":
        text = "Trainer(args=args).train(); print(open('/proc/self/maps').read())"
        run = script(work, text, text_run(work), env={"PYTHONPATH": str(folder)})
    else:
        file = source_file(work, "import tenter\nclass A(tenter.Callback): print(tenter.__file__)")
        run = work.train(text_run(work, hooks=[{"python": {"file": str(file)}}]), program=prefix / "bin/tenter")
    assert str(prefix) in run.stdout and str(BUILD) not in run.stdout and len(run.lines()) == 4


def test_it_has_every_shipped_plugin_module_and_header_and_nothing_of_the_tests(prefix):
    def names(files):
        return sorted(file.name for file in files)

    modules = [file for file in BUILD.glob("**/libtenter-*.so") if BUILD / "tests" not in file.parents]
    (library,) = prefix.glob("**/libtenter.so")
    assert names(library.parent.glob("tenter/modules/*")) == names(modules)
    assert names(library.parent.glob("tenter/plugins/*")) == names(BUILD.glob("plugins/*.so"))
    assert len(list(prefix.glob("**/*.so"))) == 1 + len(modules) + len(list(BUILD.glob("plugins/*.so")))
    assert names(prefix.glob("include/tenter/*")) == names([*ROOT.glob("plugin-api/tenter/*"), Path("trainer.h")])
    assert names([*prefix.glob("bin/*"), *prefix.glob("libexec/*/*")]) == ["host", "tenter"]
    assert re.findall(r"R\w*PATH.*\[(.*)\]", output("readelf", "-d", library)) == ["$ORIGIN/tenter/modules"]


def test_the_users_plugins_come_before_the_shipped_ones(prefix, tmp_path):
    (tmp_path / "tenter").mkdir()
    mine = compile_plugin("halve.c", tmp_path / "tenter/plugins/halve.so", headers=prefix / "include")
    first, *shipped = listed(program=prefix / "bin/tenter", env={"XDG_DATA_HOME": str(tmp_path)})
    assert first["path"] == str(mine)
    assert shipped and all(entry["error"] is None and entry["path"].startswith(str(prefix)) for entry in shipped)


def test_a_new_plugin_builds_on_the_installed_headers(prefix, tmp_path):
    assert host("plugin", "new", "mine", program=prefix / "bin/tenter", cwd=tmp_path).returncode == 0
    done = host("plugin", "check", meson_build(tmp_path / "mine"), program=prefix / "bin/tenter")
    assert done.returncode == 0, done.stdout
    assert str(ROOT / "plugin-api") not in (tmp_path / "mine/build/build.ninja").read_text()


def test_pkg_config_follows_the_move(prefix, tmp_path):
    moved = shutil.copytree(prefix, tmp_path / "again", symlinks=True)
    environment = os.environ | {"PKG_CONFIG_PATH": str(next(moved.glob("**/pkgconfig")))}
    plugins = Path(output("pkg-config", "--variable=plugindir", "tenter", env=environment).strip()).resolve()
    assert moved in plugins.parents and (plugins / "mixup.so").exists()
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "tenter", env=environment))
    output("cc", moved / "share/tenter/examples/embed.c", *flags, "-o", tmp_path / "embed")
    # A plugin's folder that was written by a Tenter which has since gone.
    gone = shutil.copytree(prefix, tmp_path / "gone", symlinks=True)
    host("plugin", "new", "mine", "--table=lr", program=gone / "bin/tenter", cwd=tmp_path)
    shutil.rmtree(gone)
    assert b"libtenter" not in meson_build(tmp_path / "mine", environment).read_bytes()


def test_the_man_page_has_every_command_with_its_flags(prefix, commands):
    page = prefix / "share/man/man1/tenter.1"
    done = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", page], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    entries = re.findall(r"(?m)^\.TP\n\\fB(.*?)(?: \\fI|\\fR)", page.read_text().replace("\\-", "-"))
    assert entries == [word for command, flags in commands.items() for word in (command, *flags)]
    assert re.search(r"--plugin-dir DIR\s+look for plugins here first", done.stdout)


def test_completion_offers_every_command_and_its_flags(prefix, commands, tmp_path):
    def offers(line):
        script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _tenter; printf "%s\\n" "${COMPREPLY[@]}"'
        file = prefix / "share/bash-completion/completions/tenter"
        return set(output("bash", "-uc", script, file, "tenter", *line.split(" "), cwd=tmp_path).split())

    assert offers("") == {command.split()[0] for command in commands}
    assert offers("plugin ") == {"new", "show", "check"}
    assert offers("pl") == {"plan", "plugin"}
    assert all(offers(f"{command} --") == set(flags) for command, flags in commands.items())
    assert offers("plugin new x --table s") == {"split", "schedule", "step", "sampler"}
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    assert offers("train run.yaml --plugin-dir f") == {"folder"}
    assert offers("train f") == offers("train --set -") == set()  # so that bash offers files
