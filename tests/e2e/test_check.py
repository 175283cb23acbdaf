"""plugin check passes what is shipped, and finds a planted fault of each kind."""

import json
import re
import struct

import numpy as np
import pytest

from support.pictures import class_folders
from support.plugins import compile_plugin, once
from support.samples import images, ragged
from support.tenter import BUILD, ROOT, TEST_PLUGINS, host

SHIPPED = sorted(folder.name for folder in (ROOT / "plugins").iterdir() if folder.is_dir())


def written(path, content):
    path.write_bytes(content)
    return path


def idx_file(work, values):
    header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
    return written(work.path(".idx"), header + values.astype(np.uint8).tobytes())


def jsonl_file(work):
    return written(
        work.path(".jsonl"), "".join(json.dumps({"text": f"line {i**3}"}) + "\n" for i in range(12)).encode()
    )


# The options of those that do not run, or do nothing, without any.
OPTIONS = {
    "arrays": lambda work: {"path": work.dataset(**ragged())["path"]},
    "csv": lambda work: {"path": written(work.path(".csv"), b"text\n" + b"one\ntwo\nthree\n" * 4), "seq_len": 8},
    "data-process": lambda work: {"truncate": 5},
    "freeze": lambda work: {"patterns": "'*.bias'", "until_step": 9},
    "idx": lambda work: {
        "images": idx_file(work, np.arange(768).reshape(12, 8, 8)),
        "labels": idx_file(work, np.arange(12) % 3),
    },
    "image-folder": lambda work: {"path": class_folders(work, "a", "b", each=6), "size": 8},
    "jsonl": lambda work: {"path": jsonl_file(work), "seq_len": 16},
    "mixtral": lambda work: {"output_router_logits": "true"},  # with which it couples rows, and says so in `build`
    "python": lambda work: {"file": ROOT / "examples/python/z_loss.py"},
    "reward-match": lambda work: {"pattern": "^[a-z]"},
    "show-text": lambda work: {"prompt": "a", "max_new_tokens": 2},
    "synthetic": lambda work: {"classes": 7, "seq_len": 5},
    "text": lambda work: {"path": written(work.path(".txt"), b"the quick brown fox " * 9), "seq_len": 8},
    "tokens": lambda work: {
        "path": written(work.path(".bin"), np.arange(200, dtype=np.uint16).tobytes()),
        "seq_len": 8,
    },
    "weighted-sampler": lambda work: {"path": work.dataset(weights=np.arange(15.0))["path"]},
}


def check(path, *arguments, **options):
    """The exit status, and by topic what was said on the lines with each verdict."""
    done = host("plugin", "check", path, *arguments, **options)
    said = {"ok": {}, "FAULT": {}, "skipped": {}, "cost": {}, "note": {}}
    for verdict, topic, text in re.findall(rf"(?m)^  ({'|'.join(said)}) +([\w-]+) +(.*(?:\n[^ o].*)*)", done.stdout):
        said[verdict][topic] = text
    return done.returncode, said


@once
@pytest.mark.parametrize("name", [name for name in SHIPPED if name != "parquet"])  # which needs DuckDB, as the peers do
def test_every_shipped_plugin_passes(work, name):
    options = OPTIONS[name](work) if name in OPTIONS else {}
    arguments = [f"--option={key}={value}" for key, value in options.items()]
    if name == "show-text":
        arguments += ["--set", "model.vocab_size=256"]
    if name in ("bce", "mse"):
        data = work.dataset(pixel_values=images(15, side=8)["pixel_values"], targets=np.eye(15, 2, dtype=np.float32))
        arguments += ["--set", f"train_dataset={json.dumps(data)}"]
    status, said = check(BUILD / f"plugins/{name}.so", *arguments)
    assert status == 0, said
    assert said["ok"].keys() - {"split"} == {"abi", "exports", "run", "tensors", "repeat", "resume", "again", "own-ops"}
    assert ("split" in said["ok"]) == ("update" not in said["cost"] and name not in ("mixup", "resnet", "mixtral"))
    assert said["cost"] or name == "python"  # whose hooks are instances of their own


def test_a_sound_plugin_passes_with_its_cost_and_leaves_no_file(tmp_path):
    status, said = check(
        TEST_PLUGINS / "faulty.so", "--option", "fault=is-slow", cwd=tmp_path, env={"TMPDIR": str(tmp_path)}
    )
    assert (status, said["FAULT"], said["skipped"]) == (0, {}, {})
    microseconds, calls = re.match(r"([\d.]+) us per call, (\d+) calls", said["cost"]["after_optimizer_step"]).groups()
    assert float(microseconds) >= 2000 and calls == "12"  # it sleeps that long
    assert not list(tmp_path.iterdir())


FAULTS = {
    "leaks": ("tensors", "it leaks 12:"),
    "never-releases": ("tensors", "it leaks 1:"),
    "wanders": ("repeat", "at step 1, figure is"),
    "reads-junk": ("repeat", "at step 1, figure is"),
    "forgets": ("resume", "at step 8, figure is 1 instead of 8"),
    "forgets-quietly": ("resume", "the exported weights differ"),
    "crashes": ("run", "faulty: third step"),
    "exits": ("run", "exited in mid-run, with status 0"),
    "fails": ("run", "in after_optimizer_step, at step 3: no third step"),
    "hangs": ("run", "it hangs"),
}


@once
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_run_is_found_and_no_other(fault):
    topic, cause = FAULTS[fault]
    limit = ["--timeout=0.3"] if fault == "hangs" else []
    status, said = check(TEST_PLUGINS / "faulty.so", f"--hook=faulty:fault={fault}", *limit)
    assert (status, list(said["FAULT"])) == (1, [topic])
    assert cause in said["FAULT"][topic]


@once
@pytest.mark.parametrize(
    ("flags", "topic", "cause"),
    [
        (["-DMAJOR=2"], "abi", "ABI major version 2"),
        (["-DTABLE_SIZE=3"], "abi", "does not start with TN_..._TABLE"),
        (["-DWHILE_LOADING=raise(SIGSEGV)"], "abi", "crashed while loading"),
        (["-DCALLS_ELSEWHERE", "-Dfunction_from_elsewhere=tn_trainer_new"], "abi", "it imports tn_trainer_new"),
        (["-Wl,--defsym=left_over=tn_plugin_descriptor"], "exports", "it also exports left_over;"),
    ],
)
def test_a_fault_in_the_file_is_found_and_no_other(tmp_path, flags, topic, cause):
    status, said = check(compile_plugin("flawed.c", tmp_path / "flawed.so", *flags))
    assert (status, list(said["FAULT"])) == (1, [topic])
    assert cause in said["FAULT"][topic]


@once
def test_the_file_is_checked_and_not_its_namesake_or_its_neighbours(tmp_path):
    (tmp_path / "gpt2.so").write_text("broken")
    source = (
        (ROOT / "tests/plugins/faulty.c").read_text().replace('"faulty"', '"metric"').replace('"none",', '"leaks",')
    )
    status, said = check(compile_plugin(written(tmp_path / "it.c", source.encode()), tmp_path / "it.so"))
    assert (status, list(said["FAULT"]), said["skipped"]) == (1, ["tensors"], {})


@once
@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("text", [], 'needs "path"'),
        ("ema", ["--option=decya=1"], '"decay"'),
        ("ema", ["--set=hooks=[]"], "left the plugin out"),
    ],
)
def test_a_plugin_that_takes_part_in_no_run_does_not_pass(name, arguments, cause):
    status, said = check(BUILD / f"plugins/{name}.so", *arguments)
    assert status == 2 and cause in said["skipped"]["run"]
