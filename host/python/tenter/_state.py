"""A callback's state in a checkpoint. It is JSON, and never a pickle, so loading a checkpoint cannot run code.

What JSON would change or lacks is an object with one key, which names its type.
"""

from __future__ import annotations

import base64
import ctypes
import io
import json
from collections.abc import Mapping
from typing import Any

from . import _abi
from ._call import Call, check

_NAME, _VERSION = b"state_dict", 1
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def _encode(value: Any) -> Any:
    if hasattr(value, "__array__"):
        import numpy as np

        np.save(stream := io.BytesIO(), np.asarray(value), allow_pickle=False)
        return {"scalar" if isinstance(value, np.generic) else "array": base64.b64encode(stream.getvalue()).decode()}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, Mapping):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {name: [_encode(item) for item in value]}
    raise TypeError(
        f"a state_dict cannot hold a {type(value).__name__}, only numbers, texts, bytes and arrays, in lists, tuples, "
        "sets and dicts"
    )


def _decode(tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    if tag in ("array", "scalar"):
        import numpy as np

        values = np.load(io.BytesIO(base64.b64decode(content)), allow_pickle=False)
        return values[()] if tag == "scalar" else values
    return (_COLLECTIONS | {"dict": dict, "bytes": base64.b64decode})[tag](content)


def dumps(state: Any) -> bytes:
    return json.dumps(_encode(state)).encode()


def loads(data: bytes) -> Any:
    return json.loads(data, object_hook=_decode)


def save(call: Call, checkpoint: int, callback: Any) -> None:
    data = dumps(callback.state_dict())
    scope = _abi.TN_OWN_TO_EACH_RANK if callback.state_per_rank else _abi.TN_SAME_ON_ALL_RANKS
    check(_abi.tn_checkpoint.from_address(checkpoint).keep(call.instance, _NAME, _VERSION, scope, data, len(data)))


def load(call: Call, checkpoint: int, callback: Any) -> None:
    """A callback that the checkpoint does not know is left as it is."""
    version, size = ctypes.c_int64(), ctypes.c_int64()
    find = _abi.tn_checkpoint.from_address(checkpoint).find
    if data := find(call.instance, _NAME, ctypes.byref(version), ctypes.byref(size)):
        if version.value != _VERSION:
            raise ValueError(f"the checkpoint has its state in version {version.value}, which needs a newer Tenter")
        callback.load_state_dict(loads(ctypes.string_at(data, size.value)))
