"""Checkpoints that are saved in the background, and a disk that can hold them up."""

import ctypes
import json
import time

from support.plugins import compile_plugin
from support.samples import text_run


def saving_run(work, **settings):
    """Its checkpoints are tiny, and yet are sharded and saved in the background."""
    base = text_run(work, optim="adamw", learning_rate=0.01, hooks=["ema"], device="cpu", max_steps=6, save_steps=2)
    base |= {"async_save": True, "max_shard_size": "6KB"}
    return base | {"logging_steps": 1, "output_dir": str(work.path("-out"))} | settings


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class SlowDisk:
    """Holds up the writing of `files`, a glob, in processes that have its environment."""

    def __init__(self, work, files):
        self.gate = work.path("-gate")
        library = compile_plugin("slow_disk.c", work.path(".so"), "-D_GNU_SOURCE")
        self.env = {"LD_PRELOAD": str(library), "SLOW_FILES": files, "GATE": str(self.gate)}

    def writers(self):
        log = self.gate.with_suffix(".reached")
        return {int(line.split()[0]) for line in log.read_text().splitlines()} if log.exists() else set()

    def release(self, failing=False):
        self.gate.write_text("fail" * failing)


def checksum_entry(path):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    content = path.read_bytes()
    return {"bytes": len(content), "xxh3": f"{xxh3(content, len(content)):016x}"}


def assert_whole(checkpoint):
    files = {path.name: checksum_entry(path) for path in checkpoint.iterdir() if path.name != "checksums.json"}
    assert files == json.loads((checkpoint / "checksums.json").read_text())
