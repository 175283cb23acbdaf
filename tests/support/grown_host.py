"""Builds the host as a later version might be: every struct of the ABI that may grow has a new member, which it uses.

A new member that nothing read would prove nothing. So wherever the host's source reads one of these structs through a
pointer, the copy that is built here first reads the new member, and aborts unless that is zero. It runs under ASan, as
the old plugins do, so reading a plugin's own, shorter struct in that way is caught.
"""

import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support.tenter import BUILD, ROOT

GROWING = re.findall(r"SIZE\((\w+), >=", (ROOT / "tests/abi/layout.c").read_text())
STEP = 1024  # more than any of them has. The nth grows by n steps, so a size tells which struct it is
# The members that hold a struct's size are the only ones that the host may read before it makes its copy.
ACCESS = re.compile(r"(?<![\w.>#])([a-z_]\w*)->(?!(?:size|table|abi)\b)")
COPY = "    memcpy(ours, theirs, their_size < our_size ? their_size : our_size);\n"
FORGETFUL = f"""
    const char *forgotten = getenv("FORGOTTEN_SIZE");
    if (forgotten && our_size / {STEP} == strtoul(forgotten, NULL, 10)) their_size = our_size;
"""


def forgetting(struct):
    """The environment in which the host copies that struct as if every plugin had the new member."""
    return {"FORGOTTEN_SIZE": str(GROWING.index(struct) + 1)}


def grow_headers(folder):
    """Gives a header to put before each source file."""
    files = sorted(folder.glob("tenter/*.h"))
    for number, struct in enumerate(GROWING, 1):
        (file,) = [file for file in files if f"\n}} {struct};" in file.read_text()]
        file.write_text(file.read_text().replace(f"\n}} {struct};", f"\nchar added[{number * STEP}]; }} {struct};"))
    offsets = "".join(
        f"{const} {struct} *: offsetof({struct}, added), " for struct in GROWING for const in ("", "const")
    )
    prelude = folder / "prelude.h"
    prelude.write_text(
        "".join(f'#include "{file}"\n' for file in files)
        + "#include <stdlib.h>\n"
        + "static inline void use_added(const void *it, size_t at) { if (at && ((const char *)it)[at]) abort(); }\n"
        + f"#define USING_ADDED(it) (use_added(it, _Generic(it, {offsets}default: 0)), it)\n"
    )
    return prelude


def build(folder):
    """Gives the program. It has no shipped plugins, and its kernels are those of the build."""
    for name in ("host", "plugin-api"):
        shutil.copytree(ROOT / name, folder / name)
    prelude = grow_headers(folder / "plugin-api")
    for file in folder.glob("host/**/*.c"):
        file.write_text(ACCESS.sub(r"USING_ADDED(\1)->", file.read_text()))
    versioned = folder / "host/base/versioned.h"
    assert versioned.read_text().count(COPY) == 1, "versioned.h no longer has the text to change"
    versioned.write_text(versioned.read_text().replace(COPY, FORGETFUL + COPY))

    # The elder host is the one program that is linked from the host's static libraries and its main.
    listed = subprocess.check_output(["ninja", "-t", "commands", "tests/elder-host"], cwd=BUILD, text=True)
    *steps, link = [shlex.split(line.removeprefix("ccache ")) for line in listed.splitlines()]
    top, compiles = os.path.relpath(ROOT, BUILD), {}
    for words in steps:
        if words[-2] == "-c" and words[-1].startswith(f"{top}/host/"):
            source = folder / words[-1].removeprefix(f"{top}/")
            first = [f"-I{folder}", f"-I{folder}/plugin-api", "-include", prelude]
            flags = [*words[1 : words.index("-MD")], "-O0", "-w", "-fsanitize=address"]
            compiles[source.with_suffix(".o")] = [words[0], *first, *flags, "-c", source]

    def compile_(output):
        subprocess.run([*compiles[output], "-o", output], cwd=BUILD, check=True)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(compile_, compiles))
    others = [word for word in link[link.index("-o") + 2 :] if not word.startswith(("host/", "tests/"))]
    subprocess.run([link[0], "-fsanitize=address", "-o", folder / "grown", *compiles, *others], cwd=BUILD, check=True)
    return folder / "grown"
