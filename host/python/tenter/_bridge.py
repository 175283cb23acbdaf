"""Describes a callback to the host as a plugin, with just the slots that it fills.

A Trainer attaches such descriptors and the `python` plugin adds them, so both run a callback in the same way, through
the public ABI alone. No exception crosses into C: a hook that raises fails its slot, and the exception is handed on.
"""

from __future__ import annotations

import ctypes
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from . import _abi, _state
from ._call import Call, Instance, ServiceFailed, choose, thread
from ._callback import TABLES, Callback
from ._context import Context
from ._functions import Reward
from ._methods import Method, Raw, overridden

Action = Callable[[Call, Raw], None]
OnError = Callable[[BaseException], None]

_NEEDS = [f"{verb}_{what}" for what in ("logits", "gradients", "parameters") for verb in ("reads", "writes")]


def _then(first: Action | None, second: Action | None) -> Action:
    def both(call: Call, raw: Raw) -> None:
        for action in (first, second):
            if action:
                action(call, raw)

    return both


def _keep_state(callback: Any, actions: dict[str, Action]) -> None:
    if hasattr(callback, "state_dict") != hasattr(callback, "load_state_dict"):
        raise TypeError(f"{type(callback).__name__} needs both state_dict and load_state_dict, or neither")
    if not hasattr(callback, "state_dict"):
        return

    def try_out(call: Call, raw: Raw) -> None:
        """So that a state that cannot be saved shows now, and not at the first checkpoint."""
        if call.owner.run.step <= 1:
            _state.dumps(callback.state_dict())

    save, load, end = "on_checkpoint_save", "on_checkpoint_load", "on_batch_end"
    actions[save] = _then(actions.get(save), lambda call, raw: _state.save(call, raw[0], callback))
    actions[load] = _then(lambda call, raw: _state.load(call, raw[0], callback), actions.get(load))
    actions[end] = _then(actions.get(end), try_out)


def _needs(callback: Callback, takes: set[str], limited: bool) -> int:
    """Writing to the model is never a default."""
    needs = callback.needs
    if needs is None:
        needs = ["reads_gradients", "reads_parameters"] if "model" in takes else []
        if takes & {"outputs", "loss", "tensor"}:  # one that is limited to some ranks may not change the run
            needs.append("reads_logits" if limited or callback.ranks is not None else "writes_logits")
    return sum({choose("a need", need, _NEEDS, "TN_{}") for need in needs})


class Hook:
    """It must outlive the host's instance."""

    def __init__(self, callback: Callback, name: str, context: Context, on_error: OnError, limited: bool) -> None:
        self.callback, self.on_error = callback, on_error
        self.instance: Instance | None = None
        ranks = callback.ranks
        self.ranks = None if ranks is None else json.dumps(ranks, default=list).encode()
        methods = {slot: Method(callback, slot, context) for slot in overridden(callback)}
        actions: dict[str, Action] = {slot: method.run for slot, method in methods.items()}
        _keep_state(callback, actions)
        tables = dict(TABLES)
        if isinstance(callback, Reward):
            tables = {"reward/1": _abi.TABLES["reward/1"]}
            actions = {"reward": lambda call, raw: callback.score(call, context, *raw)}
        # A descriptor needs a table even if it has no slots.
        used = [table for table, (_, slots) in tables.items() if actions.keys() & slots.keys()] or ["callback/1"]
        self.tables = [self._table(table, actions) for table in used]
        self.addresses = (ctypes.c_void_p * len(used))(*map(ctypes.addressof, self.tables))
        functions = dict(field[:2] for field in _abi.tn_plugin._fields_)
        self.descriptor = _abi.tn_plugin(
            abi=(_abi.TN_ABI_MAGIC, _abi.TN_ABI_MAJOR, _abi.TN_ABI_MINOR, ctypes.sizeof(_abi.tn_plugin)),
            name=name.encode(),
            flags=_abi.TN_COUPLES_ROWS * bool(callback.couples_rows)
            | _abi.TN_GATHERS_ROWS * bool(callback.gathers_rows),
            needs=_needs(callback, {name for method in methods.values() for name in method.takes}, limited),
            tables=(ctypes.addressof(self.addresses), len(used), ctypes.sizeof(ctypes.c_void_p)),
            create=functions["create"](self._create),
            destroy=functions["destroy"](self._destroy),
        )

    def _table(self, table_id: str, actions: dict[str, Action]) -> Any:
        struct, _ = _abi.TABLES[table_id]
        table = struct(table=(ctypes.sizeof(struct), table_id.encode()))
        for member, kind in struct._fields_:
            if member in actions:
                setattr(table, member, kind(self._slot(actions[member])))
        if hasattr(table, "in_evaluation"):
            table.in_evaluation = bool(self.callback.in_evaluation)
        return table

    def _slot(self, action: Action) -> Callable[..., int]:
        def slot(_: int, *raw: Any) -> int:
            instance, outer = self.instance, thread.call
            assert instance
            try:
                try:
                    thread.call = call = Call(instance)
                    action(call, raw)
                finally:
                    thread.call = outer
                if instance.dropped:
                    instance.release_dropped()
                return 0
            except BaseException as error:
                thread.call = outer
                self.on_error(error)
                return instance.fail(_abi.TN_FAILED, describe(error))

        return slot

    def _create(self, address: int) -> int:
        self.instance = Instance(address)
        return _abi.TN_OK

    def _destroy(self, _: int) -> None:
        """A kept tensor is of no use from here on. An array's memory is never released, and so stays valid."""
        assert self.instance
        try:
            self.callback.teardown()
        except BaseException as error:
            self.on_error(error)
        kept = list(self.instance.kept)  # alive until they are released, or they would be dropped too
        self.instance.dropped += [hold.address for hold in kept]
        self.instance.release_dropped()


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, ServiceFailed) else f"{type(error).__name__}: {error}".removesuffix(": ")


def hooks_of(callbacks: Iterable[Callback], context: Context, on_error: OnError, limited: bool = False) -> list[Hook]:
    """Each gets a name that the host accepts, and that no earlier one has. `limited`: all are, to some ranks."""
    hooks: dict[str, Hook] = {}
    for callback in callbacks:
        name = first = re.sub(r"[^A-Za-z0-9_-]", "", str(callback.name or type(callback).__name__))[:48] or "callback"
        for number in range(2, len(hooks) + 2):
            name = f"{first}-{number}" if name in hooks else name
        hooks[name] = Hook(callback, name, context, on_error, limited)
    return list(hooks.values())
