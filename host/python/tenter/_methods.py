"""Turns a callback's method into a function of its slot's C arguments.

All that can be decided from the method's signature is decided here, once, so that a call costs little.
"""

from __future__ import annotations

import ctypes
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _abi
from ._batch import Batch
from ._call import Call, texts
from ._callback import SLOTS, TABLES, Callback, SchedulerHook
from ._context import Context
from ._given import Activation, Given, Stored
from ._loss import Loss
from ._tensor import Tensor
from ._views import DataLoader, Model, Optimizer

Raw = tuple[Any, ...]  # what a slot is given after `self`
Getter = Callable[[Call, Raw], Any]

# The order of pipegoose's arguments, for a method that takes them by position.
_AT_TRAIN_START = ["trainer", "model", "optim", "train_dataloader", "eval_dataloader"]


def _figures(_: Call, address: int) -> dict[str, Any]:
    """As in metrics.jsonl, to the digit."""
    given = _abi.tn_figures.from_address(address)
    values = (ctypes.c_double * given.count).from_address(given.values)[:]
    figures: dict[str, Any] = {"split": given.split.decode()}
    if given.dataset:
        figures["dataset"] = given.dataset.decode()
    for name, value in zip(texts(given.names, given.count), values, strict=True):
        kind = int if name in ("step", "samples") else bool if name == "skipped" else None
        figures[name] = kind(value) if kind else float(f"{value:.12g}")
    return figures


def _label(call: Call, batch: int) -> Tensor | None:
    field = call.host.field(call.instance, batch, b"labels") or call.host.field(call.instance, batch, b"targets")
    return Stored(call, field) if field else None


def _checkpoint_folder(_: Call, address: int) -> Path:
    return Path(os.fsdecode(_abi.tn_checkpoint.from_address(address).folder))


def _argument(c_type: str, name: str) -> tuple[str, Callable[[Call, Any], Any]]:
    """The name of a slot's parameter in Python, and what makes its value."""
    match c_type, name:
        case "tn_batch*", "labels":
            return "label", _label
        case "tn_batch*", _:
            return name, Batch
        case "tn_tensor*", _:
            return name, lambda call, address: address and Given(call, address)
        case "tn_tensor**", _:
            return name, Activation
        case "tn_loss*", _:
            return name, Loss
        case "tn_figures*", _:
            return "figures", _figures
        case "tn_checkpoint*", _:
            return "folder", _checkpoint_folder
        case "char*", "folder":
            return name, lambda _, text: Path(os.fsdecode(text))
        case "char*", _:
            return name, lambda _, text: text.decode()
    raise NotImplementedError(f"a slot has a parameter of the type {c_type}")


def _getter(make: Callable[[Call, Any], Any], place: int) -> Getter:
    return lambda call, raw: make(call, raw[place])


def _loader(samples: int, run: _abi.tn_run) -> DataLoader | None:
    return DataLoader(samples, run.batch_size) if samples else None


def _offer(slot: str, context: Context) -> tuple[dict[str, Getter], list[str]]:
    """All that a method may ask for by name, and what it gets by position."""
    own = {}
    for place, parameter in enumerate(SLOTS[slot]):
        name, make = _argument(*parameter)
        own[name] = _getter(make, place)
    offer: dict[str, Getter] = {
        "trainer": lambda *_: context,
        "scheduler": lambda *_: context,
        "model": lambda *_: Model(),
        "optim": lambda *_: Optimizer.of(context),
        "train_dataloader": lambda call, _: _loader(call.owner.run.train_samples, call.owner.run),
        "eval_dataloader": lambda call, _: _loader(call.owner.run.eval_samples, call.owner.run),
    }
    if "figures" in own:
        offer["logs"] = own["figures"]  # as transformers has it, with a default
    if slot not in TABLES["step/1"][1]:
        return own | offer, _AT_TRAIN_START if slot == "on_train_start" else list(own) or ["trainer"]
    in_pass: dict[str, Getter] = {"batch": lambda *_: context.batch} if own else {}
    return own | in_pass | offer, ["scheduler", *own]


class Method:
    """`takes` has the names of the arguments that it is given."""

    def __init__(self, callback: Callback, slot: str, context: Context) -> None:
        self.function = getattr(callback, slot)
        offer, order = _offer(slot, context)
        parameters = inspect.signature(self.function).parameters.values()
        kinds = {it.kind for it in parameters}
        named = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
        # A name that is not on offer, as `metrics` for `figures`, stands for the next argument that is left.
        asked = {it.name for it in named}
        asked |= {"trainer", "scheduler"} if asked & {"trainer", "scheduler"} else set()
        rest = [name for name in order if name not in asked]
        unknown = [it.name for it in named if it.name not in offer and it.default is it.empty]
        if {"args", "state", "control"} & set(unknown):
            raise TypeError(
                f"{type(callback).__name__}.{slot} has the parameters of a transformers callback; ask for `trainer`, "
                "and use trainer.args, trainer.state and trainer.request()"
            )
        takes_rest = inspect.Parameter.VAR_POSITIONAL in kinds
        if unknown and (len(unknown) > len(rest) or (len(unknown) < len(rest) and not takes_rest)):
            raise TypeError(
                f"{type(callback).__name__}.{slot} has the parameter {unknown[0]}; it can ask for {', '.join(offer)}"
            )
        positional: list[str] = []
        keywords: list[str] = []
        by_position = True
        for it in named:
            by_position = by_position and it.kind != it.KEYWORD_ONLY and (it.name in offer or it.name in unknown)
            if by_position:
                positional.append(it.name if it.name in offer else rest.pop(0))
            elif it.name in offer:
                keywords.append(it.name)
            elif it.name in unknown:
                raise TypeError(f"{type(callback).__name__}.{slot} cannot be given {it.name}, only {', '.join(offer)}")
        if takes_rest and by_position:
            positional += rest
        elif inspect.Parameter.VAR_KEYWORD in kinds:
            keywords += rest
        self.takes = {*positional, *keywords}
        self.positional = [offer[name] for name in positional]
        self.keywords = {name: offer[name] for name in keywords}
        self.replaces = next(
            ((kind, at) for at, (kind, name) in enumerate(SLOTS[slot]) if kind in _REPLACE and name != "labels"), None
        )

    def run(self, call: Call, raw: Raw) -> None:
        arguments = [get(call, raw) for get in self.positional]
        keywords = self.keywords and {name: get(call, raw) for name, get in self.keywords.items()}
        returned = self.function(*arguments, **keywords)
        if returned is None:
            return
        if inspect.iscoroutine(returned) or inspect.isgenerator(returned):
            returned.close()
            raise TypeError(f"{self.function.__qualname__} must be a plain function, with no `async` or `yield`")
        if self.replaces:
            c_type, place = self.replaces
            _REPLACE[c_type](call, raw[place], returned)
        elif isinstance(returned, Tensor):
            raise TypeError(f"{self.function.__qualname__} returned a tensor, but this hook cannot replace one")


def _replace_batch(call: Call, address: int, returned: Any) -> None:
    batch = Batch(call, address)
    if not hasattr(returned, "keys"):
        raise TypeError(f"a batch is a dict of arrays, not {type(returned).__name__}")
    fields = dict(returned)
    for name in batch.keys() - fields.keys():
        del batch[name]
    batch.update(fields)


# By the type of a slot's first such parameter: how what its method returns takes that one's place.
_REPLACE: dict[str, Callable[[Call, int, Any], None]] = {
    "tn_tensor**": lambda call, place, returned: Activation(call, place)._replace(returned),
    "tn_loss*": lambda call, address, returned: Loss(call, address)._replace(returned),
    "tn_batch*": _replace_batch,
}


def overridden(callback: Callback) -> list[str]:
    """The slots that it fills. A method that looks like a hook and would never be called is refused."""
    for name in dir(type(callback)):
        if name.startswith(("on_", "before_", "after_")) and name not in SLOTS and callable(getattr(callback, name)):
            raise TypeError(f"{type(callback).__name__}.{name} is no hook; the hooks are {', '.join(SLOTS)}")
    functions = {slot: getattr(getattr(callback, slot), "__func__", None) for slot in SLOTS}
    return [slot for slot in SLOTS if functions[slot] not in (getattr(Callback, slot), getattr(SchedulerHook, slot))]
