"""libtenter, and one of its trainers. ctypes releases the GIL for as long as any of its functions runs."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from . import _abi
from ._bridge import Hook, hooks_of
from ._call import BadInput, Error, ServiceFailed
from ._callback import Callback
from ._context import Context


def installed(way: str, in_build: str) -> Path:
    """A part of Tenter, by its way from this package."""
    here = Path(__file__).parent
    return here / (in_build if (here / "../../../build.ninja").exists() else way)


@functools.cache
def library() -> SimpleNamespace:
    """It is opened only when a run needs it."""
    opened = ctypes.CDLL(str(installed(_abi.TO_LIBRARY, "../../libtenter.so")))
    return SimpleNamespace(**{name: prototype((name, opened)) for name, prototype in _abi.FUNCTIONS.items()})


def plain(value: Any) -> Any:
    """For json.dumps: what it cannot write, as something that it can."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "keys"):
        return dict(value)
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def _as_yaml(value: Any) -> str:
    """JSON is YAML, but for how it escapes what lies beyond U+FFFF, and for what it leaves unescaped."""
    text = json.dumps(value, default=plain, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _in_python_words(message: str) -> str:
    """The core names the program's flags and its own functions."""
    message = re.sub(r"\bpass --(resume|overwrite)\b", r"call train(\1=True)", message)
    message = re.sub(r"(?<!\S)--(resume|overwrite)\b", r"\1=True", message)
    return re.sub(r"(?<!\S)(--set|tn_trainer_attach:) ", "", message)


class Core:
    """A tn_trainer. Its failures become exceptions, and a hook's exception is raised again as it was."""

    def __init__(self) -> None:
        self.library = library()
        self.address: int | None = self.library.tn_trainer_new()
        self.hooks: list[Hook] = []
        self.raised: list[BaseException] = []
        if not self.address:
            raise MemoryError

    def read(self, run_file: str | os.PathLike[str]) -> None:
        self.check(self.library.tn_trainer_read(self.address, os.fsencode(run_file)))

    def set(self, key: str, value: Any) -> None:
        try:
            assignment = f"{key}={_as_yaml(value)}"
        except TypeError as error:
            raise TypeError(f"{key} takes what a run file could say, and {error}") from None
        self.check(self.library.tn_trainer_set(self.address, os.fsencode(assignment)))

    def attach(self, callbacks: Iterable[Callback], context: Context) -> None:
        self.hooks = hooks_of(callbacks, context, self.raised.append)
        for hook in self.hooks:
            self.check(
                self.library.tn_trainer_attach_on_ranks(self.address, ctypes.byref(hook.descriptor), None, hook.ranks)
            )

    def output_dir(self) -> Path:
        folder = self.library.tn_trainer_output_dir(self.address)
        self.check(_abi.TN_OK if folder else _abi.TN_BAD_INPUT)
        return Path(os.fsdecode(folder))

    def export_dir(self) -> Path:
        return Path(os.fsdecode(self.library.tn_trainer_export_dir(self.address)))

    def interrupt(self, number: int) -> bool:
        """Whether training has begun, and so will save and return."""
        return bool(self.address and self.library.tn_trainer_interrupt(self.address, number))

    def train(self, flags: int) -> int:
        """Gives the number of the signal that interrupted it, or 0."""
        status = int(self.library.tn_trainer_train(self.address, flags))
        if status > _abi.TN_INTERRUPTED:
            return status - _abi.TN_INTERRUPTED
        self.check(status)
        return 0

    def evaluate(self) -> list[dict[str, Any]]:
        lines = ctypes.c_char_p()
        self.check(self.library.tn_trainer_evaluate(self.address, ctypes.byref(lines)))
        return [json.loads(line) for line in (lines.value or b"").splitlines()]

    def check(self, status: int) -> None:
        if status == _abi.TN_OK:
            return
        message = _in_python_words(os.fsdecode(self.library.tn_trainer_error(self.address)))
        error = self.raised.pop(0) if self.raised else None
        if error is None or isinstance(error, ServiceFailed):
            kind = BadInput if status == _abi.TN_BAD_INPUT else Error
            raise kind(message).with_traceback(error.__traceback__ if error else None)
        if hasattr(error, "add_note") and isinstance(error, Exception):
            error.add_note(f"Tenter: {message}")
        raise error

    def close(self) -> None:
        """The ranks of a job wait for each other here, unless this one has failed."""
        address, self.address = self.address, None
        self.library.tn_trainer_free(address)
        self.hooks = []
        if self.raised:  # in a teardown
            raise self.raised.pop(0)
