"""`host plan --memory` lists the layouts that fit."""

import re

import pytest

from support.pictures import class_folders
from support.plugins import once
from support.ranks import plan
from support.samples import LLAMA, LLAMA_70B, VIT, text_run
from support.tenter import host
from support.text import chat, jsonl_run, letters

SMALL = LLAMA | {"hidden_size": 512, "intermediate_size": 1024, "vocab_size": 4096, "num_hidden_layers": 4}


def small_run(work, **settings):
    data = {"type": "synthetic", "seq_len": 128, "classes": 4096}
    return text_run(work, model=SMALL, optim="adamw", batch_size=48, train_dataset=data) | settings


def table(text):
    """By (data, tensor, pipeline, ZeRO stage, recomputation): the peak, the bytes sent and the idle share."""
    rows = [line.replace("%", "").split() for line in text.splitlines() if re.match(r"( +\d+){4} +(yes|no)", line)]
    return {(*map(int, row[:4]), row[4] == "yes"): tuple(map(float, row[6:9])) for row in rows}


def figures(text):
    """The same from a plan of one layout."""

    def row(name):
        found = re.findall(rf"^{name} +([\d. ]+) MiB", text, re.MULTILINE)
        return [float(word) for word in found[-1].split()] if found else [0]

    idle = re.search(r"^idle +([\d.]+)%", text, re.MULTILINE)
    return max(row("peak")) - row("program and data")[0], max(row("in all")), float(idle[1]) if idle else 0


@pytest.mark.parametrize("schedule", [None, pytest.param("gpipe", marks=once), pytest.param("interleaved", marks=once)])
def test_each_row_is_what_a_whole_plan_of_its_layout_counts(work, schedule):
    """The advice runs only some of the micro-batches."""
    settings = small_run(work, schedule=schedule, micro_batch_size=2, device="cpu")
    rows = table(plan(work, settings | {"tensor_parallelism": {"parallel_size": 3}}, "--ranks=4", "--memory=1TB"))
    grids = {(4, 1, 1), (2, 2, 1), (2, 1, 2), (1, 2, 2)} | ({(1, 1, 4)} if schedule != "interleaved" else set())
    stages = {(*grid, stage) for grid in grids for stage in range(4 if grid[0] > 1 else 1)}
    assert rows.keys() == {(*layout, recompute) for layout in stages for recompute in (False, True)}
    for (data, tensor, pipeline, stage, recompute), counted in list(rows.items())[:: 3 if schedule else 1]:
        layout = {"data_parallelism": {"zero_stage": stage}, "pipeline_parallelism": {"parallel_size": pipeline}}
        layout |= {"tensor_parallelism": {"parallel_size": tensor, "sequence_parallel": tensor > 1}}
        wanted = figures(plan(work, settings | layout | {"gradient_checkpointing": recompute}, "--ranks=4"))
        assert counted == pytest.approx(wanted, rel=0.01, abs=0.15), (data, tensor, pipeline, stage, recompute)


def test_only_what_fits_is_listed_and_the_settings_can_be_pasted(work):
    settings = small_run(work, device="cpu")
    every, text = (plan(work, settings, "--ranks=4", "--memory", size) for size in ("1TB", "128 MiB"))
    fitting = {layout: row for layout, row in table(every).items() if row[0] <= 0.85 * 128}
    assert table(text) == fitting and 0 < len(fitting) < len(table(every))
    unpiped = [(layout[4], row[1]) for layout, row in table(every).items() if layout[2] == 1]
    assert unpiped == sorted(unpiped), "recomputation comes last, and less traffic first"
    assert "not timings" in text and f"{len(table(every)) - len(fitting)} more would not fit" in text
    assert re.search(r"2 more cannot run, such as data 1 x tensor 4 .* to share among 4 ranks", text)
    file = work.path(".yaml")
    file.write_text("".join(f"{key}: {value}\n" for key, value in settings.items()) + text[text.index("# The first") :])
    pasted = host("plan", file, "--ranks=4")
    assert figures(pasted.stdout) == pytest.approx(next(iter(table(text).values())), rel=0.01, abs=0.15), pasted.stderr


def test_a_warning_is_given_once_for_all_layouts(work):
    settings = small_run(work, device="cpu", log_ranks=[0, 9])
    assert plan(work, settings, "--ranks=2", "--memory=1TB").count("the job has no rank 9") == 1


def test_what_cannot_be_advised_is_refused_with_the_reason(work):
    settings = small_run(work)
    assert "no layout fits: the smallest, data" in plan(work, settings, "--ranks=2", "--memory=10MB", status=2)
    assert "in 80 bytes; give --memory a unit" in plan(work, settings, "--ranks=1", "--memory=80", status=2)
    assert "raise batch_size" in plan(work, settings, "--ranks=101", "--memory=1GB", status=2)
    assert "--memory needs --ranks" in plan(work, settings, "--memory=1GB", status=2)
    assert "--memory must be a size" in plan(work, settings, "--ranks=2", "--memory=much", status=2)


def test_tokenizers_labels_and_hooks_take_part_and_warn_once(work):
    chats = jsonl_run(work, letters(work), [chat("a", "b"), chat("ab", "c")]) | {"batch_size": 2}
    text = plan(work, chats, "--ranks=2", "--memory=1GB", "--hook=lora", "--hook=ema")
    assert (2, 1, 1, 0, False) in table(text)
    folder = work.train(chats).output / "model"
    (folder / "config.json").write_text(
        (folder / "config.json").read_text().replace("{", '{"auto_map": {"a": "b"},', 1)
    )
    text = plan(work, chats | {"model": {"path": str(folder)}}, "--ranks=2", "--memory=1GB")
    assert text.count("auto_map names code") == 1
    pictures = text_run(work, model={key: value for key, value in VIT.items() if key != "num_labels"})
    pictures["train_dataset"] = {"type": "image-folder", "path": str(class_folders(work, *"abcde")), "size": 6}
    assert len(table(plan(work, pictures, "--ranks=1", "--memory=1GB"))) == 2


@once
@pytest.mark.slow
def test_70b_on_1024_ranks(work):
    """Weights, gradients and Adam's moments take 16 bytes for each parameter, and a 16-bit copy 2 more."""
    data = {"type": "synthetic", "seq_len": 2048, "classes": 32000}
    settings = {"model": LLAMA_70B, "train_dataset": data, "batch_size": 256, "mixed_precision": {"bf16": True}}
    rows = table(plan(work, settings, "--ranks=1024", "--memory=80GB"))
    assert all(data * tensor * pipeline == 1024 for data, tensor, pipeline, *_ in rows)
    assert not any(tensor * pipeline <= 16 and stage == 0 for _, tensor, pipeline, stage, _ in rows)
    assert 1 < rows[32, 8, 4, 0, True][0] / (70.55e9 * 18 / 32 / 2**20) < 1.15
    assert rows[32, 8, 4, 0, True][2] == pytest.approx(100 * 3 / (8 + 3), abs=0.01)
