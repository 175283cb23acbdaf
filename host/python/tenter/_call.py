"""The call of a hook that is under way on this thread.

The host's pointers last only as long as the call that they were given in. So whatever wraps one remembers its Call, and
uses the pointer only while that is the current one.
"""

import ctypes
import threading
import weakref
from collections.abc import Sequence, Sized
from typing import Any

from . import _abi


class Error(RuntimeError):
    """A run has failed."""


class BadInput(Error, ValueError):
    """A run was refused for its settings, its model or its data."""


class ServiceFailed(Error):
    """The host has recorded why, and fails the run even if this is caught."""

    def __init__(self) -> None:
        super().__init__("Tenter refused this call, and ends the run with the reason")


class Instance:
    """A tn_instance, with its tables of services."""

    def __init__(self, address: int) -> None:
        instance = _abi.tn_instance.from_address(address)
        self.address: int = address
        self.run = _abi.tn_run.from_address(instance.run)
        self.host: Any = _abi.tn_host.from_address(instance.host)
        self.ops = self.service("ops/1", _abi.tn_ops)
        # Retained tensors that Python has dropped. An object may die on any thread at any time, so it only says so
        # here, and the next call releases its tensor.
        self.dropped: list[int] = []
        self.kept: weakref.WeakSet[Any] = weakref.WeakSet()  # the holds of the tensors that `keep` gave

    def service(self, name: str, table: Any) -> Any:
        return table.from_address(self.host.service(self.address, name.encode()))

    def release_dropped(self) -> None:
        while self.dropped:
            self.host.release(self.address, self.dropped.pop())

    def fail(self, status: int, message: str) -> int:
        return int(self.host.fail(self.address, status, b"%s", message.encode(errors="replace")))


class Call:
    __slots__ = ("host", "instance", "ops", "owner")

    def __init__(self, owner: Instance) -> None:
        self.owner, self.instance, self.host, self.ops = owner, owner.address, owner.host, owner.ops


class _Thread(threading.local):
    call: Call | None = None


thread = _Thread()


def current() -> Call:
    if thread.call is None:
        raise Error("this works only inside a hook, on the thread that runs it")
    return thread.call


def check(status: int) -> None:
    if status != _abi.TN_OK:
        raise ServiceFailed


def pointer(address: int | None) -> int:
    if not address:
        raise ServiceFailed
    return address


def array(kind: Any, values: Sequence[int]) -> Any:
    """It is padded with what no axis can be, since the host may read one item for each axis of a tensor."""
    padded = [*values, *[-1] * _abi.TN_MAX_RANK]
    return (kind * len(padded))(*padded)


def texts(address: int, count: int) -> list[str]:
    """Those of a C array."""
    found: list[Any] = (ctypes.c_char_p * count).from_address(address)[:] if count else []
    return [text.decode() for text in found]


def length(first: Sized, *others: Sized) -> int:
    if any(len(other) != len(first) for other in others):
        raise ValueError("the lists must be of one length")
    return len(first)


def choose(what: str, name: str, choices: Sequence[str], spelling: str) -> int:
    """The header's constant for one of the choices."""
    if name not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}, not {name!r}")
    return int(getattr(_abi, spelling.format(name.upper())))
