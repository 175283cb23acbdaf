"""Safetensors files with numpy alone. Headers are not padded, so the host also meets misaligned tensors."""

import json
import struct

import numpy as np

TYPES = {"F32": "<f4", "F16": "<f2", "F64": "<f8", "I64": "<i8", "I32": "<i4", "U16": "<u2", "U8": "u1", "BOOL": "?"}
NAMES = {np.dtype(code): name for name, code in TYPES.items()}


def encode(tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": NAMES[values.dtype], "shape": list(values.shape), "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def save(path, tensors):
    path.write_bytes(encode(tensors))


def idx(values):
    """The bytes of an IDX file."""
    return bytes([0, 0, 8, values.ndim]) + struct.pack(f">{values.ndim}I", *values.shape) + values.tobytes()


def load(path):
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], TYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }


def load_shards(folder, name):
    """Of NAME.safetensors, or of the shards that its index lists."""
    index = folder / f"{name}.safetensors.index.json"
    if not index.exists():
        return load(folder / f"{name}.safetensors")
    files = json.loads(index.read_text())["weight_map"]
    shards = {file: load(folder / file) for file in set(files.values())}
    assert sum(map(len, shards.values())) == len(files)
    return {name: shards[file][name] for name, file in files.items()}
