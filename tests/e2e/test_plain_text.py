"""The dataset text: how files are read, and tokenized a stretch at a time."""

import gzip
import random

import numpy as np
import pytest

from support.samples import text_run
from support.tenter import peak_mib
from support.text import (
    FROM_DATA,
    NAMES,
    bpe,
    letters,
    plain_text_run,
    rows_seen,
    stream_of,
    tokenize,
    tokenizer_folder,
)


def test_text_uses_a_tokenizer_json_which_the_export_keeps(work, tmp_path):
    folder = letters(work)
    (tmp_path / "input.txt").write_text("xab</s>y")
    dataset = {"type": "text", "path": str(tmp_path / "input.txt"), "seq_len": 3}
    run, (batch,) = work.spy(text_run(work, model=FROM_DATA, tokenizer=str(folder), train_dataset=dataset, max_steps=1))
    assert [NAMES[i] for i in batch["input_ids"][0]] == ["x", "ab", "</s>"]
    assert run.config()["vocab_size"] == len(NAMES)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        assert (run.output / "model" / name).read_bytes() == (folder / name).read_bytes()


METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": False}
THREES = {"type": "Split", "pattern": {"Regex": "a{1,3}"}, "behavior": "Isolated"}


@pytest.mark.parametrize("pre_tokenizer", [METASPACE, THREES])
def test_stretches_give_the_whole_files_ids(work, pre_tokenizer):
    doubles = ["a" * 2**n for n in range(3)]
    merges = [[t, t] for t in doubles[:-1]] + [["▁", "猫"], ["猫", "▁"], ["猫", "猫"]]
    tokens = [*doubles, "▁", " ", "猫", "▁猫", "猫▁", "猫猫"]
    folder = tokenizer_folder(work, bpe(tokens, merges, ["<s>", "<" + "x" * 400 + ">"], pre_tokenizer=pre_tokenizer))
    parts = random.Random(0).choices([*"a 猫", "<s>", "<" + "x" * 400 + ">"], [99, 99, 99, 30, 2], k=20_000)
    text = "".join(parts) + "a" * 20_001 + "猫" * 9001
    wanted = tokenize(work, folder, text)
    np.testing.assert_array_equal(stream_of(work, folder, text.encode(), len(wanted), cached_tokens=5000), wanted)


def test_windows_anywhere_in_a_long_file_are_right(work):
    content = bytes(random.Random(0).choices(b"abc\n\x80\xe9", k=30_000))
    settings = plain_text_run(work, "bytes", content, {"batch_size": 999}, seq_len=50, cached_tokens=9000)
    rows = rows_seen(work, settings)
    assert b"".join(bytes(row["input_ids"]) for row in rows) == content[:29_950]
    assert b"".join(bytes(row["labels"]) for row in rows) == content[1:29_951]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_mark_crlf_and_utf16_give_the_clean_files_ids(work, encoding, line_end):
    text = "".join(random.Random(0).choices(["\n", "😀", "\ra", "猫"], [9, 9, 1, 1], k=60_000))
    content, clean = ("\ufeff" + text.replace("\n", line_end)).encode(encoding), text.encode()
    assert bytes(stream_of(work, "bytes", content, len(clean), cached_tokens=0)) == clean


def test_gzip_gives_the_clean_files_ids_wherever_a_line_end_falls(work):
    clean = b"a" + b"\n" * 70_000
    content = gzip.compress(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"))
    assert bytes(stream_of(work, "bytes", content, len(clean))) == clean


def test_crlf_can_be_kept(work):
    assert bytes(stream_of(work, "bytes", b"a\r\nb", 4, keep_crlf=True)) == b"a\r\nb"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\r\n" * 9000 + b"caf\xe9 au lait", ".txt:9001: this is not UTF-8 text"),
        ("abcde".encode("utf-16")[:-1], ".txt is UTF-16 text that is truncated or damaged, at byte 10"),
        (b"\xff\xfea\0\0\xd8a\0", ".txt is UTF-16 text that is truncated or damaged, at byte 4"),
        ("abcde".encode("utf-32"), ".txt is UTF-32 text"),
        (b"", ".txt has 0 tokens"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named(work, content, message):
    for tokenizer in ("chars", letters(work)):
        assert message in work.refusal(plain_text_run(work, tokenizer, content))


def test_memory_does_not_grow_with_the_file(work):
    folder = letters(work)
    small, large = (
        peak_mib(work, plain_text_run(work, folder, b"xab " * n, cached_tokens=9)) for n in (10**5, 3 * 10**6)
    )
    assert large - small < 4  # the file has 12 MB


@pytest.mark.parametrize("built_in", ["bytes", "chars"])
def test_replacing_a_models_own_tokenizer_is_warned_of(work, built_in):
    def train(tokenizer, model):
        return work.train(plain_text_run(work, tokenizer, b"abcdefg", {"model": model}))

    model = train(built_in, FROM_DATA).output / "model"
    assert "warning" not in train(built_in, {"path": str(model)}).stderr
    (model / "tokenizer.json").write_text('{"model": {"type": "Unigram"}}')
    warning = f'warning: "tokenizer: {built_in}" replaces the tokenizer of {model}'
    assert train(built_in, {"path": str(model)}).stderr.count(warning) == 1
