"""Python's models, tokenizers and records as the files that the core reads.

They are written to output_dir/inputs, so that the run's run.yaml can repeat or resume it. Each is named by its content:
all ranks arrive at one path with no word between them, and nothing that an earlier run needs is ever written over.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ._call import BadInput
from ._core import plain

Settings = Iterator[tuple[str, Any]]  # by their dotted keys

_STORED = r"(model|tokenizer|(train|eval)_dataset)-[0-9a-f]{16}(\.jsonl|\.safetensors)?"
_HUB_FILES = ["*.json", "model*.safetensors", "adapter_model.safetensors", "*.jinja", "vocab.txt", "merges.txt"]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _download(name: Any, patterns: list[str]) -> str | None:
    """The folder of a model of the hub, if `name` can only be that and huggingface_hub is installed."""
    if not isinstance(name, str) or os.path.lexists(name) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        return None
    try:
        import huggingface_hub
    except ImportError:
        return None  # the core looks into the cache, or says what to do
    try:
        return str(huggingface_hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))
    except Exception as error:
        with contextlib.suppress(ValueError):  # for a name that the hub cannot have
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, "config.json"), str):
                return os.path.dirname(cached)
        raise BadInput(f"{name} is not a folder, and cannot be had from the Hugging Face Hub: {error}") from error


def _write_records(key: str, records: Any, path: Path) -> None:
    with path.open("w", encoding="ascii") as file:
        for index, record in enumerate(records):
            try:
                if not isinstance(record, Mapping):
                    raise TypeError(f"it is a {type(record).__name__}, and not a dict such as {{'text': ...}}")
                file.write(json.dumps(record, default=plain) + "\n")
            except TypeError as error:
                raise BadInput(f"{key}[{index}]: {error}") from None


def _write_arrays(key: str, records: Any, path: Path) -> None:
    """As safetensors, with a row for each record."""
    import numpy as np

    rows, fields, header, end = list(records), [], {}, 0
    for name in rows[0]:
        try:
            values = np.stack([np.asarray(row[name]) for row in rows])
            if values.dtype.kind not in "biuf" or (name == "pixel_values" and values.dtype.kind != "f"):
                raise ValueError(f"it is {values.dtype}")
        except (KeyError, ValueError) as error:
            wanted = "floats" if name == "pixel_values" else "numbers"
            raise BadInput(f"{key}: every record's {name} must be {wanted} of one shape: {error}") from None
        dtype, layout = ("F32", "<f4") if values.dtype.kind == "f" else ("I64", "<i8")
        fields.append(values.astype(layout, copy=False))
        start, end = end, end + fields[-1].nbytes
        header["labels" if name == "label" else name] = {
            "dtype": dtype,
            "shape": values.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for values in fields:
            values.tofile(file)


def _digest(path: Path) -> str:
    import hashlib

    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        digest.update(os.fsencode(file.relative_to(path)))
        if file.is_file():
            with file.open("rb") as stream:
                while block := stream.read(1 << 20):
                    digest.update(block)
    return digest.hexdigest()[:16]


class Inputs:
    def __init__(self, output_dir: Path) -> None:
        self.folder = output_dir / "inputs"

    def _store(self, key: str, suffix: str, write: Callable[[Path], object]) -> Path:
        import tempfile

        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".") as scratch:
            write(made := Path(scratch, "made"))
            path = self.folder / f"{key.partition('.')[0]}-{_digest(made)}{suffix}"
            try:
                (os.rename if made.is_dir() else _link_or_move)(made, path)
            except OSError:
                if not path.exists():  # or it is there from another rank or run
                    raise
        return path

    def remove_unused(self) -> None:
        """Those of a run that this one has replaced."""
        import shutil

        settings = self.folder.with_name("run.yaml").read_bytes()
        for path in self.folder.glob("*"):
            if re.fullmatch(_STORED, path.name) and path.name.encode() not in settings:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def model(self, model: Any) -> Settings:
        if isinstance(model, Mapping):
            for key, value in model.items():
                yield from self.model(value) if key == "path" else [(f"model.{key}", value)]
        elif is_path(model):
            _download(model, _HUB_FILES)  # the core finds it in the cache, and an adapter records its name
            yield "model.path", model
        elif hasattr(model, "save_pretrained"):
            yield "model.path", self._store("model", "", model.save_pretrained)
        else:
            raise TypeError(f"a model is a folder, a hub name, a transformers model or a dict, not {model!r:.80}")

    def tokenizer(self, tokenizer: Any) -> Settings:
        if is_path(tokenizer):
            patterns = [pattern for pattern in _HUB_FILES if not pattern.endswith("safetensors")]
            yield "tokenizer", (tokenizer not in ("bytes", "chars") and _download(tokenizer, patterns)) or tokenizer
        elif hasattr(tokenizer, "save_pretrained"):
            yield "tokenizer", self._store("tokenizer", "", tokenizer.save_pretrained)
        else:
            raise TypeError(f"a tokenizer is a folder, a hub name or a transformers tokenizer, not {tokenizer!r:.80}")

    def dataset(self, key: str, dataset: Any) -> Settings:
        """Options that the run's settings have under the same key stay."""
        if isinstance(dataset, Mapping):
            has_options = "type" in dataset or "path" in dataset
            if not has_options and key != "eval_dataset":
                raise BadInput(f"{key} is a dict with no `path` or `type`; of a DatasetDict, give one split")
            for name, value in dataset.items():
                yield from [(f"{key}.{name}", value)] if has_options else self.dataset(f"{key}.{name}", value)
        elif is_path(dataset):
            yield f"{key}.path", dataset
        elif not hasattr(dataset, "__len__"):
            raise TypeError(f"{key} is a path or a sequence of records, not {dataset!r:.80}; make a list of it")
        elif not len(dataset):
            raise BadInput(f"{key} has no records")
        elif is_path(first := next(_records(dataset))) and all(map(os.path.lexists, dataset)):
            yield f"{key}.path", list(dataset)
        else:
            images = isinstance(first, Mapping) and "pixel_values" in first
            kind, suffix = ("arrays", ".safetensors") if images else ("jsonl", ".jsonl")
            write = _write_arrays if images else _write_records
            yield f"{key}.type", kind
            yield f"{key}.path", self._store(key, suffix, lambda path: write(key, _records(dataset), path))


def _link_or_move(source: Path, target: Path) -> None:
    """A file that is there stays, since another rank may be reading it, and the cache of tokens goes by its time."""
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:  # the file system has no links
        if not target.exists():
            source.rename(target)


def _records(dataset: Any) -> Iterator[Any]:
    """A dataset of PyTorch's need not raise IndexError at its end."""
    return iter(dataset) if hasattr(dataset, "__iter__") else (dataset[index] for index in range(len(dataset)))
