"""Tenter from Python: a trainer, and hooks into every step of it. The manual is docs/python.md."""

from . import ops
from ._abi import VERSION as __version__
from ._batch import Batch
from ._call import BadInput, Error
from ._callback import Callback, SchedulerHook
from ._context import Context, Random, State
from ._loss import Loss
from ._tensor import Tensor
from ._trainer import Trainer, TrainingArguments
from ._views import DataLoader, Model, Optimizer, Parameter
from .trackers import MLflowCallback, WandbCallback

__all__ = [
    "BadInput",
    "Batch",
    "Callback",
    "Context",
    "DataLoader",
    "Error",
    "Loss",
    "MLflowCallback",
    "Model",
    "Optimizer",
    "Parameter",
    "Random",
    "SchedulerHook",
    "State",
    "Tensor",
    "Trainer",
    "TrainingArguments",
    "WandbCallback",
    "__version__",
    "ops",
]
