"""Writes each target's first inputs, as FOLDER/TARGET/N: small valid files that use every part of their format."""

import base64
import gzip
import io
import json
import struct
import sys
from pathlib import Path

import numpy as np

from support import arrays
from support.pictures import picture, turned
from support.samples import ragged
from support.templates import REFUSED, TEXTS
from support.text import ADDED, BEGIN, CHATML, TOKENS, bpe, chat


def parts(*contents):
    encoded = (json.dumps(part) if isinstance(part, (dict, list)) else part for part in contents)
    return b"\n@@\n".join(part.encode() if isinstance(part, str) else part for part in encoded)


def template():
    yield CHATML
    yield "{%- set ns = namespace(a=1, b='x') -%}{% set ns.a = ns.a * 3 % 2 - 1 %}{{ ns.a ~ ns['b'] }}{# note -#}\r\n"
    yield "{% for m in messages[1:] if m.role != 'x' %}{{ loop.index0 }}{{ m.content | trim | length }}{% endfor %}"
    yield "{% if messages[::-1] | first is mapping %}a{% elif 1 <= 2 %}b{% else %}{{ raise_exception('c') }}{% endif %}"
    yield "{{ messages | selectattr('role', 'equalto', 'user') | list | last == messages[-2] or none is not none }}"
    yield "{{ ' é '.strip().lstrip('é').rstrip() + \"\\n\" if 'a' not in ['b'] + [] and not false else (1, 2)[0] }}"
    yield "{% generation %}{{ range(1, 4) | join(', ') }}{{ {'k': 2}.get('j', 3) | default(4) }}{% endgeneration %}"
    yield "  {%+ if eos_token.startswith('<') and 'b'.endswith('b') in [true] %}{{- -5 | string -}} {% endif %}\n"
    yield "{% set a = namespace() %}{% set a.b = a %}{% for i in range(9) %}{{ a == a.b }}{{ [i] == [i] }}{% endfor %}"
    yield "{{ 1 < 2 < 3 }}{{ '' | default('a', boolean=false) }}{{ (1,) == [1] }}{{ {'a': [1]} == {'a': [1]} }}"
    yield from (source + CHATML for source in TEXTS)
    yield from (source for source in REFUSED if len(source) < 200)
    yield "{% set n = namespace(a='') %}{% for m in messages %}{% set n.a = n.a ~ m ~ '</s>' %}{% endfor %}{{ n.a }}"
    yield "{% for m in messages %}<{{ m.role }}>{% generation %}{{ m.content }}{% endgeneration %}{% endfor %}"
    yield "{{ strftime_now('%-d %b %Y') | indent(2, true) | title }}{{ '1.5' | float }}{{ 'a\\nb'.splitlines() | max }}"
    yield "{% with a = tools | tojson %}{% filter trim %}{{ a.partition(':') | min }}{% endfilter %}{% endwith %}"
    parts = {"role": "user", "content": [{"type": "text", "text": "a"}]}
    called = {"role": "assistant", "content": "", "weight": 0, "tool_calls": [{"function": {"arguments": "[1]"}}]}
    record = {"messages": [parts, called], "tools": "[]", "chat_template_kwargs": {"strftime_now": "2025-01-31"}}
    yield CHATML + "\n@@\n" + json.dumps(record)


def sequence(key, *steps):
    return {"type": "Sequence", key: list(steps)}


def other_tokenizers(sample):
    vocabulary = {token: i for i, token in enumerate(["[UNK]", "[CLS]", "[SEP]", "a", "##b", "1"])}
    pieces = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9}
    model = {"model": pieces | {"vocab": vocabulary}}
    yield parts(model, sample, {"tokenizer_class": "BertTokenizer", "strip_accents": True})
    yield parts(model | {"post_processor": {"type": "RobertaProcessing", "cls": ["", 1], "sep": ["", 2]}}, sample)
    yield parts("", sample, {}, {"model_type": "bert"}, "", "", "\n".join(vocabulary))
    first, second = ({"Sequence": {"id": name, "type_id": i}} for i, name in enumerate("AB"))
    between = {"SpecialToken": {"id": "s", "type_id": 0}}
    template = {"single": [first], "pair": [first, between, second], "special_tokens": {"s": {"ids": [2]}}}
    # A trie in which "a" leads to the replacement "b".
    units = [0] * 98
    units[ord("a")] = 1 << 10 | 1 << 8 | ord("a")
    charsmap = base64.b64encode(struct.pack("<99I", 4 * len(units), *units) + b"b\0").decode()
    unigram = {
        "model": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], ["b", -1.5], ["bb", -2], ["1", -1]]},
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": charsmap},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": template | {"type": "TemplateProcessing"},
    }
    yield parts(unigram, sample)


def tokenizer():
    sample = "ab a1  é\u0301ﬁ<s> 12\n"
    letters = ["a", "b", "ab", "Ġ", "Ġa", "1", "\0"]
    byte_level = {"type": "ByteLevel", "add_prefix_space": True, "use_regex": True}
    digits = {"type": "Digits", "individual_digits": True}
    words = sequence("pretokenizers", digits, byte_level)
    yield parts(bpe(letters, ["a b", ["Ġ", "a"]], ["<s>"], pre_tokenizer=words, decoder=byte_level), sample)
    for behavior in ("Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"):
        split = {"type": "Split", "pattern": {"Regex": r"(?i:a)+|[^\s\p{L}]{1,3}|\s+(?!\S)"}, "behavior": behavior}
        steps = {"pre_tokenizer": split | {"invert": False}, "normalizer": {"type": "NFKC"}}
        yield parts(bpe(letters, ["a b"], model={"ignore_merges": True}, **steps), sample, {}, {"eos_token_id": [1, 2]})
    pieces = ["<unk>", "▁", "a", "▁a", "<0x0A>", "<0xC3>", "<0xA9>"]
    fallback = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    marks = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    spaces = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoder = sequence("decoders", spaces, {"type": "ByteFallback"}, {"type": "Fuse"}, strip)
    normalizer = sequence("normalizers", {"type": "NFD"}, {"type": "Prepend", "prepend": "▁"}, marks)
    added = [{"content": "<s>", "normalized": True, "lstrip": True, "rstrip": True, "single_word": True}]
    yield parts(bpe(pieces, ["▁ a"], added, fallback, normalizer=normalizer, decoder=decoder), sample)
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True}
    yield parts(bpe(pieces, ["▁ a"], model=fallback, pre_tokenizer=metaspace, decoder=metaspace), sample)
    llama = {"tokenizer_class": "LlamaTokenizer", "legacy": True, "model_max_length": 10**30}
    named = {"pad_token": added[0], "extra_special_tokens": {"odd": "<o>"}, "additional_special_tokens": ["<e>"]}
    yield parts(bpe(pieces, ["▁ a"], model=fallback), sample, llama | named | {"added_tokens_decoder": {"9": added[0]}})
    prefix = {"add_prefix_space": True, "split_special_tokens": True}
    yield parts(bpe(letters, pre_tokenizer=words), sample, prefix, {"model_type": "gpt2"}, named, {"<e>": 8, "1": 7})
    inst = "{% for m in messages %}{{ '[/INST]' + m.content + eos_token if loop.last else m.content }}{% endfor %}"
    for source in (CHATML, [{"name": "default", "template": inst}]):
        config = {"eos_token": {"content": "</s>"}, "chat_template": source}
        yield parts(bpe(TOKENS, ["a b"], ADDED, post_processor=sequence("processors", BEGIN)), "ab", config)
    yield from other_tokenizers(sample)
    nothing = dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor"])
    yield parts(bpe(["a", "b"], version="1.0", decoder={"type": "Fuse"}, **nothing), "abba")


def images():
    processor = {"image_processor_type": "ViTImageProcessor", "do_resize": True, "size": {"height": 6, "width": "4"}}
    processor |= {"do_rescale": "true", "rescale_factor": 0.5, "image_mean": [0.1, 0.2, 0.3], "image_std": 2}
    kinds = [("JPEG", "RGB", {}), ("JPEG", "L", {"progressive": True}), ("JPEG", "CMYK", {}), ("PNG", "RGBA", {})]
    kinds += [("PNG", "P", {"transparency": 1, "bits": 2}), ("PNG", "1", {})]
    frames = {"save_all": True, "append_images": [picture(11, 7, seed=1)]}
    kinds += [("WEBP", "RGBA", {}), ("WEBP", "RGB", {"lossless": True}), ("WEBP", "RGB", frames)]
    for number, (kind, mode, options) in enumerate(kinds):
        file = io.BytesIO()
        picture(11, 7, mode).save(file, kind, exif=turned(number + 2), **options)
        yield bytes([number]) + parts(file.getvalue(), processor | {"resample": number % 6}, {"image_size": 8})
    yield b"\1" + parts(file.getvalue(), "", {"image_size": 8}, {"image_processor": processor})
    yield b"\0" + parts(file.getvalue(), {"do_resize": False, "size": [7, 11]}, {"num_channels": 1, "image_size": 4})
    yield turned(6).tobytes()[len("Exif\0\0") :]


def binary():
    for shape in ((3, 2, 2), (3, 1, 2, 3)):
        files = arrays.idx(np.ones(shape, np.uint8)), arrays.idx(np.arange(3, dtype=np.uint8))
        yield b"\0" + parts(*files)
        yield b"\0" + parts(*(gzip.compress(file, level, mtime=0) for level, file in zip((0, 9), files, strict=True)))
    yield b"\0" + parts(files[0], arrays.idx(np.arange(2, dtype=np.uint8)))
    for magic, version, dtype in ((20240520, 1, "<u2"), (20240801, 7, "<u4")):
        ids = np.arange(150, dtype=dtype).tobytes()
        yield b"\1" + parts(struct.pack("<3I", magic, version, 150).ljust(1024, b"\0") + ids, ids)
        yield b"\2" + parts(ids, b"")
    weights, pixels = np.ones((2, 4), np.float32), np.ones((2, 1, 2, 2), np.float16)
    yield b"\3" + arrays.encode(ragged(2, 4) | {"position_ids": np.ones((2, 4), np.uint8), "label_weights": weights})
    for labels in (weights, np.arange(2, dtype=np.int32)):
        yield b"\3" + arrays.encode({"pixel_values": pixels, "labels": labels})
    own = Path(sys.executable).read_bytes()
    header = own[:16] + struct.pack("<H2sIQQQI6H", 3, own[18:20], 1, 0, 64, 120, 0, 64, 56, 1, 64, 1, 0)
    yield b"\4" + header + struct.pack("<2I6Q", 1, 5, 0, 0, 0, 184, 184, 4096) + bytes(64)
    section = struct.Struct("<2I4Q2I2Q")
    sections = section.pack(0, 11, 0, 0, 192, 24, 1, 0, 8, 24) + section.pack(0, 3, 0, 0, 216, 6, 0, 0, 1, 0)
    header = own[:16] + struct.pack("<H2sIQQQI6H", 3, own[18:20], 1, 0, 0, 64, 0, 64, 56, 0, 64, 2, 0)
    yield b"\4" + header + sections + struct.pack("<I2BH2Q", 1, 0x10, 0, 0, 0, 0) + b"\0tn_x\0"  # with one symbol


def text():
    records = [{"text": "a é\n😀", "x": [float("nan"), -float("inf"), -1.5]}, {"prompt": "a", "completion": "a aa"}]
    records.append(chat("a", "aa", system="a") | {"tools": None})
    turns = [message | {"weight": 0, "name": "\ud83d", "train": None} for message in chat("a", "aa")["messages"]]
    records.append({"messages": turns + chat("a", "a")["messages"], "weight": 1, "tools": "[]"})
    lines = "".join(json.dumps(record) + "\r\n" for record in records) + '{"text": "a", "y": [True, None]}'
    for number, encoding in enumerate(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]):
        yield bytes([1 + number % 2 * 2]) + lines.encode(encoding)
        yield bytes([number * 2]) + ("aaa é\r\n😀 a" * 9).encode(encoding)
        yield bytes([56 + number * 2]) + "aaaa é\r\n😀 a".encode(encoding)
    yield b"\5" + json.dumps(records[:2], indent=1).encode()
    yield b"\1" + gzip.compress(lines.encode(), mtime=0)
    yield b"\0" + gzip.compress(b"\xef\xbb\xbfaa a\r\n" * 9, mtime=0)
    yield b"\x81" + json.dumps([{"body": "a " * n} for n in (1, 30, 9, 20)]).encode()
    asked, answer = chat("a", "aa")["messages"]
    sharegpt = [("human", "a"), ("function_call", '{"name": "a", "arguments": {}}'), ("observation", "a"), ("gpt", "a")]
    for record in [
        {"instruction": "a", "input": "a", "output": "aa", "system": "a", "history": [["a", "a"]]},
        {"conversations": [{"from": who, "value": text} for who, text in sharegpt], "tools": "[{}]"},
        {"prompt": [asked], "completion": [answer]},
        {"input_ids": [0, 2, 3], "labels": [-100, 2, 4], "attention_mask": [0, 1, 1], "completion_mask": [0, 1, 1]},
        {"text": "a aa a a a a a a a a a", "label": "a"},
        {"text": "a", "label": 0.5},
        {"tokens": ["a", "aaa"], "ner_tags": ["O", "B"]},
        {"chosen": "a aa", "rejected": "a a"},
        {"prompt": "a", "chosen": [asked, answer], "rejected": [asked, answer, asked, answer]},
    ]:
        yield b"\1" + json.dumps(record).encode()
        cells = (value if isinstance(value, str) else json.dumps(value) for value in record.values())
        yield b"\x41" + (";".join(record) + "\r\n" + ";".join('"' + c.replace('"', '""') + '"' for c in cells)).encode()
    yield b"\x08" + b"a aa " * 9
    for task, record in [
        (1, {"text": "a aa", "text_pair": "a a a a a a a a a"}),
        (1, {"input_ids": [0, 2], "labels": [-100, 4], "token_type_ids": [0, 1]}),
        (2, {"text": "a", "labels": ["x", "y"]}),
        (2, {"input_ids": [1], "label": [0.5, 1]}),
        (3, {"tokens": ["a", "aaa"]}),
    ]:
        yield bytes([1 + 8 * task]) + json.dumps(record).encode()
    yield b"\x43sep=,\n\n,Prompt, completion\r0,a, aa\r,,\r"


def model_folder():
    first = arrays.encode({"a": np.ones((2, 3), np.float16), "b": np.ones((0, 2), np.int64), "c": np.ones((), bool)})
    second = arrays.encode({"d": np.ones(2, np.float32)})
    config = {"a": "yes", "b": None, "c": [1, "2"], "d": 1e-5, "e": "é", "f": ["x"], "g": {"y": [{"z": False}]}}
    config |= {"j": 1, "rope_parameters": {"rope_theta": 5, "factor": 2}, "given": {"rope_scaling": {"factor": 3}}}
    config = json.dumps(config | {"h": {"0": "cat"}, "id": {"cat": 0}}, indent=1)
    index = {"weight_map": {"a": "1", "b": "1", "d": "2"}}
    yield parts(first, "", "", config)
    state = {"blocksize": 4, "dtype": "float16", "shape": [3, 3], "nested_blocksize": 2, "nested_offset": 0.5}
    quantized = {"w.quant_state.bitsandbytes__nf4": np.frombuffer(json.dumps(state).encode(), np.uint8)}
    quantized |= {"w": np.ones(5, np.uint8), "w.absmax": np.ones(3, np.uint8), "w.quant_map": np.ones(16, np.float32)}
    quantized |= {"w.nested_absmax": np.ones(2, np.float32), "w.nested_quant_map": np.ones(256, np.float16)}
    yield parts(arrays.encode(quantized), "", "", "{}")
    yield parts(second, index, first, config.replace("false", "False").encode("utf-16"))


def run_file():
    settings = """model: {model_type: gpt2, n_layer: !!int "2"}  # a comment
train_dataset: &data
  type: text
  path: ['a b', "\\u00e9\\t"]
eval_dataset: {<<: [*data], seq_len: 1e2}
mixed_precision: {fp16: yes, initial_scale: 8}
optim: {sgd: {momentum: .9}}
micro_batch_size: auto
max_shard_size: 1.5 GiB
hooks:
  - h: {a: On, b: -3, c: 1e-3, d: yy, e: [0,1], g: {k: ~x}}
  - ? other
    : id: |
        two
        lines
"""
    yield settings
    yield '"null": {"<<": "~", "": [null, "1", \'yes\']}'
    yield parts(settings.replace("\n", "\r\n").encode("utf-16"), "hooks.0.h.e.1=[2]", "")
    yield parts(json.dumps({"model": {"model_type": "😀"}, "seed": 1}), "fusion.optim=false", "h:f=[x,'y,z'],b=1,id=i")


def autotune():
    other = "0123456789abcdef 3 64 x 64 x 64\n"
    yield from (other, other + "0000000000000abc 7 8 x 8 x 8\n0000000000000abc 1\n", other[:20])


def globs():
    yield from ("**/*.txt", "?/\\[[a-c]].Txt", "**/c/**", "é/**/*", "*/./c/.*", "a**")


def logs():
    def lines(split, steps):
        figures = ({"loss": 50 / step**2, "a<b'": -1e-9 * step, "flat": 1} for step in steps)
        return "".join(json.dumps({"split": split, "step": i + 1} | line) + "\n" for i, line in enumerate(figures))

    yield parts(lines("train", range(1, 20)) + lines("eval", [1, 9]), struct.pack("<Q", 20) + bytes(28))
    yield "".join(f'{{"split":"","x":{step % 7}}}\n' for step in range(300))


if __name__ == "__main__":
    for target in (autotune, binary, globs, images, logs, model_folder, run_file, template, text, tokenizer):
        folder = Path(sys.argv[1], target.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(target()):
            (folder / str(number)).write_bytes(parts(seed))
