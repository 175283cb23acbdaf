"""A bad file gets exit status 2 and its name, within a cap on memory and on processor time."""

import gzip
import json
import os
import resource
import shutil
import struct
import subprocess
import zlib

import numpy as np
import pytest

from support import arrays
from support.pictures import class_folders, folder_run, picture, save
from support.plugins import once
from support.samples import VIT, ids, images, text_run
from support.tenter import HOST, Workspace
from support.text import BEGIN, FROM_DATA, bpe, chat, jsonl_run, letters, plain_text_run, tokenizer_folder

pytestmark = once  # ASan cannot start under a cap on memory; tools/fuzz runs the parsers under it
MOST_BYTES, MOST_SECONDS = 640 << 20, 10
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n"


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))


def capped_refusal(*arguments):
    env = os.environ | {"OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}  # threads reserve what they never use
    done = subprocess.run([HOST, *arguments], capture_output=True, text=True, env=env, preexec_fn=cap, timeout=300)
    assert done.returncode == 2, done.stderr
    return done.stderr


def refusal(work, settings):
    return capped_refusal("train", work.run_file(settings | {"device": "cpu", "output_dir": str(work.path("-out"))}))


def huge(path):
    """64 GiB that take no room on the disk."""
    path.write_text("{" + " " * 999)
    os.truncate(path, 64 << 30)


def put(path, content):
    """`content` is bytes, text, or a function that makes the file."""
    path.unlink(missing_ok=True)
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def cases(**table):
    return pytest.mark.parametrize(("content", "words"), table.values(), ids=table.keys())


def aliases(first, levels, each):
    return f"a0: &a0 {first}\n" + "".join(f"a{i + 1}: &a{i + 1} {each.replace('*', f'*a{i}')}\n" for i in range(levels))


@cases(
    alias_bomb=(aliases("x", 30, "[*, *, *, *, *, *, *, *, *]"), "aliases expand to more than"),
    merge_bomb=(aliases("{k: 1}", 30, "{<<: [*, *, *, *, *, *, *, *, *]}"), "aliases expand to more than"),
    long_aliases=(aliases("x" * 99999, 4, "[*, *, *, *, *, *, *, *, *]"), "aliases expand to more than"),
    deep_aliases=(aliases("x", 9, "[[[[[[*]]]]]]"), ":7: aliases expand to more than 32 levels"),
    deep=("a: " + "[" * 999999, ":1: more than 32 levels"),
    many_keys=("".join(f"k{i}: &a{i} 1\n" for i in range(125_001)), ":125000: more than 32 levels, 250000 values"),
    long_key=("? " + "k" * 9_000_000 + "\n: 1", ":1: unknown key"),
    huge=(huge, "the limit for such a file is 16 MiB"),
    pointer=(POINTER, "is a Git LFS pointer"),
    fifo=(os.mkfifo, "is not a regular file"),
)
def test_a_bad_run_file(work, content, words):
    path = put(work.path(".yaml"), content)
    message = capped_refusal("train", path)
    assert str(path) in message and words in message


def safetensors(header, data=b"\0" * 8):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape, start, end):
    return {"dtype": "I32", "shape": shape, "data_offsets": [start, end]}


@cases(
    truncated=(safetensors({"a": entry([3], 0, 12)}), "ends 4 bytes past the end of the file"),
    long_header=(struct.pack("<Q", 2**62) + b"{}", "is not a safetensors file"),
    wrong_shape=(safetensors({"a": entry([2**40], 0, 8)}), "offsets that do not fit its shape"),
    overflow=(safetensors({"a": entry([0, 2**40, 2**40], 0, 0)}, b""), "has an impossible shape"),
    overlap=(safetensors({"a": entry([2], 0, 8), "b": entry([1], 4, 8)}), "tensor b overlaps another"),
    hole=(safetensors({"a": entry([1], 4, 8)}), "tensor a follows bytes that belong to none"),
    trailing=(safetensors({"a": entry([1], 0, 4)}), "4 bytes follow its last tensor"),
    many_values=(safetensors('{"a": [' + "{}," * 3_000_000 + "0]}"), "more than 64 levels or 5000000 values"),
    pointer=(POINTER, "is a Git LFS pointer"),
    many_fields=(safetensors({f"f{i}": entry([0], 0, 0) for i in range(300)}, b""), "has more than 256 tensors"),
    empty_images=(safetensors({"pixel_values": entry([4, 0, 1, 1], 0, 0)}, b""), "pixel_values must be"),
    large_id=(arrays.encode({"input_ids": ids() + 2**30}), "is not a valid id; the limit is 16777215"),
)
def test_bad_arrays(work, content, words):
    path = put(work.path(".safetensors"), content)
    message = refusal(work, text_run(work, model=FROM_DATA, train_dataset={"type": "arrays", "path": str(path)}))
    assert str(path) in message and words in message


def test_a_label_cannot_ask_for_an_absurd_head(work):
    model = {key: value for key, value in VIT.items() if key != "num_labels"}
    message = refusal(work, text_run(work, images() | {"labels": np.arange(10) * 10**6}, model=model))
    assert ".safetensors: labels, sample 9, position 0) is beyond the limit of 1000000 labels" in message


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("trained"))
    return work.train(text_run(work, max_steps=0)).output / "model"


@cases(
    deep=('{"a": ' + "[" * 999999, ":1: more than 64 levels"),
    many_values=('{"a": [' + "{}," * 3_000_000 + "0]}", "or 5000000 values"),
    huge=(huge, "the limit for such a file is 128 MiB"),
    pointer=(POINTER, "is a Git LFS pointer"),
    absurd=('{"model_type": "gpt2", "n_layer": 1e18}', "n_layer must be a whole number from 1 to"),
    vast=('{"model_type": "gpt2", "n_layer": 10000, "n_embd": 999996}', "weights alone would take"),
)
def test_a_bad_config(work, trained, content, words):
    path = put(shutil.copytree(trained, work.path()) / "config.json", content)
    message = refusal(work, text_run(work, model={"path": str(path.parent)}))
    assert str(path) in message and words in message


@cases(
    above=({"a": "../model.safetensors"}, "index.json: a must be in a file of the same folder"),
    parent=({"a": ".."}, "index.json: a must be in a file of the same folder"),
    absent=({"a": "3"}, "/3: No such file"),
    twice=({"transformer.wte.weight": "1", "a": "2"}, "/2 holds transformer.wte.weight, which the index puts in 1"),
)
def test_a_bad_index_of_shards(work, trained, content, words):
    folder = shutil.copytree(trained, work.path())
    for copy in (folder / "1", folder / "2", work.folder):
        shutil.copy(folder / "model.safetensors", copy)
    (folder / "model.safetensors").unlink()
    put(folder / "model.safetensors.index.json", json.dumps({"weight_map": content}))
    assert words in refusal(work, text_run(work, model={"path": str(folder)}))


PIXELS = arrays.idx(np.random.default_rng(0).integers(256, size=(4, 6, 6), dtype=np.uint8))
PACKED = gzip.compress(PIXELS)


def sparse_idx(path):
    path.write_bytes(b"\0\0\x08\x03" + struct.pack(">3I", 4, 2**17, 2**17))
    os.truncate(path, 16 + 2**36)


@cases(
    truncated=(PIXELS[:-1], "is truncated or damaged"),
    longer=(PIXELS + b"\0", "is longer than its header says"),
    lying=(gzip.compress(PIXELS[:4] + struct.pack(">3I", 4, 2**15, 2**15) + bytes(1 << 20)), "too short for the sizes"),
    overflow=(PIXELS[:4] + b"\xff" * 12, "has an impossible size"),
    huge=(sparse_idx, "is larger than the limit of 16 GiB"),
    truncated_gzip=(PACKED[:-3], "is truncated or damaged"),
    changed_gzip=(PACKED[:60] + bytes([PACKED[60] ^ 1]) + PACKED[61:], "is truncated or damaged"),
    pointer=(POINTER, "is a Git LFS pointer"),
    fifo=(os.mkfifo, "is not a regular file"),
)
def test_a_bad_idx_file(work, content, words):
    path, labels = put(work.path(), content), put(work.path(), arrays.idx(np.arange(4, dtype=np.uint8)))
    dataset = {"type": "idx", "images": str(path), "labels": str(labels)}
    message = refusal(work, text_run(work, model=VIT, train_dataset=dataset))
    assert f"{path} " in message and words in message


@cases(
    gzip=(gzip.compress(bytes(99)).ljust(64, b"\0"), "is compressed"),
    safetensors=(arrays.encode({"input_ids": ids()}).ljust(1024), "is a safetensors file"),
    text=("Il était une fois.\r\n" * 50, "looks like text"),
    wide=(np.arange(999, dtype="<u4").tobytes(), "looks like wider ids"),
    fifo=(os.mkfifo, "it is not a regular file"),
)
def test_what_is_not_a_token_file(work, content, words):
    path = put(work.path(".bin"), content)
    dataset = {"type": "tokens", "path": str(path), "seq_len": 3}
    message = refusal(work, text_run(work, model=FROM_DATA, train_dataset=dataset))
    assert str(path) in message and words in message


def test_an_image_that_promises_more_than_it_holds_takes_no_memory(work):
    folder = class_folders(work, "a", "b")
    png, jpeg = (
        bytearray(save(picture(), work.path(kind), progressive=True).read_bytes()) for kind in (".png", ".jpg")
    )
    struct.pack_into(">II", png, 16, 16000, 16000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc2") + 5, 16000, 16000)
    for content in (png, jpeg):
        path = put(folder / "b" / "lying.jpg", content)
        assert f"{path} is damaged (too short for 16000 x 16000 pixels)" in refusal(work, folder_run(folder))


def test_links_cannot_multiply_a_folder_without_end(work):
    folder = level = class_folders(work, "a", "b") / "a"
    for _ in range(30):
        below = work.path()
        below.mkdir()
        for name in "xy":
            (level / name).symlink_to(below)
        level = below
    message = refusal(work, folder_run(folder.parent))
    assert f"links lead to {folder}/" in message and "in more than 1000 ways" in message


def test_bad_text_and_records(work):
    assert ".txt is a formatted document" in refusal(work, plain_text_run(work, "bytes", b"%PDF-1.7\n"))
    record = b'{"text": "a"}\n{"text": "a", "more": [' + b"0," * 2_000_000 + b"0]}"
    assert ".jsonl:2: this record has more than 64 MiB or 1000000 values" in refusal(
        work, jsonl_run(work, "bytes", record)
    )


def test_a_record_has_a_limit_on_its_bytes(work):
    record = b'{"text": "a"}\n{"text": "' + b"a" * (65 << 20) + b'"}'
    assert ".jsonl:2: this record has more than 64 MiB" in refusal(work, jsonl_run(work, "bytes", record))


def test_a_run_file_cannot_ask_for_absurd_sizes(work):
    assert "more than 1000 hooks" in refusal(work, text_run(work, hooks=[f"h{i}" for i in range(100_000)]))
    model = {"model_type": "gpt2", "n_embd": 120_000, "n_positions": 10**9}
    assert ".json:2: the model's weights alone would take" in refusal(work, text_run(work, model=model))


def splitting(regex):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}


GROWING = [splitting("."), {"type": "Metaspace", "replacement": "b" * 9999, "split": False}]
LONG_STRING = {"type": "Replace", "pattern": {"String": "a" * 9999 + "b"}, "content": " "}
AROUND = BEGIN | {"single": BEGIN["single"][:1] * 9999, "special_tokens": {"<s>": {"ids": [0] * 99999}}}


@cases(
    regex=(bpe("a", pre_tokenizer=splitting("(a+)+[bc]")), "in tokenizer.json takes too long"),
    growth=(bpe("ab", pre_tokenizer={"type": "Sequence", "pretokenizers": GROWING}), "more than 64 times as long"),
    added=(bpe("a", added=["a" * 99999 + "b"]), "has more than 1024 bytes"),
    string=(bpe("a", normalizer=LONG_STRING), "has more than 1024 bytes"),
    decoder=(bpe("a", decoder=LONG_STRING), "has more than 1024 bytes"),
    around=(bpe("a", post_processor=AROUND), "adds more than 256 ids"),
    large_id=(bpe("a", model={"vocab": {"a": 2**31}}), "must be from 0 to 4194303"),
)
def test_a_bad_tokenizer(work, content, words):
    message = capped_refusal("tokenize", tokenizer_folder(work, content), put(work.path(), "a" * 99999))
    assert "tokenizer.json" in message and words in message


@cases(
    long=("{{a}}" * 999_999, "is longer than 1 MiB"),
    deep=("{{" + "(" * 99999, "its Jinja is wrong or not implemented"),
    endless=("{% for a in range(9999) %}" * 4 + "{% endfor %}" * 4, "takes too many steps or too much memory"),
)
def test_a_bad_chat_template(work, content, words):
    folder = letters(work, content)
    message = refusal(work, jsonl_run(work, folder, [chat("q", "a")]))
    assert f"the chat template of {folder}" in message and words in message
