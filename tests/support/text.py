"""Tiny tokenizers, and runs on text."""

import json
import subprocess

import numpy as np

from support.samples import GPT2, text_run
from support.tenter import HOST

FROM_DATA = {key: value for key, value in GPT2.items() if key != "vocab_size"}
CHATML = (
    "{% for m in messages %}{% if loop.first and m.role != 'system' %}<|im_start|>system\nBe brief.<|im_end|>\n"
    "{% endif %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
INST = (
    "{{ bos_token }}{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}"
    "{{ '[INST] ' + m.content + ' [/INST]' if m.role == 'user' else m.content + eos_token }}{% endfor %}"
)
ADDED = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
TOKENS = ["∅", *map(chr, range(1, 128)), "ab"]
NAMES = TOKENS + ADDED
BEGIN = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<s>": {"ids": [NAMES.index("<s>")]}},
}


def bpe(tokens, merges=(), added=(), model=None, **components):
    """A tokenizer.json. `added` has contents, or whole entries."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    entries = [flags | (entry if isinstance(entry, dict) else {"content": entry}) for entry in added]
    return {
        "added_tokens": [entry | {"id": len(tokens) + i} for i, entry in enumerate(entries)],
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(tokens)}, "merges": list(merges)} | (model or {}),
    } | components


def tokenizer_folder(work, tokenizer, **config):
    folder = work.path()
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def letters(work, template=CHATML, **config):
    tokenizer = bpe(TOKENS, ["a b"], ADDED, post_processor=BEGIN)
    config = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": template} | config
    return tokenizer_folder(work, tokenizer, **config)


def tokenize_output(work, folder, content, *flags, status=0):
    """What `host tokenize` prints: with a status other than 0, the message."""
    path = work.path(".txt")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    done = subprocess.run([HOST, "tokenize", folder, path, *flags], capture_output=True, timeout=900)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def tokenize(work, folder, text, *flags, status=0):
    output = tokenize_output(work, folder, text, *flags, status=status)
    return output if status else json.loads(output)


def decode(work, folder, ids, status=0):
    return tokenize_output(work, folder, json.dumps(ids), "--decode", status=status)


def rows_seen(work, settings):
    """The input_ids and labels of each sample that is read, without padding."""
    file = work.path(".jsonl")
    work.train(settings, "--hook", f"tap:file={file}")
    return [json.loads(line) for line in file.read_text().splitlines()]


def plain_text_run(work, folder, content, settings=None, **options):
    path = work.path(".txt")
    path.write_bytes(content)
    dataset = {"type": "text", "path": str(path), "seq_len": 3} | options
    common = {"model": FROM_DATA, "tokenizer": str(folder), "train_dataset": dataset, "max_steps": 1}
    return text_run(work, **common | (settings or {}))


def stream_of(work, folder, content, count, **options):
    """The first `count` ids that the dataset text makes of a file, as one window."""
    (row,) = rows_seen(work, plain_text_run(work, folder, content, {"batch_size": 1}, seq_len=count - 1, **options))
    assert row["input_ids"][1:] == row["labels"][:-1]
    return row["input_ids"] + row["labels"][-1:]


def jsonl_run(work, folder, records, settings=None, **options):
    """One step on all the records, which may also be the bytes of a file."""
    path = work.path(".jsonl")
    path.write_bytes(records if isinstance(records, bytes) else "".join(json.dumps(r) + "\n" for r in records).encode())
    dataset = {"type": "jsonl", "path": str(path)} | options
    model = FROM_DATA | {"n_positions": 512, "n_layer": 1}
    common = {"model": model, "tokenizer": str(folder), "train_dataset": dataset, "max_steps": 1, "batch_size": 99}
    return text_run(work, **common | (settings or {}))


def chat(*contents, system=None):
    """The user and the assistant take turns."""
    turns = [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]
    return {"messages": ([{"role": "system", "content": system}] if system else []) + turns}


def first_batch(work, settings, **model):
    """Its fields as arrays, whatever their shapes, and for labelled data the model's count of "classes"."""
    run = work.train(settings | {"model": {"model_type": "printer"} | model}, "--hook", "printer", status=1)
    assert "the batch is printed" in run.stderr, run.stderr
    fields = {name: value for line in run.stdout.splitlines() for name, value in json.loads(line).items()}
    return {
        name: value
        if name == "classes"
        else np.array(value["values"], float if value["real"] else int).reshape(value["shape"])
        for name, value in fields.items()
    }


def shown(batch):
    """Each row's text, with «» around the tokens that are targets."""
    rows = []
    for ids, labels, mask in zip(batch["input_ids"], batch["labels"], batch["attention_mask"], strict=True):
        ids, learnt = ids[mask == 1], [False, *(labels != -100)]
        assert labels[labels != -100].tolist() == ids[learnt[: len(ids)]].tolist()
        rows.append("".join(f"«{NAMES[i]}»" if learnt[at] else NAMES[i] for at, i in enumerate(ids)).replace("»«", ""))
    return rows


def file_run(work, folder, suffix, content, settings=None, **options):
    """One step on all of a file, whose extension gives its type."""
    path = work.path(suffix)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return jsonl_run(work, folder, [], settings) | {"train_dataset": {"path": str(path)} | options} | (settings or {})
