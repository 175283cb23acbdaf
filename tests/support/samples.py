"""Small models and seeded data, at sizes that divide by nothing convenient."""

import numpy as np

VOCABULARY = 23
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
GPT2 = {
    "model_type": "gpt2",
    "n_layer": 2,
    "n_head": 2,
    "n_embd": 14,
    "n_positions": 128,
    "vocab_size": VOCABULARY,
    "initializer_range": 0.2,
} | NO_DROPOUT
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 24,
    "intermediate_size": 19,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "initializer_range": 0.2,
}
LLAMA_70B = {"model_type": "llama", "vocab_size": 128256, "hidden_size": 8192, "intermediate_size": 28672}
LLAMA_70B |= {"num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8}
VIT = {
    "model_type": "vit",
    "patch_size": 3,
    "hidden_size": 15,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 19,
    "num_labels": 5,
    "initializer_range": 0.2,
}
RESNET = {"model_type": "resnet", "embedding_size": 5, "hidden_sizes": [13, 22], "depths": [2, 1], "num_labels": 5}
# Adam magnifies rounding, so runs that are compared by their weights use SGD.
SGD = {"optim": "sgd", "learning_rate": 0.1, "shuffle": False}


def ids(samples=10, length=9, vocabulary=VOCABULARY, seed=0):
    return np.random.default_rng(seed).integers(vocabulary, size=(samples, length))


def ragged(samples=10, length=9, vocabulary=VOCABULARY):
    """Right-padded sequences, with some labels ignored."""
    random, tokens = np.random.default_rng(1), ids(samples, length, vocabulary)
    mask = np.arange(length) < random.integers(3, length + 1, size=(samples, 1))
    labels = np.where(mask & (random.random(tokens.shape) < 0.8), tokens, -100)
    return {"input_ids": tokens, "attention_mask": mask.astype(np.int64), "labels": labels}


def images(samples=10, channels=2, side=6, classes=5):
    pixels = np.random.default_rng(2).standard_normal((samples, channels, side, side), np.float32)
    return {"pixel_values": pixels, "labels": np.arange(samples) % classes}


def text_run(work, fields=None, **settings):
    dataset = work.dataset(**(fields or ragged()))
    return {"model": GPT2, "train_dataset": dataset, "batch_size": 5, "max_steps": 4} | SGD | settings


def image_run(work, fields=None, **settings):
    return text_run(work, fields or images(), model=VIT) | settings
