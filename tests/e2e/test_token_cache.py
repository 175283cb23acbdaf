"""Data is tokenized once, on any number of cores, and the state of the cache changes only the time."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from support.plugins import compile_plugin
from support.tenter import HOST
from support.text import CHATML, NAMES, chat, file_run, jsonl_run, letters

LINES = "".join(f"question {i}\tanswer {i * i}\n" for i in range(40))


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return compile_plugin("tab_reader.c", tmp_path_factory.mktemp("reader") / "plugins" / "tab-reader.so").parent


@pytest.fixture
def settings(work, reader):
    """A stranger's reader, with columns, a chat form and packing."""
    common = {"plugin_dirs": str(reader), "cache_dir": str(work.folder / "cache")}
    columns = {"instruction": "q", "output": "a"}
    return file_run(
        work, letters(work), ".tab", LINES, common, type="tab-reader", columns=columns, packing=True, seq_len=256
    )


def outcome(work, settings, **options):
    """Whether the file was read, and the loss."""
    run = work.train(settings, **options)
    return "scanning" in run.stderr, run.column("loss")


def entries(settings):
    return sorted(Path(settings["cache_dir"]).glob("datasets/*.tokens"))


def test_a_strangers_reader_gets_the_forms_and_is_not_run_a_second_time(work, settings):
    chats = [chat(*line.split("\t")) for line in LINES.splitlines()]
    wanted = work.train(jsonl_run(work, settings["tokenizer"], chats, packing=True, seq_len=256)).column("loss")
    assert [outcome(work, settings) for _ in range(2)] == [(True, wanted), (False, wanted)]


def test_a_start_from_the_cache_gives_the_same_warnings_and_stop_tokens(work, tmp_path):
    cached = {"cache_dir": str(tmp_path / "cache")}
    settings = jsonl_run(work, letters(work), [chat("q", "x"), {"text": "x" * 99}], cached, seq_len=50)
    for run in (work.train(settings) for _ in range(2)):
        assert "1 of 2 samples are truncated" in run.stderr and len(entries(settings)) == 1
        stops = json.loads((run.output / "model" / "generation_config.json").read_text())["eos_token_id"]
        assert {NAMES.index("</s>"), NAMES.index("<|im_end|>")} <= set(stops)


@pytest.mark.parametrize("change", ["file", "template", "merges", "added_tokens", "seq_len"])
def test_a_change_is_never_answered_from_the_cache(work, settings, change):
    _, before = outcome(work, settings)
    path, folder = Path(settings["train_dataset"]["path"]), Path(settings["tokenizer"])
    if change == "file":  # with its size and time kept
        old = path.stat()
        path.write_text(LINES.replace("answer", "ANSWER"))
        os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    elif change == "template":
        (folder / "chat_template.jinja").write_text(CHATML.replace("brief", "short"))
    elif change == "merges":
        text = (folder / "tokenizer.json").read_text()
        (folder / "tokenizer.json").write_text(text.replace('"ab"', '"an"').replace('"a b"', '"a n"'))
    elif change == "added_tokens":
        settings["added_tokens"] = ["question"]
    else:
        settings["train_dataset"]["seq_len"] = 55
    scanned, after = outcome(work, settings)
    assert scanned and after != before and after == outcome(work, settings | {"cache_dir": None})[1]
    assert len(entries(settings)) == (1 if change == "file" else 2)


def test_damage_anywhere_in_an_entry_is_repaired(work, settings):
    _, wanted = outcome(work, settings)
    (entry,) = entries(settings)
    whole = entry.read_bytes()
    places = [0, len(whole) // 3, len(whole) - 1600, len(whole) - 300, len(whole) - 1]
    for damaged in [b"", whole[:-9], *(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places)]:
        entry.write_bytes(damaged)
        assert outcome(work, settings) == (True, wanted) and entry.read_bytes() == whole


def test_damage_that_is_met_in_the_middle_of_a_run_is_repaired(work, tmp_path):
    one_by_one = {"cache_dir": str(tmp_path / "cache"), "batch_size": 1, "max_steps": 6, "shuffle": False}
    settings = jsonl_run(work, "bytes", [{"text": f"{i:03}"} for i in range(100)], one_by_one)
    whole = work.train(settings)
    (entry,) = entries(settings)
    with entry.open("r+b") as file:
        file.seek(4 * 16 + 5)  # in the fifth document, which no start-up reads
        file.write(b"\1")
    run = work.train(settings)
    assert run.stderr.index("step 1/6") < run.stderr.index("are damaged") and run.column("loss") == whole.column("loss")


def test_a_cache_that_cannot_be_written_costs_a_warning(work, settings):
    run = work.train(settings | {"cache_dir": settings["train_dataset"]["path"] + "/below-a-file"})
    assert "warning: cannot write to" in run.stderr and run.column("loss") == outcome(work, settings)[1]


def test_processes_that_start_together_read_the_file_once(work, settings):
    commands = [[HOST, "train", work.run_file(settings | {"output_dir": str(work.path())})] for _ in range(3)]
    started = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]
    assert sum(process.communicate()[1].count("scanning") for process in started) == 1
    assert [process.returncode for process in started] == [0] * 3


def test_any_number_of_threads_gives_the_same_entry_and_the_first_bad_record(work, tmp_path):
    words = random.Random(0).choices(["ab", "x ", "\n", "<s>"], k=4000)
    records = [chat("".join(words[i : i + 9]), str(i)) for i in range(3000)]
    folder, settings = letters(work), {"batch_size": 1}
    good = jsonl_run(work, folder, records, settings)
    bad = jsonl_run(work, folder, [*records[:700], {"a": 1}, *records[:300], {"b": 1}, "no object"], settings)
    stored = set()
    for threads in "15":
        environment = {"OMP_NUM_THREADS": threads, "XDG_CACHE_HOME": str(tmp_path / threads)}
        work.train(good, env=environment)
        stored |= {entry.read_bytes() for entry in entries({"cache_dir": tmp_path / threads / "tenter"})}
        assert ".jsonl:701: " in work.refusal(bad, env=environment)
    assert len(stored) == 1
