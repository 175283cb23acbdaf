"""Signals during a run.

Python runs a signal's handler only between its own instructions, and there are none while the core works. So this is
also a hook, which does next to nothing, often enough for handlers to run. An exception that one raises, such as
KeyboardInterrupt, is held back while the run finishes its step and saves.
"""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ._call import thread
from ._callback import Callback
from ._core import Core

# Those on which the host program saves too.
ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


def exception_for(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


class Signals(Callback):
    name = "signals"

    def __init__(self, core: Core) -> None:
        self._core = core
        self._process = os.getpid()
        self._handlers: dict[int, Any] = {}
        self._held: BaseException | None = None
        self._time = 0.0
        self._saving = False  # whether the core will stop by itself
        self._training = False

    def _poll(self) -> None:
        if self._held and not self._saving:
            raise self._held

    on_train_check = before_forward = on_batch_end = _poll

    def _handle(self, number: int, frame: FrameType | None) -> None:
        handler = self._handlers[number]
        if os.getpid() != self._process:  # a hook has forked, as multiprocessing does
            signal.signal(number, handler)
            signal.raise_signal(number)
            return
        try:
            if not callable(handler):
                raise exception_for(number)
            handler(number, frame)
        except BaseException as error:
            if self._held is None:
                self._held, self._time = error, time.monotonic()
                self._saving = self._training and self._core.interrupt(number)
                if self._saving:
                    os.write(2, b"\nfinishing the step and saving; Ctrl-C stops at once\n")
            elif number == signal.SIGINT and time.monotonic() > self._time + 0.5:  # sooner, it is a launcher's echo
                self._saving = False
            if thread.call and not self._saving:
                raise

    @contextlib.contextmanager
    def deferred(self, training: bool) -> Iterator[None]:
        """Only the main thread gets signals."""
        self._training = training
        if threading.current_thread() is threading.main_thread():
            for number in map(int, signal.valid_signals()):
                handler = signal.getsignal(number)
                if callable(handler) or (number in ENDING and handler == signal.SIG_DFL):
                    self._handlers[number] = handler
                    signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number, handler in self._handlers.items():
                if signal.getsignal(number) == self._handle:  # or a hook has put its own there
                    signal.signal(number, handler)
            held, self._held = self._held, None
        if held:
            raise held
