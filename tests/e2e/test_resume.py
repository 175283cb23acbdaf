"""A resumed run is the unbroken run, whatever stopped it."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from support import arrays
from support.compare import assert_same_weights
from support.emulator import SANITIZED
from support.pictures import class_folders, folder_run
from support.samples import GPT2, VIT, ids, image_run, images, ragged, text_run
from support.tenter import HOST, TEST_PLUGINS, Run, host

CLOCKS = {"step_seconds", "fwd", "cal_loss", "bwd"}


def busy_run(work, **settings):
    """With all that has state or draws random numbers, and periods that do not line up."""
    hooks = ["mixup", "metric", {"ema": {"decay": 0.7}}, {"early-stopping": {"patience": 50}}, "keep-best", "keeper"]
    base = image_run(work, images(23), shuffle=True, optim="adamw", learning_rate=0.01, hooks=hooks)
    return (
        base
        | {
            "model": VIT | {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1},
            "eval_fraction": 0.2,
            "lr_scheduler": "cosine",
            "warmup_steps": 2,
            "micro_batch_size": 2,
            "max_steps": 9,
            "logging_steps": 2,
            "eval_steps": 3,
            "output_dir": str(work.path("-out")),
        }
        | settings
    )


def figures(run):
    lines = (run.output / "metrics.jsonl").read_text().splitlines()
    return [{key: value for key, value in json.loads(line).items() if key not in CLOCKS} for line in lines]


def assert_same(run, unbroken):
    assert figures(run) == figures(unbroken)
    assert_same_weights(run.weights(), unbroken.weights(), tolerance=0)


def interrupt(work, settings, step, *arguments, number=signal.SIGTERM):
    return work.train(settings, "--hook", f"meddler:at={step},signal={int(number)}", *arguments, status=128 + number)


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "precision", [{}, {"bf16": True}, {"fp16": True, "initial_scale": 2**22, "growth_interval": 2}], ids=str
)
def test_stopping_at_any_step_gives_the_unbroken_run(work, precision):
    unbroken = work.train(busy_run(work, mixed_precision=precision))
    settings = busy_run(work, mixed_precision=precision)
    for step in range(1, 9):
        assert interrupt(work, settings, step, "--resume").checkpoints()[-1] == f"step-{step}"
    assert_same(work.train(settings, "--resume"), unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_finishes_the_step_saves_and_gives_its_number(work, number):
    run = interrupt(work, text_run(work), 2, number=number)
    assert run.column("step") == [1, 2] and run.checkpoints() == ["step-2"]
    assert "pass --resume" in run.stderr and not (run.output / "model").exists()


def test_a_signal_in_the_last_step_lets_the_run_finish(work):
    assert work.train(text_run(work), "--hook", "meddler:at=4,signal=15").weights()


@pytest.mark.slow
def test_a_hundred_kills_at_random_instants_leave_the_unbroken_run(work):
    """Every step saves, so that most kills fall in a save. Each comes some time after the run's banner."""
    changes = {"max_steps": 60, "save_steps": 1, "save_total_limit": 1, "learning_rate": 0.03}
    changes["hooks"] = ["mixup", "metric", "ema", "keep-best", {"early-stopping": {"patience": 8}}]
    started = time.monotonic()
    unbroken = work.train(busy_run(work, **changes))
    longest_wait = (time.monotonic() - started) / 4
    assert unbroken.column("step")[-1] < 60, "early stopping should end it"
    chance, kills, in_saves = random.Random(0), 0, 0
    while kills < (20 if SANITIZED else 100):
        settings = busy_run(work, **changes)
        command = [HOST, "train", work.run_file(settings), "--resume"]
        run = Run(work.folder / settings["output_dir"], -signal.SIGKILL, "", "")
        while run.status == -signal.SIGKILL:
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
                said = child.stderr.readline()
                time.sleep(chance.uniform(0, longest_wait))
                child.kill()
                said += child.stderr.read()
            assert "warning" not in said and child.returncode in (0, -signal.SIGKILL), said
            run.status = child.returncode
            kills += run.status != 0
            in_saves += any(run.output.glob("checkpoints/*.partial"))
        assert_same(run, unbroken)
    assert in_saves > 0


def test_resume_with_nothing_to_go_on_from_starts_afresh(work):
    assert_same(work.train(busy_run(work), "--resume"), work.train(busy_run(work)))


def test_resuming_a_finished_run_does_nothing(work):
    for settings in busy_run(work), busy_run(work, hooks=[{"meddler": {"at": 2, "stop": True}}]):
        before = snapshot(work.train(settings).output)
        again = work.train(settings, "--resume")
        assert "nothing to resume" in again.stderr and snapshot(again.output) == before


def test_a_finished_run_goes_on_if_it_is_given_more_steps_or_its_stop_is_taken_away(work):
    settings = text_run(work, optim="adamw", shuffle=True, output_dir=str(work.path()))
    work.train(settings | {"max_steps": 1})
    assert "max_steps was 1, and is now 4" in work.train(settings, "--resume", "--hook=meddler:at=3,stop=true").stderr
    assert_same(work.train(settings, "--resume"), work.train(settings | {"output_dir": str(work.path())}))


def test_a_run_that_was_killed_before_its_export_only_exports(work):
    settings = busy_run(work)
    first = work.train(settings)
    weights, log = first.weights(), figures(first)
    shutil.rmtree(first.output / "model")
    again = work.train(settings, "--resume")
    assert figures(again) == log
    assert_same_weights(again.weights(), weights, tolerance=0)


def test_checkpoints_are_saved_when_due_or_asked_for_and_only_the_newest_kept(work):
    settings = text_run(work, max_steps=7, save_steps=3)
    assert work.train(settings).checkpoints() == ["step-6", "step-7"]
    kept = work.train(settings | {"save_total_limit": 0}, "--hook=meddler:at=1,save=true").checkpoints()
    assert kept == ["step-1", "step-3", "step-6", "step-7"]


def test_rotation_and_overwrite_delete_only_what_tenter_wrote(work):
    settings = text_run(work, save_steps=1, save_total_limit=1, output_dir=str(work.path()))
    output = interrupt(work, settings, 1).output
    (output / "checkpoints/step-1/notes.txt").write_text("mine")
    (output / "checkpoints/best").mkdir()
    work.train(settings, "--resume")
    assert work.train(settings | {"max_steps": 2}, "--overwrite").checkpoints() == ["best", "step-1.old", "step-2"]
    assert [path.name for path in (output / "checkpoints/step-1.old").iterdir()] == ["notes.txt"]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, lambda path: path.write_bytes(path.read_bytes()[:50]), lambda path: path.unlink()],
    ids=["bit", "cut", "gone"],
)
@pytest.mark.parametrize("file", ["model.safetensors", "state.safetensors", "checkpoint.json", "checksums.json"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(work, file, damage):
    settings = busy_run(work, save_steps=3)
    damage(interrupt(work, settings, 6).output / "checkpoints/step-6" / file)
    run = work.train(settings, "--resume")
    assert "step 6 is damaged" in run.stderr and "checkpoint of step 3" in run.stderr
    assert "step-6.damaged" in run.checkpoints()
    assert_same(run, work.train(busy_run(work)))


def test_a_checkpoint_of_a_later_format_is_refused_and_left_alone(work):
    settings = busy_run(work)
    record = interrupt(work, settings, 2).output / "checkpoints/step-2/checkpoint.json"
    record.write_text(record.read_text().replace('"format": 1', '"format": 999'))
    assert "use a newer one" in work.refusal(settings, "--resume") and record.exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed was 42, and is now 1"),
        ({"batch_size": 4}, "batch_size was 5, and is now 4"),
        ({"shuffle": True}, "shuffle was false, and is now true"),
        ({"optim": "adam"}, "optim was sgd, and is now adam"),
        ({"model": GPT2 | {"n_layer": 1}}, "28 parameters, and the model now has 16"),
        ({"model": GPT2 | {"n_embd": 16}}, "the config calls for"),
        ({"model": GPT2 | {"n_head": 1}}, "model.n_head was 2, and is now 1"),
        (ragged(11), "had 10 samples, and now has 11"),
        (ragged() | {"input_ids": ids(seed=9)}, "files have changed"),
    ],
)
def test_a_change_that_would_corrupt_the_run_is_refused_by_name(work, change, words):
    settings = text_run(work, output_dir=str(work.path()))
    before = snapshot(interrupt(work, settings, 2).output)
    change = {"train_dataset": work.dataset(**change)} if "input_ids" in change else change
    assert words in work.refusal(settings | change, "--resume")
    assert snapshot(work.folder / settings["output_dir"]) == before


def test_another_tokenizer_on_the_same_file_is_refused(work, tmp_path):
    (tmp_path / "text").write_text("some words " * 20)
    data = {"type": "text", "path": str(tmp_path / "text"), "seq_len": 8}
    settings = text_run(work, model=GPT2 | {"vocab_size": 256}, train_dataset=data, output_dir=str(work.path()))
    interrupt(work, settings, 2)
    assert "give other samples" in work.refusal(settings | {"tokenizer": "chars"}, "--resume")


def test_other_changes_are_named_and_data_may_move(work):
    settings = text_run(work, output_dir=str(work.path()), eval_dataset=work.dataset(input_ids=ids(3)))
    interrupt(work, settings, 2)
    changes = {
        "learning_rate": 0.2,
        "train_dataset": work.dataset(**ragged()),
        "eval_dataset": work.dataset(input_ids=ids(4)),
    }
    run = work.train(settings | changes, "--resume", "--hook=ema")
    for words in (
        "learning_rate was 0.1, and is now 0.2",
        "meddler, progress, and is now ema, progress",
        "had 3 samples",
    ):
        assert words in run.stderr
    assert run.column("learning_rate") == [0.1, 0.1, 0.2, 0.2]


def test_a_plugins_state_has_a_version_that_it_may_migrate_from(work):
    settings = text_run(work, output_dir=str(work.path()))
    interrupt(work, settings, 2, "--hook=keeper")
    assert '"steps" in version 1' in work.refusal(settings, "--resume", "--hook=keeper:version=2")
    assert work.train(settings, "--resume", "--hook=keeper:version=2,migrate=true").column("counted") == [1, 2, 3, 4]


def test_what_a_hook_froze_is_resumed_only_with_that_hook(work):
    hooks = [{"freeze": {"patterns": "*.h.*", "until_step": 3}}]
    unbroken = work.train(text_run(work, hooks=hooks, optim="adamw"))
    for step in 2, 3:
        settings = text_run(work, hooks=hooks, optim="adamw", output_dir=str(work.path()))
        interrupt(work, settings, step)
        assert_same(work.train(settings, "--resume"), unbroken)
    settings |= {"output_dir": str(work.path()), "max_steps": 3}
    name = "transformer.h.0.mlp.c_fc.weight"
    frozen = arrays.load(interrupt(work, settings, 2).output / "checkpoints/step-2/model.safetensors")[name]
    assert not np.array_equal(work.train(settings | {"hooks": []}, "--resume").weights()[name], frozen)


def test_bad_evaluation_data_does_not_cost_the_training(work):
    settings = text_run(
        work, output_dir=str(work.path()), eval_steps=100, eval_dataset=work.dataset(input_ids=ids(2, 200))
    )
    message = work.refusal(settings)
    assert "warning: gpt2: samples have up to 200 tokens" in message and "saved   step 4" in message
    settings["eval_dataset"] = work.dataset(input_ids=ids(2))
    assert_same(work.train(settings, "--resume"), work.train(settings | {"output_dir": str(work.path())}))


def test_an_output_dir_in_use_is_refused(work):
    settings = text_run(work, max_steps=10**9, save_steps=10**9, output_dir=str(work.path()))
    with subprocess.Popen(
        [HOST, "train", work.run_file(settings), "--plugin-dir", TEST_PLUGINS], stderr=subprocess.PIPE
    ) as first:
        try:
            first.stderr.readline()
            for flag in "--resume", "--overwrite":
                assert "in use by another run" in work.refusal(settings, flag)
        finally:
            first.kill()


def test_a_hook_that_refuses_the_run_does_so_before_the_old_one_is_overwritten(work):
    settings = text_run(work, output_dir=str(work.path()))
    before = snapshot(work.train(settings).output)
    for hook in "freeze:patterns=nothing", "early-stopping", "keep-best":
        work.refusal(settings, "--overwrite", "--hook", hook)
        assert host("plan", work.run_file(settings), "--hook", hook).returncode == 2
    assert snapshot(work.folder / settings["output_dir"]) == before


def test_an_image_that_cannot_be_read_saves_the_run_and_may_be_replaced(work):
    folder = class_folders(work, "a", "b", each=6)
    settings = folder_run(folder) | {"batch_size": 1, "max_steps": 12, "shuffle": False, "hooks": ["keeper"]}
    unbroken, picture = work.train(settings), folder / "b/009.png"
    content = picture.read_bytes()
    picture.write_bytes(content[:-100])
    settings["output_dir"] = str(work.path())
    assert "saved   step 9" in work.refusal(settings)
    picture.write_bytes(content)
    run = work.train(settings, "--resume")
    assert "replaced under the same names" in run.stderr
    assert_same(run, unbroken)


def test_rotation_removes_a_link_and_not_what_it_leads_to(work):
    settings = text_run(work, save_total_limit=1, output_dir=str(work.path()))
    link = work.train(settings).output / "checkpoints/step-4"
    link.symlink_to(link.rename(work.path()))
    archive = link.resolve()
    before = snapshot(archive)
    assert work.train(settings | {"max_steps": 5}, "--resume").checkpoints() == ["step-5"]
    assert snapshot(archive) == before


def test_a_checkpoint_that_may_not_be_read_is_not_taken_for_damaged(work):
    settings = text_run(work, output_dir=str(work.path()))
    run = interrupt(work, settings, 2)
    (run.output / "checkpoints/step-2/state.safetensors").chmod(0)
    # Root may read anything, until it gives up these capabilities.
    plain_user = ["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"]
    message = work.refusal(settings, "--resume", launcher=plain_user if os.geteuid() == 0 else [])
    assert "Permission denied" in message and run.checkpoints() == ["step-2"]


def test_scores_that_no_longer_compare_are_forgotten(work):
    easy, hard = (work.dataset(input_ids=tokens) for tokens in (ids(), ids(seed=3)))
    for first, second in ({"goal": "max"}, easy), ({}, hard):
        settings = text_run(work, eval_dataset=easy, max_steps=8, eval_steps=2, output_dir=str(work.path()))
        work.train(settings | {"hooks": [{"keep-best": first}]})
        run = work.train(settings | {"hooks": ["keep-best"], "eval_dataset": second, "max_steps": 10}, "--resume")
        assert "that of step 10," in run.stderr


def test_auto_measures_again_when_a_step_takes_more_memory(work):
    def limit(*arguments, **changes):
        run = work.train(settings | changes, "--resume", *arguments)
        record = json.loads((run.output / f"checkpoints/step-{changes['max_steps']}/checkpoint.json").read_text())
        return record["progress"]["micro_batch_elements"]

    hooks = [{"freeze": {"except": "*ln_f*", "until_step": 1}}]
    settings = text_run(work, hooks=hooks, mixed_precision={"bf16": True}, output_dir=str(work.path()))
    assert limit(max_steps=1) > limit(max_steps=2) == limit(max_steps=3) > limit(max_steps=4, mixed_precision={})
