"""early-stopping, keep-best, freeze and ema."""

import re

import numpy as np
import pytest

from support import arrays, ranks
from support.compare import assert_same_run, assert_same_weights
from support.samples import GPT2, ids, text_run
from support.tenter import host


def overfitting_run(work, **settings):
    """Its evaluation loss falls for some steps, and then rises."""
    data = {"input_ids": ids(10, 9, 12)}
    base = text_run(work, data, eval_dataset=work.dataset(input_ids=ids(10, 9, 12, seed=1)), optim="adamw")
    return base | {"learning_rate": 0.03, "max_steps": 40, "eval_steps": 1} | settings


@pytest.mark.parametrize(("patience", "min_delta"), [(1, 0), (4, 0), (2, 0.1)])
def test_early_stopping_ends_the_run_when_its_patience_is_spent(work, patience, min_delta):
    losses = work.train(overfitting_run(work)).column("loss", "eval")
    best, step = 0, 0
    while step - best < patience:
        step += 1
        best = step if losses[step] < losses[best] - min_delta else best
    run = work.train(overfitting_run(work, hooks=[{"early-stopping": {"patience": patience, "min_delta": min_delta}}]))
    assert run.column("loss", "eval") == losses[: step + 1]
    assert f"not improved since step {best + 1}" in run.stderr and run.checkpoints() == [f"step-{step + 1}"]


@pytest.mark.parametrize("hooks", [["keep-best"], ["ema", "keep-best"], ["keep-best", "ema"]], ids=str)
def test_keep_best_exports_the_weights_that_were_evaluated_best(work, hooks):
    settings = overfitting_run(work, hooks=hooks)
    run = work.train(settings)
    losses = run.column("loss", "eval")
    assert 0 < np.argmin(losses) < 39
    assert work.evaluate(settings | {"model": {"path": str(run.output / "model")}})["loss"] == min(losses)
    assert host("export", run.output, work.folder / "export").returncode == 0
    assert_same_weights(arrays.load(work.folder / "export/model.safetensors"), run.weights(), tolerance=0)


def test_accuracy_is_taken_to_be_better_when_higher(work):
    run = work.train(overfitting_run(work, hooks=["metric", {"keep-best": {"metric": "accuracy"}}]))
    assert f"that of step {np.argmax(run.column('accuracy', 'eval')) + 1}," in run.stderr


@pytest.mark.parametrize("hook", ["early-stopping", "keep-best"])
def test_a_figure_that_will_never_come_is_refused(work, hook):
    assert "give the run an eval_dataset" in work.refusal(text_run(work, hooks=[hook]))
    assert 'has no "accuracy" (it has' in work.refusal(overfitting_run(work, hooks=[{hook: {"metric": "accuracy"}}]))


@pytest.mark.parametrize("spelling", ["eval_loss", "eval/loss", "val_loss"])
def test_a_figure_may_be_named_as_other_trainers_name_it(work, spelling):
    own, other = (
        work.train(overfitting_run(work, hooks=[{hook: {"metric": name}} for hook in ("early-stopping", "keep-best")]))
        for name in ("loss", spelling)
    )
    assert len(other.lines()) < 40 and "warning" not in other.stderr
    assert f"with {spelling} {min(own.column('loss', 'eval')):.3g}"[:-1] in other.stderr
    assert_same_run(own, other, tolerance=0)


@pytest.mark.parametrize("hook", ["early-stopping", "keep-best"])
def test_a_wrong_name_ends_the_run_after_its_first_step(work, hook):
    message = work.refusal(overfitting_run(work, hooks=[{hook: {"metric": "eval_f1"}}], eval_steps=40))
    assert 'has no "eval_f1" (it has' in message and "step 1/40" in message and "step 2/40" not in message


@pytest.mark.parametrize(("metric", "steps"), [("eval_accuracy", [2, 4]), ("layers", [1, 2, 4])])
def test_only_a_figure_that_training_lacks_costs_an_early_evaluation(work, metric, steps):
    hooks = ["metric", {"meddler": {"count_in_evaluation": True}}, {"early-stopping": {"metric": metric}}]
    assert work.train(overfitting_run(work, hooks=hooks, max_steps=4, eval_steps=2)).column("step", "eval") == steps


@ranks.needs_mpi
def test_a_figure_of_a_pipelines_last_stage_costs_no_early_evaluation(work):
    settings = overfitting_run(work, hooks=["metric", {"keep-best": {"metric": "accuracy"}}], max_steps=2, eval_steps=2)
    assert ranks.train(work, settings | ranks.layout(pipeline=2)).column("step", "eval") == [2]


@pytest.mark.parametrize("precision", [{}, {"bf16": True}], ids=str)
def test_ema_changes_evaluation_and_export_but_not_training(work, precision):
    settings = overfitting_run(work, max_steps=5, save_steps=1, save_total_limit=0, mixed_precision=precision)
    plain, averaged = work.train(settings), work.train(settings | {"hooks": [{"ema": {"decay": 0.3}}]})
    assert averaged.column("loss") == plain.column("loss")
    steps = [arrays.load(plain.output / f"checkpoints/step-{n}/model.safetensors") for n in range(1, 6)]
    average = steps[0]
    for updates, weights in enumerate(steps[1:], 1):
        decay = min(0.3, (1 + updates) / (10 + updates))
        average = {name: decay * average[name] + (1 - decay) * weights[name] for name in weights}
    assert_same_weights(averaged.weights(), average, tolerance=1e-6)
    exported = work.evaluate(settings | {"model": {"path": str(averaged.output / "model")}})["loss"]
    assert exported == averaged.column("loss", "eval")[-1] != plain.column("loss", "eval")[-1]


def test_frozen_weights_stay_and_have_no_gradient_or_optimizer_state(work):
    """The model is wide, so that its weights outweigh the threads' workspaces."""
    settings = text_run(work, model=GPT2 | {"n_embd": 512}, optim="adamw", weight_decay=0.1)
    start, free = work.train(settings | {"max_steps": 0}).weights(), work.train(settings)
    run = work.train(settings | {"hooks": [{"freeze": {"except": "*.ln_f.*"}}]})
    changed = [name for name, values in run.weights().items() if not np.array_equal(values, start[name])]
    assert changed == ["transformer.ln_f.weight", "transformer.ln_f.bias"]
    assert len(arrays.load(run.output / "checkpoints/step-4/state.safetensors")) == 4
    peaks = [float(re.search(r"([\d.]+) MiB of tensors", each.stderr)[1]) for each in (run, free)]
    assert peaks[0] < 0.3 * peaks[1]


def test_one_instance_does_not_thaw_what_another_froze(work):
    start = work.train(text_run(work, max_steps=0)).weights()
    hooks = [{"freeze": {"patterns": "*wpe*"}}, {"freeze": {"id": "at-first", "except": "*ln_f*", "until_step": 2}}]
    end = work.train(text_run(work, hooks=hooks)).weights()
    assert [name for name in end if np.array_equal(end[name], start[name])] == ["transformer.wpe.weight"]


def test_a_freeze_that_matches_nothing_or_everything_is_refused(work):
    assert '"wte" matches no parameter' in work.refusal(text_run(work, hooks=[{"freeze": {"patterns": "wte"}}]))
    assert "nothing to train" in work.refusal(text_run(work, hooks=["freeze"]))


def test_a_loss_that_reaches_no_parameter_is_warned_of(work):
    assert work.train(text_run(work), "--hook=meddler:drop_loss=true").stderr.count("no parameter got a gradient") == 1


def test_a_recomputed_layers_metric_counts_once(work):
    runs = [
        work.train(text_run(work, gradient_checkpointing=on), "--hook=meddler:count_layers=true")
        for on in (False, True)
    ]
    assert runs[0].column("layers") == runs[1].column("layers") == [4] * 4
    assert_same_run(*runs, tolerance=0)
