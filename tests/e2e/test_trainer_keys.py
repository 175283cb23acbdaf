"""The keys and commands that users of transformers' Trainer reach for."""

import json
import shutil

import numpy as np
import pytest

from support import arrays, ranks
from support.adapters import elsewhere, lose_the_end
from support.compare import assert_same_weights
from support.exports import export
from support.samples import ids, image_run, images, ragged, text_run
from support.tenter import TEST_PLUGINS, host


def two_sets(work, **settings):
    sets = {"news": work.dataset(**ragged(7)), "code": work.dataset(input_ids=ids(12, seed=3))}
    return text_run(work, eval_dataset=sets, eval_steps=2, output_dir=str(work.path("-out"))) | settings


def evaluations(run):
    return [(line["step"], line.get("dataset"), line["loss"], line["samples"]) for line in run.lines("eval")]


def printed(work, command, settings, **options):
    done = host(command, work.run_file(settings), "--plugin-dir", TEST_PLUGINS, **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_each_evaluation_set_scores_as_it_would_alone(work):
    settings = two_sets(work, hooks=["tensorboard", "report"])
    run = work.train(settings)
    for name, dataset in settings["eval_dataset"].items():
        alone = work.train(elsewhere(work, settings) | {"eval_dataset": dataset})
        assert [line for line in evaluations(run) if line[1] == name] == [
            (step, name, *rest) for step, _, *rest in evaluations(alone)
        ]
    assert "dataset" not in alone.lines("eval")[0]
    (events,) = (run.output / "tensorboard").iterdir()
    assert b"eval/news_loss" in events.read_bytes() and b"eval/code_loss" in events.read_bytes()
    assert "loss (code)" in (run.output / "report.html").read_text()
    scores = printed(work, "eval", settings | {"model": {"path": str(run.output / "model")}})
    assert [(line["dataset"], line["loss"]) for line in scores] == [line[1:3] for line in evaluations(run)[-2:]]
    again = work.path("-out")
    assert host("train", run.output / "run.yaml", "--set", f"output_dir={again}").returncode == 0
    assert evaluations(type(run)(again, 0, "", "")) == evaluations(run)


@pytest.mark.parametrize("followed", [None, "other"])
def test_keep_best_and_early_stopping_go_by_one_set(work, followed):
    """The other set has the same inputs and another label, so training soon harms it."""
    same, other = (work.dataset(input_ids=np.full((5, 6), 3), labels=np.full((5, 6), label)) for label in (3, 4))
    option = {"dataset": followed} if followed else {}
    hooks = [{"keep-best": option}, {"early-stopping": option | {"patience": 1}}]
    sets = {"same": same, "other": other}
    run = work.train(text_run(work, train_dataset=same, eval_dataset=sets, eval_steps=1, max_steps=5, hooks=hooks))
    losses = [loss for _, name, loss, _ in evaluations(run) if name == (followed or "same")]
    best, last = np.argmin(losses) + 1, len(losses)
    assert (best == last - 1 < 4) if followed else (best == last == 5)
    assert f"the model is that of step {best}," in run.stderr


def test_an_evaluation_that_broke_off_goes_on_with_the_next_set(work):
    settings = two_sets(work, hooks=[{"early-stopping": {"patience": 2, "min_delta": 9}}], max_steps=8)
    settings["eval_dataset"]["news"]["path"] = work.dataset(**ragged(5))["path"]  # one batch, so it is finished
    whole = work.train(elsewhere(work, settings))
    broken = work.train(settings, "--hook", "signaller:after=4", status=128 + 15)
    assert [line[:2] for line in evaluations(broken)] == [(2, "news"), (2, "code"), (4, "news")]
    assert evaluations(work.train(settings, "--resume")) == evaluations(whole)
    assert whole.column("step")[-1] == 6


def test_eval_on_start_scores_the_starting_model_and_changes_nothing_else(work):
    settings = two_sets(work, hooks=["keep-best"], eval_on_start=True, save_steps=3)
    run, plain = work.train(settings), work.train(elsewhere(work, settings) | {"eval_on_start": False})
    start = [(0, line["dataset"], line["loss"], line["samples"]) for line in printed(work, "eval", settings)]
    assert evaluations(run) == start + evaluations(plain)
    assert_same_weights(run.weights(), plain.weights(), 0)
    lose_the_end(run, 4)
    assert evaluations(work.train(settings, "--resume")) == start + evaluations(plain)


def test_a_shuffled_holdout_depends_on_the_seed_and_is_not_trained_on(work):
    def held(seed, **more):
        fields = {"input_ids": np.arange(20)[:, None].repeat(4, 1)}
        settings = text_run(work, fields, eval_fraction=0.25, seed=seed, max_steps=3) | more
        _, batches = work.spy(settings)
        seen = [int(row[0]) for batch in batches for row in batch["input_ids"]]
        assert sorted(seen) == list(range(20))
        assert seen[15:] == [line["sample"] for line in printed(work, "predict", settings)]
        return seen[15:]

    assert held(1) == [15, 16, 17, 18, 19]
    assert held(1) != held(1, shuffle_holdout=True) != held(2, shuffle_holdout=True)


@pytest.mark.parametrize("key", ["warmup_ratio", "warmup_steps"])
def test_parts_of_the_run_are_rounded_up(work, key):
    parts = {key: 0.25, "logging_steps": 0.11, "eval_steps": 0.4, "save_steps": 0.45}
    steps = {"warmup_steps": 3, "logging_steps": 2, "eval_steps": 4, "save_steps": 5}
    common = text_run(work, max_steps=10, eval_fraction=0.2, save_total_limit=0)
    run, expected = work.train(common | parts), work.train(common | steps)
    assert run.column("learning_rate") == expected.column("learning_rate")
    assert evaluations(run) == evaluations(expected)
    assert run.checkpoints() == expected.checkpoints() == ["step-10", "step-5"]
    assert "save_steps: 0.45" in (run.output / "run.yaml").read_text()


@pytest.mark.parametrize("hooks", [[], ["ema"]])
def test_save_only_model_exports_and_is_not_resumed(work, hooks):
    settings = text_run(work, optim="adamw", save_only_model=True, hooks=hooks, output_dir=str(work.path("-out")))
    run = work.train(settings)
    state = run.output / "checkpoints" / "step-4" / "state.safetensors"
    assert len(arrays.load(state)) == len(run.weights()) if hooks else not state.exists()
    shutil.move(run.output / "model", expected := work.path())
    weights = arrays.load(export(work, run.output, suffix="") / "model.safetensors")
    assert_same_weights(weights, arrays.load(expected / "model.safetensors"), 0)
    assert "it was saved with save_only_model" in work.refusal(settings | {"max_steps": 6}, "--resume")
    assert run.checkpoints() == ["step-4"]


def test_a_signal_saves_everything_despite_save_only_model(work):
    settings = two_sets(work, optim="adamw", save_only_model=True, save_steps=2)
    whole = work.train(elsewhere(work, settings))
    work.train(settings, "--hook", "signaller:after=2", status=128 + 15)
    assert_same_weights(work.train(settings, "--resume").weights(), whole.weights(), 0)


def test_predictions_add_up_to_the_evaluation(work):
    settings = two_sets(work)
    lines = printed(work, "predict", settings)
    for score in printed(work, "eval", settings):
        own = [line for line in lines if line["dataset"] == score["dataset"]]
        assert [line["sample"] for line in own] == list(range(score["samples"]))
        mean = np.average([line["loss"] or 0 for line in own], weights=[line["weight"] for line in own])
        assert mean == pytest.approx(score["loss"], rel=1e-5)
    assert "label" not in lines[0]


def test_a_classifier_predicts_labels_and_probabilities(work):
    fields = images(6)
    settings = image_run(work, eval_dataset=work.dataset(**fields))
    lines = printed(work, "predict", settings)
    for line, label in zip(lines, fields["labels"], strict=True):
        assert sum(line["probabilities"]) == pytest.approx(1)
        assert line["label"] == f"LABEL_{np.argmax(line['probabilities'])}"
        assert line["loss"] == pytest.approx(-np.log(line["probabilities"][label]), rel=1e-5)
    spread = printed(work, "predict", settings | ranks.layout(pipeline=2), launcher=ranks.mpirun(2))
    np.testing.assert_allclose(*([line["probabilities"] for line in side] for side in (spread, lines)), rtol=1e-5)


def test_plan_shows_lengths_and_the_share_that_is_trained_on(work):
    mask = (np.arange(12) < np.arange(3, 13)[:, None]).astype(np.int64)
    fields = {"input_ids": mask, "attention_mask": mask, "labels": np.where(mask * np.arange(12) > 1, 1, -100)}
    shown = host("plan", work.run_file(text_run(work, fields))).stdout
    assert "all 10 training samples: shortest 3, median 7, 90% up to 11, 99% up to 12, longest 12" in shown
    assert "55 of their 75 tokens are trained on (73.3%)" in shown


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"warmup_ratio": 0.1, "warmup_steps": 2}, "give warmup_steps or warmup_ratio, not both"),
        ({"save_steps": 1.5}, "save_steps must be a whole number"),
        ({"eval_on_start": True}, "eval_on_start needs an eval_dataset"),
        ({"shuffle_holdout": True}, "shuffle_holdout needs an eval_fraction"),
        ({"eval_dataset": {"a b": {"type": "arrays"}}}, "the name of an evaluation set"),
        ({"eval_fraction": 0.2, "hooks": [{"keep-best": {"dataset": "news"}}]}, 'no set called "news"'),
        ({"eos_token": "<end>"}, "change a folder's tokenizer"),
        ({"chat_template": "missing.jinja"}, "missing.jinja does not exist"),
        ({"chat_template": "{{ messages }}"}, "put the template into a .jinja file"),
    ],
)
def test_what_cannot_be_done_is_refused(work, settings, message):
    assert message in work.refusal(text_run(work) | settings)
