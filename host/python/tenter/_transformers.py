"""Gives a transformers model the weights that a run has exported."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from . import _abi
from ._call import Error
from ._core import installed


def _copy(model: Any, folder: str | Path) -> None:
    """transformers reads the folder, since only it knows how a model's names on disk differ from those in memory."""
    trained, report = type(model).from_pretrained(folder, output_loading_info=True)
    if report["missing_keys"]:
        raise Error(f"the trained model, in {folder}, has another head than {type(model).__name__}, which is unchanged")
    if getattr(trained.config, "vocab_size", None) != getattr(model.config, "vocab_size", None):
        model.resize_token_embeddings(trained.config.vocab_size, mean_resizing=False)
    own = model.state_dict(keep_vars=True)
    for name, values in trained.state_dict().items():
        if own[name].shape == values.shape:
            own[name].data.copy_(values)
        else:  # a classifier's head, for the data's labels
            own[name].data = values.to(own[name])
    for key in ("id2label", "label2id", "problem_type", "eos_token_id", "pad_token_id"):
        if hasattr(trained.config, key):
            setattr(model.config, key, getattr(trained.config, key))
    if hasattr(model, "num_labels"):
        model.num_labels = trained.num_labels
    if hasattr(trained, "generation_config"):
        model.generation_config = trained.generation_config


def load_into(model: Any, product: Path) -> None:
    """An adapter is merged into the weights."""
    import subprocess
    import tempfile

    if product.name != "adapter":
        return _copy(model, product)
    with tempfile.TemporaryDirectory(dir=product.parent, prefix=".merged-") as scratch:
        merged = Path(scratch, "model")
        command: list[str | Path] = [installed(_abi.TO_PROGRAM, "../../host"), "export", product, merged]
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"TENTER_ALONE": "1"})
        if done.returncode:
            raise Error(f"the adapter is in {product}, but cannot be merged into the model: {done.stderr}")
        _copy(model, merged)
