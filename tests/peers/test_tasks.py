"""Each family and task trains as in transformers, which loads the export."""

import numpy as np
import pytest
import torch
import transformers

from support import pytorch
from support.compare import TOLERANCE, assert_same_weights
from support.samples import NO_DROPOUT

SAMPLES, LENGTH, VOCABULARY, PADDING = 7, 11, 53, 1
CLASSES = {"sequence-classification": transformers.AutoModelForSequenceClassification}
FAMILIES = {"gpt2": {"model_type": "gpt2", "n_embd": 30, "n_head": 3, "n_layer": 2, "n_positions": 13} | NO_DROPOUT}
# The task, its config, and how to draw labels.
PROBLEMS = {
    "single": ("sequence-classification", {"num_labels": 5}, lambda draw: draw.integers(0, 5, SAMPLES)),
    "multi": (
        "sequence-classification",
        {"num_labels": 3},
        lambda draw: draw.integers(0, 2, (SAMPLES, 3)).astype(np.float32),
    ),
    "regression": ("sequence-classification", {"num_labels": 1}, lambda draw: draw.random(SAMPLES, np.float32)),
    "regressions": (
        "sequence-classification",
        {"num_labels": 2, "problem_type": "regression"},
        lambda draw: draw.random((SAMPLES, 2), np.float32),
    ),
}
SETTINGS = {"optim": "sgd", "learning_rate": 0.05, "batch_size": 4, "micro_batch_size": 3, "max_steps": 4}
SETTINGS |= {"shuffle": False, "weight_decay": 0.01}


def fields_for(problem):
    draw = np.random.default_rng(0)
    mask = np.arange(LENGTH) < np.array([LENGTH, 3, 7, 1, 9, 5, 2])[:, None]
    ids = np.where(mask, draw.integers(PADDING + 1, VOCABULARY, (SAMPLES, LENGTH)), PADDING)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "labels": PROBLEMS[problem][2](draw)}


def new_model(family, problem):
    task, keys, _ = PROBLEMS[problem]
    config = FAMILIES[family] | {"vocab_size": VOCABULARY, "pad_token_id": PADDING} | keys
    return pytorch.new_model(config, CLASSES[task])


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("family", FAMILIES)
def test_training_and_the_export_match(work, family, problem):
    model, fields, folder = new_model(family, problem), fields_for(problem), work.path()
    model.save_pretrained(folder)
    run = work.train(SETTINGS | {"model": {"path": str(folder)}, "train_dataset": work.dataset(**fields)})
    log = pytorch.train(model, fields, SETTINGS)
    for key in "loss", "grad_norm":
        np.testing.assert_allclose(run.column(key), log[key], rtol=TOLERANCE, err_msg=key)
    assert_same_weights(run.weights(), pytorch.saved_weights(model, work.path()))
    assert "warning" not in run.stderr
    exported, inputs = pytorch.load(run.output / "model", type(model)), pytorch.tensors(fields)
    assert run.config()["architectures"] == [type(model).__name__]
    with torch.no_grad():
        assert exported(**inputs).loss.item() == pytest.approx(model.eval()(**inputs).loss.item(), rel=TOLERANCE)
