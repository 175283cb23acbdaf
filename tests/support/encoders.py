"""Small models for the tasks other than next-token prediction, with their data."""

import json

import numpy as np

from support.samples import NO_DROPOUT

SAMPLES, LENGTH, VOCABULARY, PADDING = 7, 11, 53, 1
SHARED = {"vocab_size": VOCABULARY, "pad_token_id": PADDING, "initializer_range": 0.2}
BERT = SHARED | {
    "model_type": "bert",
    "hidden_size": 28,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "intermediate_size": 19,
    "max_position_embeddings": 37,
    "hidden_dropout_prob": 0,
    "attention_probs_dropout_prob": 0,
}
DISTILBERT = SHARED | {"model_type": "distilbert", "dim": 30, "n_heads": 2, "n_layers": 2, "hidden_dim": 23}
DISTILBERT |= {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
FAMILIES = {
    "gpt2": SHARED | NO_DROPOUT | {"model_type": "gpt2", "n_embd": 30, "n_head": 2, "n_layer": 2, "n_positions": 13},
    "bert": BERT,
    "roberta": BERT | {"model_type": "roberta", "type_vocab_size": 1, "max_position_embeddings": LENGTH + 2},
    "distilbert": DISTILBERT,
    # With the switches the other way.
    "bert-2": BERT | {"hidden_act": "relu", "tie_word_embeddings": False, "layer_norm_eps": 0.1, "pad_token_id": None},
    "xlm-roberta": BERT | {"model_type": "xlm-roberta", "hidden_act": "silu", "tie_word_embeddings": False},
    "distilbert-2": DISTILBERT | {"activation": "relu", "tie_word_embeddings": False},
}
SEQUENCES = "sequence-classification"
# The task, its config, and how to draw labels.
PROBLEMS = {
    "single": (SEQUENCES, {"num_labels": 5}, lambda draw: draw.integers(0, 5, SAMPLES)),
    "multi": (SEQUENCES, {"num_labels": 3}, lambda draw: draw.integers(0, 2, (SAMPLES, 3)).astype(np.float32)),
    "regression": (SEQUENCES, {"num_labels": 1}, lambda draw: draw.random(SAMPLES, np.float32)),
    "regressions": (
        SEQUENCES,
        {"num_labels": 2, "problem_type": "regression"},
        lambda draw: draw.random((SAMPLES, 2), np.float32),
    ),
    "tokens": ("token-classification", {"num_labels": 5}, lambda draw: draw.integers(0, 5, (SAMPLES, LENGTH))),
    "masked": ("masked-lm", {}, lambda draw: draw.integers(0, VOCABULARY, (SAMPLES, LENGTH))),
}
SETTINGS = {"optim": "sgd", "learning_rate": 0.05, "batch_size": 4, "micro_batch_size": 3, "max_steps": 4}
SETTINGS |= {"shuffle": False, "weight_decay": 0.01}


def fields_for(family, problem):
    draw = np.random.default_rng(0)
    lengths = np.array([LENGTH, 3, 7, 1, 9, 5, 2])[:, None]
    mask = np.arange(LENGTH) < lengths
    ids = np.where(mask, draw.integers(PADDING + 1, VOCABULARY, mask.shape), PADDING)
    ids[0, 4] = PADDING  # which gets no gradient, and in RoBERTa no position
    labels = PROBLEMS[problem][2](draw)
    if labels.shape == mask.shape:
        labels = np.where(mask & (draw.random(mask.shape) < 0.7), labels, -100)
    types = {"token_type_ids": (mask & (2 * np.arange(LENGTH) > lengths)).astype(np.int64)}
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "labels": labels} | (
        types if family.startswith("bert") else {}
    )


def run_for(work, family, problem, **settings):
    task, keys, _ = PROBLEMS[problem]
    model, data = FAMILIES[family] | keys | {"task": task}, work.dataset(**fields_for(family, problem))
    return SETTINGS | {"model": model, "train_dataset": data} | settings


WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh", "##a", "##b", "ab", "!"]


def word_pieces(work, **config):
    """A tokenizer's folder, as old as BERT's first."""
    folder = work.path("-tokenizer")
    folder.mkdir()
    (folder / "vocab.txt").write_text("".join(f"{word}\n" for word in WORDS))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer"} | config))
    return str(folder)


def records(work, rows, **options):
    path = work.path(".jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"path": str(path)} | options
