"""The loss as a hook sees it.

A number or an array that is added to it is almost always a term that has lost its gradient on the way through float(),
NumPy or PyTorch. It would show in the log and train nothing, so it is refused.
"""

from __future__ import annotations

import operator
from typing import Any

from . import _abi
from ._batch import Batch
from ._call import Call, thread
from ._given import Activation, Given, Operation
from ._tensor import Operand, Tensor, differentiable


class _Objective(Tensor):
    """The loss, or what operators have made of it."""

    __slots__ = ()

    def _apply(self, op: str, *arguments: Any) -> Tensor:
        if op == "add_number" and arguments[0] != 0:  # which is the sum of no terms
            raise TypeError(
                "a number that is added to the loss has no gradient, and trains nothing; compute the term with the "
                "tensors' operators or tenter.ops, without float() or item(). For a constant, call .add_number()"
            )
        return _Objective(self._call, super()._apply(op, *arguments)._pointer)

    def _with(self, op: str, other: Operand, *arguments: Any) -> Tensor:
        if op in ("add", "subtract"):
            differentiable(self._call, other)
        return super()._with(op, other, *arguments)

    def __getitem__(self, key: Any) -> Tensor:
        """Not as a given tensor's slice, which would take any term."""
        return Tensor.__getitem__(self, key)

    def __radd__(self, other: Operand) -> Tensor:
        """Defined again, so that Python prefers it in `term + loss`."""
        return self.__add__(other)


class _Sum(_Objective, Activation):
    __slots__ = ()
    _computed = _Objective


class Loss(_Objective, Given):
    """A micro-batch's loss. As a tensor it is the mean, `sum / weight`, and `loss += term` adds to that mean.

    The batch's loss is the total of its micro-batches' sums over the total of their weights.
    """

    __slots__ = ()

    def _struct(self) -> _abi.tn_loss:
        return _abi.tn_loss.from_address(super()._address(thread.call))

    def _address(self, call: Call | None) -> int:
        return (self.sum / (self.weight or 1))._address(call)

    def _replace(self, mean: object) -> None:
        if not isinstance(mean, Loss):
            self.sum = Tensor(self._call, differentiable(self._call, mean)) * self.weight

    def _update(self, operation: Operation, other: Operand) -> None:
        """On the sum where that can be, since going by the mean rounds twice."""
        if operation in (operator.iadd, operator.isub):
            operation(self.sum, other * self.weight)
        elif operation in (operator.imul, operator.itruediv):
            operation(self.sum, other)
        else:
            self._replace(operation(_Objective(self._call, self._address(thread.call)), other))

    def keep(self) -> Tensor:
        return Tensor(self._call, self._address(thread.call)).keep()

    @property  # type: ignore[override]
    def sum(self) -> Tensor:
        return _Sum(self._call, super()._address(thread.call) + _abi.tn_loss.sum.offset)

    @sum.setter
    def sum(self, tensor: Tensor) -> None:
        self._struct().sum = differentiable(self._call, tensor)

    @property
    def weight(self) -> float:
        """How many labels count."""
        return self._struct().weight

    @weight.setter
    def weight(self, weight: float) -> None:
        self._struct().weight = weight

    @property
    def outputs(self) -> Tensor:
        """What the criterion was given."""
        return Given(self._call, self._struct().outputs)

    @property
    def labels(self) -> Batch:
        return Batch(self._call, self._struct().labels)
