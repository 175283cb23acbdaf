"""Plain functions as callbacks: Colossal-AI's data_process_func, and TRL's rewards."""

from __future__ import annotations

import ctypes
import inspect
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _abi
from ._batch import Batch
from ._call import Call, ServiceFailed, texts
from ._callback import Callback
from ._context import Context
from ._tensor import Tensor

DataProcessFunction = Callable[..., Mapping[str, Any]]
RewardFunction = Callable[..., Any]


class _Function(Callback):
    """The function's attributes count as a callback's would."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {function!r:.80}")
        inner = getattr(function, "func", function)  # of a functools.partial
        self.function = function
        self.name = getattr(inner, "__name__", type(inner).__name__)
        for attribute in ("in_evaluation", "couples_rows"):
            setattr(self, attribute, getattr(function, attribute, False))


class DataProcess(_Function):
    def __init__(self, function: DataProcessFunction) -> None:
        super().__init__(function)
        self.takes_trainer = "trainer" in inspect.signature(function).parameters

    def process(self, batch: Batch, trainer: Context) -> dict[str, Any]:
        tensors, arrays = dict(batch), {}
        for name, tensor in tensors.items():
            tensor._edit()  # from here on its memory is the batch's alone, so a write to the array changes just that
            arrays[name] = tensor._share(writable=True)
        layouts = {name: (array.shape, array.dtype) for name, array in arrays.items()}
        returned = self.function(dict(arrays), **({"trainer": trainer} if self.takes_trainer else {}))
        if not isinstance(returned, Mapping):
            raise TypeError(f"{self.name} must return a dict of arrays, not {type(returned).__name__}")

        def field(name: str, values: Any) -> Tensor | Any:
            same = name in arrays and values is arrays[name] and (values.shape, values.dtype) == layouts[name]
            return tensors[name] if same else values

        return {name: field(name, values) for name, values in returned.items()}


def _await(coroutine: Any) -> Any:
    """On another thread, since in a notebook this one already has an event loop."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


class Reward(_Function):
    def score(self, call: Call, context: Context, rollouts_address: int, rewards_address: int) -> None:
        rollouts = _abi.tn_rollouts.from_address(rollouts_address)
        count, data = rollouts.count, call.owner.service("data/1", _abi.tn_data_services)
        if not count:
            return
        records = [json.loads(text) for text in texts(rollouts.records, count)]
        decode = ctypes.cast(data.decode, _DECODE)
        ids, completions = [], []
        for record, address in zip(records, (ctypes.c_size_t * count).from_address(rollouts.completions), strict=True):
            completion, size = _abi.tn_completion.from_address(address), ctypes.c_int64()
            flags = _abi.TN_SKIP_SPECIAL_TOKENS
            if not (memory := decode(call.instance, completion.ids, completion.count, flags, ctypes.byref(size))):
                raise ServiceFailed
            text = ctypes.string_at(memory, size.value).decode()
            ids.append((ctypes.c_int32 * completion.count).from_address(completion.ids)[:])
            completions.append(text if isinstance(record["prompt"], str) else [{"role": "assistant", "content": text}])
        keys = dict.fromkeys(key for record in records for key in record if key not in ("prompt", "completion"))
        arguments: dict[str, Any] = {key: [record.get(key) for record in records] for key in keys}
        arguments |= {"prompts": [record["prompt"] for record in records], "completions": completions}
        arguments |= {"completion_ids": ids, "trainer_state": context.state, "log_metric": context.add_metric}
        parameters = inspect.signature(self.function).parameters
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            arguments = {name: value for name, value in arguments.items() if name in parameters}
        returned = self.function(**arguments)
        given = _await(returned) if inspect.iscoroutine(returned) else returned
        rewards: list[Any] = [math.nan if reward is None else float(reward) for reward in given]
        if len(rewards) != count:
            raise ValueError(f"{self.name} gave {len(rewards)} rewards for {count} completions")
        (ctypes.c_double * count).from_address(rewards_address)[:] = rewards


# As data/1's decode, but it gives an address, since the text may hold a zero.
_DECODE: Any = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_uint32, ctypes.c_void_p
)


def all_callbacks(
    callbacks: Iterable[Callback],
    data_process_func: DataProcessFunction | None,
    reward_funcs: RewardFunction | Iterable[RewardFunction],
) -> list[Callback]:
    """A callback's class stands for an instance of it, as in transformers."""
    found: list[Callback] = [] if data_process_func is None else [DataProcess(data_process_func)]
    found += map(Reward, [reward_funcs] if callable(reward_funcs) else reward_funcs)
    for given in callbacks:
        callback = given() if isinstance(given, type) else given
        if not isinstance(callback, Callback):
            raise TypeError(f"a callback must derive from tenter.Callback, and {type(callback).__name__} does not")
        found.append(callback)
    return found
