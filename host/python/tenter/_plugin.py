"""The Python half of plugins/python: it runs the user's file, and adds a hook for each callback in that."""

from __future__ import annotations

import atexit
import ctypes
import gc
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _abi
from ._bridge import Hook, describe, hooks_of
from ._call import BadInput, Instance, ServiceFailed, check, texts
from ._callback import Callback
from ._context import Context
from ._functions import all_callbacks
from ._signals import ENDING


class _Options(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("classes", _abi.tn_list), ("arguments", _abi.tn_list))


_alive: dict[int, tuple[ModuleType, list[Hook]]] = {}  # by the plugin's instance


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _run(file: Path) -> ModuleType:
    """As a module, so that it can also be a script with a `__main__` part. It can import its neighbours."""
    name = file.stem if file.stem not in {*sys.modules, *sys.stdlib_module_names} else f"{file.stem}_{len(sys.modules)}"
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(file)
    sys.path.append(str(file.parent))
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module


def _callbacks(module: ModuleType, names: list[str], arguments: dict[str, Any]) -> list[Callback]:
    """The classes that are named; or else the file's own list, or its classes that no other derives from."""
    found = vars(module)
    classes = {name: it for name, it in found.items() if isinstance(it, type) and issubclass(it, Callback)}
    if missing := [name for name in names if name not in classes]:
        raise BadInput(f"{module.__file__} has no subclass of Callback called {missing[0]}")
    if names:
        return [classes[name](**arguments) for name in names]
    own = list(dict.fromkeys(it for it in classes.values() if it.__module__ == module.__name__))
    chosen = [] if "callbacks" in found else [it for it in own if not any(it in other.__mro__[1:] for other in own)]
    if arguments and not chosen:
        raise BadInput(f"`arguments` is for classes, and none of {module.__file__} is to be made")
    callbacks = [*found.get("callbacks", ()), *(it(**arguments) for it in chosen)]
    callbacks = all_callbacks(callbacks, found.get("data_process_func"), found.get("reward_funcs", ()))
    if not callbacks:
        raise BadInput(
            f"{module.__file__} has no subclass of Callback, `callbacks`, `data_process_func` or `reward_funcs`"
        )
    return callbacks


def _print(error: BaseException) -> None:
    """The host says the rest."""
    if not isinstance(error, BadInput):
        sys.stdout.flush()
        traceback.print_exception(error)


def _restore_signals() -> None:
    """The host's handlers would keep a process that a hook has forked, as multiprocessing does, from being ended."""
    for number in ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


os.register_at_fork(after_in_child=_restore_signals)


def create(address: int) -> None:
    instance = Instance(address)
    options = _Options.from_address(_abi.tn_instance.from_address(address).state)
    try:
        for stream in (sys.stdout, sys.stderr):  # nothing would flush them if the process is ended
            getattr(stream, "reconfigure", dict)(line_buffering=True)
        given = options.arguments
        arguments = dict(zip(texts(given.keys, given.count), map(_value, texts(given.texts, given.count)), strict=True))
        module = _run(Path(os.fsdecode(options.file)))
        callbacks = _callbacks(module, texts(options.classes.texts, options.classes.count), arguments)
        services = instance.service("hooks/1", _abi.tn_hook_services)
        _alive[address] = module, hooks_of(callbacks, Context(), _print, services.has_ranks(address))
        for hook in _alive[address][1]:
            check(services.add(address, ctypes.byref(hook.descriptor), None, hook.ranks))
    except ServiceFailed:
        pass  # the host has the reason
    except BaseException as error:
        _print(error)
        instance.fail(_abi.TN_BAD_INPUT, str(error) if isinstance(error, BadInput) else describe(error))


def destroy(address: int) -> None:
    """An interpreter that the plugin started is never finalized, so this stands in for that."""
    module, hooks = _alive.pop(address, (None, []))
    if sys.orig_argv:  # it is a Python program, and will end as one
        return
    if not _alive:
        atexit._run_exitfuncs()
    # Open files must go by their counts, since the collector may close one before its buffer is written.
    for holder in [*hooks, module] if module else []:
        vars(holder).clear()
    gc.collect()
    sys.stdout.flush()
