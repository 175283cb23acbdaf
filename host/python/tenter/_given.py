"""The tensors that a hook is given. As in PyTorch, `x *= 2` changes one for the run, and not only the name `x`.

A change either reaches the run, with the gradient that PyTorch would give it, or raises.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._call import Call, thread
from ._tensor import Operand, Tensor, as_array, differentiable

if TYPE_CHECKING:
    from ._tensor import Array

Operation = Callable[[Any, Any], Any]

_ONLY_NUMBERS = (
    "a part of this tensor can only be set to numbers, as in `x[i, j] = 0`, and other changes would cut off a tensor's "
    "gradient; compute the whole, as in `x *= factors` with an array that broadcasts"
)


def _in_place(operation: Operation) -> Callable[[Given, Operand], Any]:
    def method(self: Given, other: Operand) -> Given:
        self._update(operation, other)
        return self

    return method


class Given(Tensor):
    """One that is only to be looked at. Its subclasses can be changed."""

    __slots__ = ()

    __iadd__, __isub__, __imul__ = _in_place(operator.iadd), _in_place(operator.isub), _in_place(operator.imul)
    __itruediv__, __ipow__ = _in_place(operator.itruediv), _in_place(operator.ipow)
    __imatmul__ = _in_place(operator.imatmul)

    def _update(self, operation: Operation, other: Operand) -> None:
        raise TypeError(
            "this hook can only look at this tensor; for a changed copy write `x = x * 2`, and change the model's "
            "outputs in after_forward or before_criterion"
        )

    def _update_part(self, key: Any, operation: Operation, other: Operand) -> None:
        def change(own: Array, given: Operand) -> None:
            part = as_array(own[key])
            operation(part, given)
            own[key] = part

        self._update(change, other)

    def __getitem__(self, key: Any) -> Tensor:
        return _Part(self, key)

    def __setitem__(self, key: Any, values: Operand) -> None:
        # After `x[0] *= 2`, Python assigns the part to its own place, and reading it might give the old values.
        if not (isinstance(values, _Part) and values._changed and values._whole is self and values._key is key):
            self._update(lambda own, given: own.__setitem__(key, given), values)


class _Part(Given):
    """A slice. It is a copy, but a change to it is made to the whole, as through a view in PyTorch."""

    __slots__ = ("_changed", "_key", "_whole")

    def __init__(self, whole: Given, key: Any) -> None:
        part = Tensor.__getitem__(whole, key)
        super().__init__(part._call, part._pointer)
        self._whole, self._key, self._changed = whole, key, False

    def _update(self, operation: Operation, other: Operand) -> None:
        self._whole._update_part(self._key, operation, other)
        self._pointer, self._changed = self._whole[self._key]._pointer, True


class Stored(Given):
    """A batch's field, a parameter or a gradient, whose values are written over."""

    __slots__ = ()

    def _update(self, operation: Operation, other: Operand) -> None:
        """A device's tensor shows it only once the hook returns, but a further change starts from this one."""
        import numpy as np

        given = as_array(other) if isinstance(other, Tensor) else other
        # The host's pointer gets no array, since a traceback could keep that.
        copy: Array = np.empty(self.shape, self._layout())
        memory = self._edit()
        ctypes.memmove(copy.ctypes.data, memory, copy.nbytes)
        operation(copy, given)
        ctypes.memmove(memory, copy.ctypes.data, copy.nbytes)


class Activation(Given):
    """A tensor of the forward pass, whose place a changed one takes. `place` is the address of the host's pointer."""

    __slots__ = ("_place",)
    _computed: type[Tensor] = Tensor

    def __init__(self, call: Call, place: int) -> None:
        self._place = ctypes.c_size_t.from_address(place)
        super().__init__(call, self._place.value)

    def _replace(self, tensor: object) -> None:
        self._pointer = self._place.value = differentiable(self._call, tensor)

    def _update(self, operation: Operation, other: Operand) -> None:
        self._address(thread.call)  # the place is gone once the hook has returned
        self._replace(operation(self._computed(self._call, self._place.value), other))

    def _update_part(self, key: Any, operation: Operation, other: Operand) -> None:
        raise TypeError(_ONLY_NUMBERS)

    def __setitem__(self, key: Any, values: Operand) -> None:
        import numpy as np

        if isinstance(values, Tensor):
            raise TypeError(_ONLY_NUMBERS)
        kept, constants = np.ones(self.shape, "f4"), np.zeros(self.shape, "f4")
        kept[key], constants[key] = 0, values
        self._update(lambda own, _: own * kept + constants, None)
