"""Mixup as a data_process_func. It gives the batches of the `mixup` plugin with its defaults.

host train examples/fashion-mnist.yaml --no-hook mixup --hook python:file=examples/python/mixup.py
"""

from typing import Any

import numpy as np

from tenter import Context

ALPHA = 0.2


# Random numbers are keyed by a hook's name, so under this one it draws what the plugin does.
def mixup(batch: dict[str, Any], trainer: Context) -> dict[str, Any]:
    random = trainer.random()
    random.uniform()  # with which the plugin decides whether to mix at all
    share = np.float32(random.beta(ALPHA, ALPHA))
    images, labels = batch["pixel_values"], batch["labels"]
    # A sample's partner is its mirror in the batch.
    return batch | {
        "pixel_values": (np.float32(1) - share) * images + share * images[::-1],
        "labels": np.stack([labels, labels[::-1]], axis=1),
        "label_weights": np.tile([np.float32(1) - share, share], (len(labels), 1)),
    }


mixup.couples_rows = True  # type: ignore[attr-defined]
data_process_func = mixup
