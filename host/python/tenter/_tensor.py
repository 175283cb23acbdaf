"""The host's tensors, and their way to and from NumPy. NumPy is imported only once values are asked for."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _abi
from ._call import Call, Error, Instance, array, current, pointer, thread

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]

Operand: TypeAlias = Any  # a Tensor, or whatever NumPy makes an array of

# Each type's name, and NumPy's type that its values are shown in.
_TYPES = {
    _abi.TN_F32: ("float32", "<f4"),
    _abi.TN_BF16: ("bfloat16", "<f4"),
    _abi.TN_F16: ("float16", "<f2"),
    _abi.TN_F64: ("float64", "<f8"),
    _abi.TN_I64: ("int64", "<i8"),
    _abi.TN_I32: ("int32", "<i4"),
    _abi.TN_I16: ("int16", "<i2"),
    _abi.TN_I8: ("int8", "|i1"),
    _abi.TN_U32: ("uint32", "<u4"),
    _abi.TN_U16: ("uint16", "<u2"),
    _abi.TN_U8: ("uint8", "|u1"),
}
_BY_LAYOUT = {layout: dtype for dtype, (_, layout) in _TYPES.items() if dtype != _abi.TN_BF16}
_DLPACK_CPU = 1


class _Hold:
    """One reference to a tensor of the host's, for as long as this lives."""

    def __init__(self, owner: Instance, address: int) -> None:
        self.owner, self.address = owner, address
        self.__array_interface__: dict[str, Any] = {}  # if it is the memory of an array

    def __del__(self) -> None:
        self.owner.dropped.append(self.address)


class Tensor:
    """A tensor of the run. Operators and the functions of `tenter.ops`, which are also its methods, are differentiable.

    It lasts until its hook returns, unless it is kept. The arrays that it gives last as long as any other.
    """

    __slots__ = ("_call", "_hold", "_pointer")
    __array_priority__ = 1000  # so that `array * tensor` keeps its gradient

    def __init__(self, call: Call, address: int) -> None:
        self._call, self._pointer = call, address
        self._hold: _Hold | None = None

    def _is_usable(self, call: Call | None) -> bool:
        return call is self._call or bool(call and self._hold and call.owner is self._hold.owner)

    def _address(self, call: Call | None) -> int:
        if not self._is_usable(call):
            raise Error(
                "this tensor is used outside the hook that it belongs to; there, take its values with .numpy() or "
                "float(), or call .keep() to use it in a later hook of the same callback"
            )
        return self._pointer

    def _header(self) -> _abi.tn_tensor:
        return _abi.tn_tensor.from_buffer_copy(_abi.tn_tensor.from_address(self._address(thread.call)))

    def keep(self) -> Tensor:
        """The same tensor, for this callback's later hooks. In a later micro-batch it is a constant."""
        address, call = self._address(thread.call), current()
        kept = Tensor(call, pointer(call.host.retain(call.instance, address)))
        kept._hold = _Hold(call.owner, address)
        call.owner.kept.add(kept._hold)
        return kept

    @property
    def shape(self) -> tuple[int, ...]:
        header = self._header()
        return tuple(header.shape[: header.rank])

    @property
    def ndim(self) -> int:
        return self._header().rank

    @property
    def size(self) -> int:
        return self._header().count

    @property
    def dtype(self) -> str:
        return _TYPES[self._header().dtype][0]

    def __len__(self) -> int:
        return self.shape[0] if self.ndim else 1

    def __repr__(self) -> str:
        if not self._is_usable(thread.call):
            return "<tenter.Tensor of a hook that has returned>"
        return f"<tenter.Tensor {self.dtype}{list(self.shape)}>"

    def __str__(self) -> str:
        """Unlike repr, it reads the values."""
        return str(self.numpy()) if self._is_usable(thread.call) else repr(self)

    def __reduce__(self) -> Any:
        raise TypeError("a tenter.Tensor cannot be copied or pickled; take its values with .numpy()")

    # Values. Reading them waits for the device.

    def _layout(self) -> str:
        return _TYPES[self._header().dtype][1]

    def _share(self, writable: bool) -> Array:
        import numpy as np

        address, call, holder = self._address(thread.call), current(), ctypes.c_void_p()
        layout = self._layout()
        values = pointer(call.host.retain_values(call.instance, address, _BY_LAYOUT[layout], ctypes.byref(holder)))
        hold = _Hold(call.owner, pointer(holder.value))
        hold.__array_interface__ = {
            "version": 3,
            "shape": self.shape,
            "typestr": layout,
            "data": (values, not writable),
        }
        return np.asarray(hold)

    def _edit(self) -> int:
        address, call = self._address(thread.call), current()
        return pointer(call.host.edit(call.instance, address, _BY_LAYOUT[self._layout()]))

    def numpy(self) -> Array:
        """Its present values, read-only. bfloat16 comes as float32."""
        return self._share(writable=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = self.numpy()
        return values.astype(values.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        # DLPack can say "read-only" only since its version 1.
        return self._share(writable=(options.get("max_version") or (0,))[0] < 1).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __setitem__(self, key: Any, values: Operand) -> None:
        raise TypeError(
            "a computed tensor cannot be changed; index what the hook was given, as in x[i, j] = 0, or build the "
            "values as a NumPy array"
        )

    # Comparisons are of values, and give arrays.

    def __eq__(self, other: Operand) -> Any:
        return self.numpy() == as_array(other)

    def __ne__(self, other: Operand) -> Any:
        return self.numpy() != as_array(other)

    def __lt__(self, other: Operand) -> Any:
        return self.numpy() < as_array(other)

    def __le__(self, other: Operand) -> Any:
        return self.numpy() <= as_array(other)

    def __gt__(self, other: Operand) -> Any:
        return self.numpy() > as_array(other)

    def __ge__(self, other: Operand) -> Any:
        return self.numpy() >= as_array(other)

    __hash__ = object.__hash__

    # Differentiable mathematics.

    def __getattr__(self, name: str) -> Any:
        from . import ops

        if name.startswith("_") or not hasattr(_abi.tn_ops, name):
            import difflib

            near = difflib.get_close_matches(name, [field[0] for field in _abi.tn_ops._fields_], 1, 0.8)
            hint = f" (did you mean {near[0]}?)" if near else ""
            raise AttributeError(f"a tenter.Tensor has no {name}{hint}; its methods are the functions of tenter.ops")
        return functools.partial(getattr(ops, name), self)

    def _apply(self, op: str, *arguments: Any) -> Tensor:
        address, call = self._address(thread.call), current()
        return result(call, getattr(call.ops, op)(call.instance, address, *arguments))

    def _with(self, op: str, other: Operand, *arguments: Any) -> Tensor:
        return self._apply(op, handle(thread.call, other), *arguments)

    def __add__(self, other: Operand) -> Tensor:
        return self._apply("add_number", other) if isinstance(other, int | float) else self._with("add", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self._apply("scale", other) if isinstance(other, int | float) else self._with("multiply", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self + -other if isinstance(other, int | float) else self._with("subtract", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self * (1 / other) if isinstance(other, int | float) else self._with("divide", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Tensor:
        return (-self).__add__(other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return (self**-1).__mul__(other)

    def __neg__(self) -> Tensor:
        return self * -1

    def __abs__(self) -> Tensor:
        return self._apply("abs")

    def __pow__(self, exponent: float) -> Tensor:
        return self._apply("power", exponent)

    def __matmul__(self, other: Operand) -> Tensor:
        return self._with("matmul", other, 0)

    def _along(self, op: str, dim: int, keepdim: bool) -> Tensor:
        made, shape = self._apply(op, dim), list(self.shape)
        del shape[dim]
        return made if keepdim else made.reshape(shape)

    def sum(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._apply("sum") if dim is None else self._along("sum_along", dim, keepdim)

    def mean(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._apply("sum") / self.size if dim is None else self._along("mean_along", dim, keepdim)

    def _over_last(self, op: str, dim: int) -> Tensor:
        if dim not in (-1, self.ndim - 1):
            raise ValueError(f"dim must be the last axis, not {dim}; permute the tensor first")
        return self._apply(op)

    def softmax(self, dim: int = -1) -> Tensor:
        return self._over_last("softmax", dim)

    def log_softmax(self, dim: int = -1) -> Tensor:
        return self._apply("cast", _abi.TN_F32) - self._over_last("log_sum_exp", dim).reshape(*self.shape[:-1], 1)

    def reshape(self, *shape: Any) -> Tensor:
        """To lengths, or a list of them. One may be -1."""
        lengths = list(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
        if lengths.count(-1) == 1 and (others := -math.prod(lengths)) and self.size % others == 0:
            lengths[lengths.index(-1)] = self.size // others
        return self._apply("reshape", len(lengths), array(ctypes.c_int64, lengths))

    def __getitem__(self, key: Any) -> Tensor:
        """By integers, `...`, and slices with no step."""
        shape, parts = self.shape, list(key) if isinstance(key, tuple) else [key]
        if not all(hasattr(type(part), "__index__") or isinstance(part, slice) or part is ... for part in parts):
            raise TypeError("a tenter.Tensor is indexed by integers, slices and ...; for more, use .numpy()")
        at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
        parts[at : at + 1] = [slice(None)] * (len(shape) - len(parts) + (at < len(parts)))
        if len(parts) != len(shape):
            raise IndexError(f"too many indices for the shape {list(shape)}")
        tensor, left = self, []
        for axis, part in enumerate(parts):
            if isinstance(part, slice):
                chosen = range(shape[axis])[part]
                left.append(len(chosen))
            else:
                first = range(shape[axis])[operator.index(part)]
                chosen = range(first, first + 1)
            if chosen.step != 1:
                raise TypeError("a slice of a tenter.Tensor has no step; for that, use .numpy()")
            if len(chosen) != shape[axis]:
                tensor = tensor._apply("slice", axis, chosen.start, len(chosen))
        return tensor.reshape(left)


def as_array(values: Operand) -> Array:
    import numpy as np

    return np.asarray(values)


def result(call: Call, address: int | None) -> Tensor:
    return Tensor(call, pointer(address))


def handle(call: Call | None, values: Operand) -> int:
    """The host's tensor for an operand. An array is copied into a new one, with float64 as float32."""
    if isinstance(values, Tensor):
        return values._address(call)
    given, call = as_array(values), current()
    if given.dtype.kind not in "biuf":
        raise TypeError(f"expected a tensor or an array of numbers, not {values!r:.80}")
    layout = "<f4" if given.dtype.kind == "f" else given.dtype.str if given.dtype.str in _BY_LAYOUT else "<i8"
    given, dtype = given.astype(layout, order="C", copy=False), _BY_LAYOUT[layout]
    address = pointer(call.host.new_tensor(call.instance, dtype, given.ndim, array(ctypes.c_int64, given.shape)))
    ctypes.memmove(pointer(call.host.edit(call.instance, address, dtype)), given.ctypes.data, given.nbytes)
    return address


def differentiable(call: Call, tensor: object) -> int:
    """For what takes the place of a tensor in the forward pass."""
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"expected a tenter.Tensor, not {type(tensor).__name__}, through which no gradient would pass; compute "
            "with the tensor's operators or tenter.ops"
        )
    return tensor._address(call)
