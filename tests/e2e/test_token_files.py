"""The dataset tokens."""

import os
import struct
import subprocess
import time

import numpy as np
import pytest

from support import arrays, samples
from support.samples import text_run
from support.tenter import HOST
from support.text import FROM_DATA, NAMES, letters


def llm_c(ids, magic=20240520, version=1, dtype="<u2"):
    return struct.pack("<3I", magic, version, len(ids)).ljust(1024, b"\0") + np.array(ids, dtype).tobytes()


def tokens_run(work, *shards, settings=None, **options):
    folder = work.path()
    folder.mkdir()
    for number, content in enumerate(shards):
        (folder / f"{number}.bin").write_bytes(content)
    dataset = {"type": "tokens", "path": str(folder / "*.bin"), "seq_len": 3} | options
    return text_run(work, train_dataset=dataset, max_steps=1, **settings or {})


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_token_shards_of_each_format_are_one_stream(work, dtype):
    shards = np.arange(4, dtype=dtype).tobytes(), b"", llm_c([4, 5]), llm_c([6, 7, 8, 9, 10], 20240801, 7, "<u4")
    _, (batch,) = work.spy(tokens_run(work, *shards, dtype=dtype))
    assert batch["input_ids"].tolist() == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    np.testing.assert_array_equal(batch["labels"], batch["input_ids"] + 1)


def test_a_new_model_for_tokens_covers_the_ids_or_the_named_tokenizer(work):
    for tokenizer, size in ((None, 8), (str(letters(work)), len(NAMES))):
        settings = tokens_run(work, llm_c([1, 7, 2, 3]), settings={"model": FROM_DATA, "tokenizer": tokenizer})
        assert work.train(settings).config()["vocab_size"] == size


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (llm_c([1] * 600_000 + [40_000, 2]), "1.bin, token 600000) is outside the vocabulary of 23"),
        (llm_c([2**32 - 1], 20240801, 7, "<u4"), "1.bin, token 0) is not a valid id"),
        (llm_c([1, 2, 3])[:-2], "1.bin is truncated or damaged: its header says 3 tokens"),
        (llm_c([1], version=2), "1.bin is of llm.c's version 2"),
        (b"\1\0\1", "1.bin is truncated, or does not hold 2-byte ids"),
        (b"\x93NUMPY\1\0", "1.bin is a .npy file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "1.bin is a Git LFS pointer"),
    ],
    ids=range(7),
)
def test_a_bad_token_file_is_named(work, content, message):
    assert message in work.refusal(tokens_run(work, llm_c([1, 2, 3, 4]), content))


def test_a_dtype_overrules_what_a_token_file_looks_like(work):
    path = work.path(".bin")
    path.write_bytes(np.arange(999, dtype="<u4").tobytes())
    dataset = {"type": "tokens", "path": str(path), "seq_len": 3, "dtype": "uint16"}
    assert work.train(text_run(work, model=FROM_DATA, train_dataset=dataset)).config()["vocab_size"] == 999


@pytest.mark.parametrize("kind", ["arrays", "tokens"])
def test_a_data_file_that_is_cut_short_during_the_run_is_named(work, kind):
    tokens, path = samples.ids(9999), work.path()
    path.write_bytes(arrays.encode({"input_ids": tokens}) if kind == "arrays" else tokens.astype("<u2").tobytes())
    dataset = {"type": kind, "path": str(path)} | ({"seq_len": 8} if kind == "tokens" else {})
    log = work.path("-out") / "metrics.jsonl"
    settings = text_run(work, train_dataset=dataset, max_steps=10**9, logging_steps=1, output_dir=str(log.parent))
    with subprocess.Popen(
        [HOST, "train", work.run_file(settings), "--no-hook", "progress"], stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            while run.poll() is None and not (log.exists() and log.stat().st_size):
                time.sleep(0.005)
            os.truncate(path, 0)
            message = run.communicate(timeout=300)[1]
        finally:
            run.kill()
    assert run.returncode == 2 and f"{path} has changed since the run started" in message
