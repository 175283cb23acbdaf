"""The example plugins, built from an installation alone."""

import fcntl
import functools
import os
import subprocess

from support.tenter import BUILD


@functools.cache
def example_plugins():
    with (BUILD / "tests/stranger.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two suites may run side by side
        return build_examples(BUILD / "tests/stranger")


def build_examples(stage):
    quietly = {"check": True, "stdout": subprocess.DEVNULL, "umask": 0o022}
    install = ["meson", "install", "-C", BUILD, "--no-rebuild", "--only-changed", "--destdir", stage / "installed"]
    subprocess.run(install, **quietly)
    (package,) = stage.glob("installed/**/tenter.pc")
    (source,) = stage.glob("installed/**/examples/plugins")
    environment = os.environ | {"PKG_CONFIG_PATH": str(package.parent)}
    if not (stage / "build/build.ninja").exists():
        subprocess.run(["meson", "setup", "--werror", stage / "build", source], env=environment, **quietly)
    done = subprocess.run(
        ["ninja", "-C", stage / "build"], env=environment, capture_output=True, text=True, umask=0o022
    )
    assert done.returncode == 0, done.stdout
    return stage / "build"


def with_examples(settings):
    return settings | {"plugin_dirs": [str(example_plugins())]}
