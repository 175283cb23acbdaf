"""The classes that users derive from."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from . import _abi
from ._batch import Batch
from ._context import Context
from ._loss import Loss
from ._tensor import Tensor


class Callback:
    """Hooks into a run. Define a method for any slot of the tables process/1, step/1 and callback/1.

    A method asks for its arguments by name. With `state_dict` and `load_state_dict`, its state joins the checkpoints.
    """

    name: str | None = None  # in messages and checkpoints, and the key of its random numbers; by default the class's
    ranks: int | Sequence[int] | str | None = None  # where it runs, as a hook's option of that name
    in_evaluation = False  # whether `process` and `process_micro_batch` see evaluation batches too
    couples_rows = False  # whether a row's result depends on other rows, as in mixup
    gathers_rows = False  # whether it calls ops.all_gather
    state_per_rank = False  # whether state_dict differs from rank to rank
    # Whose values it reads or writes, such as "writes_gradients". By default it may read all that its methods'
    # arguments lead to, and write the logits.
    needs: Collection[str] | None = None

    def teardown(self) -> None:
        """Called once the run is over and closed, however it ended."""


class SchedulerHook(Callback):
    """InternLM's hooks around the passes of each micro-batch. Those that are not overridden cost nothing."""

    def before_forward(self, scheduler: Context, inputs: Batch) -> None:
        pass

    def after_forward(self, scheduler: Context, outputs: Tensor) -> Tensor | None:
        """A tensor that is returned takes the outputs' place."""

    def post_helper_func(self, scheduler: Context, outputs: Tensor, label: Tensor | None) -> None:
        pass

    def before_criterion(self, scheduler: Context, outputs: Tensor, label: Tensor | None) -> Tensor | None:
        """A tensor that is returned takes the outputs' place."""

    def after_criterion(self, scheduler: Context, loss: Loss) -> Tensor | None:
        """A tensor that is returned takes the place of the micro-batch's mean loss."""

    def before_backward(self, scheduler: Context, outputs: Tensor, outputs_grad: Tensor | None) -> None:
        pass

    def after_backward(self, scheduler: Context, inputs_grad: Tensor | None) -> None:
        pass


def unused(self: Callback, *arguments: Any, **keywords: Any) -> None:
    """In the place of every slot, so that `super()` finds it."""


TABLES = {name: _abi.TABLES[name] for name in ("process/1", "step/1", "callback/1")}
SLOTS = {slot: parameters for _, slots in TABLES.values() for slot, parameters in slots.items()}
for _slot in SLOTS:
    setattr(Callback, _slot, unused)
