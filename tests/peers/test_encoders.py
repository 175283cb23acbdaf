"""Real encoders get transformers' ids and losses."""

import json
import unicodedata

import numpy as np
import pytest
import torch
import transformers

from support import pytorch
from support.compare import TOLERANCE
from support.encoders import BERT, SEQUENCES, records
from support.families import TEXTS
from support.hub import model_folder
from support.tenter import host
from support.text import tokenize

MODELS = ["distilbert/distilbert-base-uncased", "google-bert/bert-base-uncased", "FacebookAI/roberta-base"]
TOKENIZERS = [*MODELS[1:], "google-bert/bert-base-cased", "FacebookAI/xlm-roberta-base"]
SENTENCES = ["A tenter holds wet cloth on hooks.", "Crème brûlée, naïve 猫!", "Unbelievably, it's 91 = 7 x 13.", "No."]


def tokenizer_of(name):
    folder = model_folder(name, weights=False)
    return folder, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_ids_equal_auto_tokenizers(work, name):
    """Characters after Unicode 3 depend on the version of each side's tables."""
    folder, tokenizer = tokenizer_of(name)
    known = [c for c in map(chr, range(0x3500)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co")]
    steady = [c for c in known if unicodedata.ucd_3_2_0.category(c) == unicodedata.category(c)]
    text = "".join(part[:4000].replace("🫠", "").replace("🩷", "") for part in TEXTS.values())
    text += "".join(f"a{c}B {c} " for c in steady) + f"{'a' * 100} {'b' * 101} x {tokenizer.mask_token} y"
    np.testing.assert_array_equal(tokenize(work, folder, text), tokenizer(text, add_special_tokens=False).input_ids)


@pytest.mark.parametrize("name", TOKENIZERS[:2] + TOKENIZERS[3:])
def test_pairs_are_wrapped_typed_and_truncated_alike(work, name):
    folder, tokenizer = tokenizer_of(name)
    pairs = [("the " * a, "of " * b) for a in (1, 3, 5, 6, 20) for b in (1, 3, 5, 6, 21)] + [("one " * 20, None)]
    data = records(work, [{"text": a, "text_pair": b, "label": 0} for a, b in pairs], seq_len=13)
    model = BERT | {"task": SEQUENCES, "vocab_size": len(tokenizer), "hidden_size": 4}
    settings = {"model": model, "tokenizer": str(folder), "train_dataset": data, "batch_size": len(pairs)}
    _, (batch,) = work.spy(settings | {"shuffle": False})
    for row, pair in enumerate(pairs):
        wanted, kept = tokenizer(*pair, truncation=True, max_length=13), batch["attention_mask"][row] == 1
        assert list(batch["input_ids"][row][kept]) == wanted.input_ids
        types = batch.get("token_type_ids")
        assert (None if types is None else list(types[row][kept])) == wanted.get("token_type_ids")


@pytest.mark.parametrize("name", MODELS)
def test_a_masked_lms_loss_matches(work, name):
    folder = model_folder(name, weights=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    hidden = (torch.arange(inputs.input_ids.shape[1]) % 3 == 1) & (inputs.attention_mask == 1)
    inputs["labels"] = torch.where(hidden, inputs.input_ids, -100)
    inputs["input_ids"] = torch.where(hidden, tokenizer.mask_token_id, inputs.input_ids)
    rows = [{key: values[i].tolist() for key, values in inputs.items()} for i in range(len(SENTENCES))]
    ours = work.evaluate({"model": {"path": str(folder)}, "eval_dataset": records(work, rows)})
    with torch.no_grad():
        theirs = transformers.AutoModelForMaskedLM.from_pretrained(folder)(**inputs).loss.item()
    assert ours["loss"] == pytest.approx(theirs, rel=TOLERANCE)


def test_a_classifier_that_is_trained_on_text_predicts_as_in_transformers(work):
    labels = ["cloth", "food", "maths", "food"]
    data = records(work, [{"text": text, "label": label} for text, label in zip(SENTENCES, labels, strict=True)])
    model = {"path": str(model_folder(MODELS[0], weights=True)), "task": SEQUENCES}
    run = work.train({"model": model, "train_dataset": data, "optim": "sgd", "learning_rate": 0.1, "max_steps": 1})
    assert "warning" not in run.stderr
    folder = run.output / "model"
    unlabelled = records(work, [{"text": text} for text in SENTENCES])
    done = host("predict", work.run_file({"model": {"path": str(folder)}, "eval_dataset": unlabelled}))
    ours = [json.loads(line) for line in done.stdout.splitlines()]
    exported = pytorch.load(folder, transformers.AutoModelForSequenceClassification)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    with torch.no_grad():
        theirs = exported(**inputs).logits.softmax(-1)
    np.testing.assert_allclose([line["probabilities"] for line in ours], theirs, rtol=TOLERANCE)
    assert [line["label"] for line in ours] == [exported.config.id2label[int(i)] for i in theirs.argmax(-1)]
