"""A batch of the host's."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, MutableMapping

from ._call import Call, Error, check, thread
from ._given import Stored
from ._tensor import Operand, Tensor, handle


class Batch(MutableMapping[str, Tensor]):
    """Tensors by name, each with one row for each sample. Labels are already shifted. It also takes arrays."""

    __slots__ = ("_call", "_pointer")

    def __init__(self, call: Call, address: int) -> None:
        self._call, self._pointer = call, address

    def _address(self, call: Call | None) -> int:
        if call is not self._call:
            raise Error("this batch is used outside the hook that it belongs to; there, take its fields with .numpy()")
        return self._pointer

    def __getitem__(self, name: str) -> Tensor:
        field = self._call.host.field(self._call.instance, self._address(thread.call), name.encode())
        if not field:
            raise KeyError(f"the batch has no {name}, only {', '.join(self)}")
        return Stored(self._call, field)

    def __setitem__(self, name: str, values: Operand) -> None:
        call = self._call
        check(call.host.set_field(call.instance, self._address(thread.call), name.encode(), handle(call, values)))

    def __delitem__(self, name: str) -> None:
        self[name]  # for its KeyError
        check(self._call.host.set_field(self._call.instance, self._pointer, name.encode(), None))

    def __iter__(self) -> Iterator[str]:
        call, address = self._call, self._address(thread.call)
        names = (call.host.field_name(call.instance, address, index) for index in itertools.count())
        return iter([name.decode() for name in itertools.takewhile(bool, names)])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self)) if thread.call is self._call else "<tenter.Batch of a hook that has returned>"
