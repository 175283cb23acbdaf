"""Each family and task trains as in transformers, which loads the export, and as in PEFT, which loads the adapter."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers

from support import arrays, pytorch
from support.compare import TOLERANCE, assert_same_weights
from support.encoders import FAMILIES, PROBLEMS, SEQUENCES, SETTINGS, fields_for

CLASSES = {
    SEQUENCES: transformers.AutoModelForSequenceClassification,
    "token-classification": transformers.AutoModelForTokenClassification,
    "masked-lm": transformers.AutoModelForMaskedLM,
}
TASK_TYPES = {SEQUENCES: "SEQ_CLS", "token-classification": "TOKEN_CLS", "masked-lm": None}
CASES = [(f, p) for f in FAMILIES for p in PROBLEMS if f != "gpt2" or PROBLEMS[p][0] == SEQUENCES]


def saved_model(work, family, problem):
    task, keys, _ = PROBLEMS[problem]
    model, folder = pytorch.new_model(FAMILIES[family] | keys, CLASSES[task]), work.path()
    model.save_pretrained(folder)
    return model, folder


def assert_same_training(run, model, fields):
    log = pytorch.train(model, fields, SETTINGS)
    for key in "loss", "grad_norm":
        np.testing.assert_allclose(run.column(key), log[key], rtol=TOLERANCE, err_msg=key)
    assert "warning" not in run.stderr


def loss_of(model, fields):
    with torch.no_grad():
        return model.eval()(**pytorch.tensors(fields)).loss.item()


@pytest.mark.parametrize(("family", "problem"), CASES)
def test_training_and_the_export_match(work, family, problem):
    (model, folder), fields = saved_model(work, family, problem), fields_for(family, problem)
    run = work.train(SETTINGS | {"model": {"path": str(folder)}, "train_dataset": work.dataset(**fields)})
    assert_same_training(run, model, fields)
    assert_same_weights(run.weights(), pytorch.saved_weights(model, work.path()))
    assert run.config()["architectures"] == [type(model).__name__]
    exported = pytorch.load(run.output / "model", type(model))
    assert loss_of(exported, fields) == pytest.approx(loss_of(model, fields), rel=TOLERANCE)


@pytest.mark.parametrize(
    ("family", "key"),
    [("bert", "hidden_dropout_prob"), ("bert", "classifier_dropout"), ("roberta", "classifier_dropout")]
    + [("distilbert", key) for key in ("dropout", "attention_dropout", "seq_classif_dropout")],
)
def test_a_dropout_acts_where_it_does_in_transformers(work, family, key):
    """One that drops everything leaves nothing to chance."""
    fields, folder = fields_for(family, "single"), work.path()
    model = pytorch.new_model(FAMILIES[family] | {"num_labels": 5, key: 1.0}, CLASSES[SEQUENCES])
    model.set_attn_implementation("eager")
    model.save_pretrained(folder)
    run = work.train(SETTINGS | {"model": {"path": str(folder)}, "train_dataset": work.dataset(**fields)})
    assert_same_training(run, model, fields)


@pytest.mark.parametrize(
    ("family", "problem"), [c for c in CASES if c[1] == "masked" or ("-" not in c[0] and "regression" not in c[1])]
)
def test_an_adapter_of_pefts_trains_alike(work, family, problem):
    (base, folder), fields = saved_model(work, family, problem), fields_for(family, problem)
    kind, adapter = type(base), work.path()
    task_type = TASK_TYPES[PROBLEMS[problem][0]]
    # PEFT's own all-linear fails on a classifier of tokens.
    targets = r".*\.layer\..*(query|dense|lin.?)" if problem == "tokens" else "all-linear"
    how = peft.LoraConfig(r=3, target_modules=targets, task_type=task_type, init_lora_weights=False)
    model = peft.get_peft_model(kind.from_pretrained(folder), how)
    model.save_pretrained(adapter)
    run = work.train(SETTINGS | {"model": {"path": str(adapter)}, "train_dataset": work.dataset(**fields)})
    assert_same_training(run, model, fields)
    loaded = peft.PeftModel.from_pretrained(kind.from_pretrained(folder), run.output / "adapter")
    assert loss_of(loaded, fields) == pytest.approx(loss_of(model, fields), rel=TOLERANCE)


@pytest.mark.parametrize("problem", ["single", "multi", "tokens", "masked"])
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_peft_loads_a_new_adapter_with_its_new_head(work, family, problem):
    """The base is a masked LM, so a BERT lacks its pooler too."""
    (_, folder), fields = saved_model(work, family, "masked"), fields_for(family, problem)
    task, keys, _ = PROBLEMS[problem]
    data = work.dataset(**fields)
    settings = {"model": {"path": str(folder), "task": task}, "train_dataset": data, "eval_dataset": data}
    run = work.train(SETTINGS | settings | {"hooks": ["lora"]})
    adapter, loss = run.output / "adapter", pytest.approx(run.column("loss", "eval")[-1], rel=TOLERANCE)
    assert json.loads((adapter / "adapter_config.json").read_text())["task_type"] == TASK_TYPES[task]
    model = peft.PeftModel.from_pretrained(CLASSES[task].from_pretrained(folder, **keys), adapter)
    assert loss_of(model, fields) == loss
    assert work.evaluate({"model": {"path": str(adapter)}, "eval_dataset": data})["loss"] == loss


def test_an_old_pre_training_folder_keeps_its_pooler_under_new_labels(work):
    model, folder = pytorch.new_model(FAMILIES["bert"], transformers.AutoModelForPreTraining), work.path()
    weights = pytorch.saved_weights(model, folder)
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): w for name, w in weights.items()
    }
    arrays.save(folder / "model.safetensors", {name: np.array(values) for name, values in old.items()})
    fields = fields_for("bert", "masked")
    theirs = loss_of(CLASSES["masked-lm"].from_pretrained(folder), fields)
    ours = work.evaluate({"model": {"path": str(folder)}, "eval_dataset": work.dataset(**fields)})["loss"]
    assert ours == pytest.approx(theirs, rel=TOLERANCE)
    settings = {"model": {"path": str(folder), "task": SEQUENCES}, "learning_rate": 0}
    run = work.train(SETTINGS | settings | {"train_dataset": work.dataset(**fields_for("bert", "single"))})
    assert run.stderr.count(" is new") == 2 and "warning" not in run.stderr
    pooler = "bert.pooler.dense.weight"
    np.testing.assert_array_equal(run.weights()[pooler], pytorch.saved_weights(model, work.path())[pooler])
