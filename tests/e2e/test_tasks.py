"""How a model's task is chosen, and what follows from it."""

import numpy as np
import pytest

from support.samples import GPT2, ids, text_run
from support.tenter import host

CLASSIFIER = GPT2 | {"task": "sequence-classification"}


def labelled(work, labels):
    return work.dataset(input_ids=ids(len(labels), 6), labels=np.array(labels))


def test_a_language_model_gets_a_head_and_the_export_remembers_its_task(work):
    start = work.train(text_run(work, model=GPT2, max_steps=1))
    model = {"path": str(start.output / "model"), "task": "sequence-classification"}
    run = work.train(text_run(work, model=model, train_dataset=labelled(work, [0, 2, 1, 2]), max_steps=1))
    assert "score.weight is new" in run.stderr and run.weights()["score.weight"].shape == (3, GPT2["n_embd"])
    assert run.config()["architectures"] == ["GPT2ForSequenceClassification"] and "task" not in run.config()
    model = {"path": str(run.output / "model")}
    again = work.train(text_run(work, model=model, train_dataset=labelled(work, [0, 1]), max_steps=1))
    assert "is new" not in again.stderr and again.config() == run.config()
    for command in ["generate", model["path"], "--prompt=a"], ["export", model["path"], work.path(".gguf")]:
        done = host(*command)
        assert done.returncode == 2 and "this is a GPT2ForSequenceClassification" in done.stderr


@pytest.mark.parametrize(
    ("labels", "problem_type", "criterion"),
    [
        ([0, 1], "single_label_classification", "cross-entropy"),
        ([0.5, -2], "regression", "mse"),
        ([[0.0, 1], [1, 1]], "multi_label_classification", "bce"),
    ],
)
def test_the_criterion_follows_the_labels(work, labels, problem_type, criterion):
    run = work.train(text_run(work, model=CLASSIFIER, train_dataset=labelled(work, labels), max_steps=1))
    assert run.config()["problem_type"] == problem_type
    assert criterion in (run.output / "run.yaml").read_text().split("criterion:")[1].split("hooks")[0]


@pytest.mark.parametrize(
    ("keys", "labels", "message"),
    [
        ({"task": "masked-lm"}, [0, 1], 'no task "masked-lm"; it has causal-lm (GPT2LMHeadModel), sequence-cl'),
        ({"task": "causal-lm"}, [0, 1], "unless the model's task is sequence-classification"),
        ({"task": "causal-lm", "num_labels": 2}, [0, 1], 'no option "num_labels"'),
        ({"problem_type": "ranking"}, [0, 1], 'not "ranking"'),
        ({"problem_type": "multi_label_classification"}, [0, 1], "are single classes"),
        ({"num_labels": 3}, [[0.0, 1], [1, 1]], "has 2 values for each sample, and the model gives 3"),
        ({"num_labels": 2}, [0, 2], "label 2"),
        ({}, [[0, 1], [1, 1]], "a class for each sample"),
    ],
    ids=str,
)
def test_a_task_that_does_not_fit_is_refused(work, keys, labels, message):
    assert message in work.refusal(text_run(work, model=CLASSIFIER | keys, train_dataset=labelled(work, labels)))


def test_plugin_show_lists_the_tasks():
    assert "  causal-lm: GPT2LMHeadModel\n  sequence-classification: GPT2For" in host("plugin", "show", "gpt2").stdout
