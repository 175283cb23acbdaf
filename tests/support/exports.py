"""Small trained models with a tokenizer, and their exports."""

import json
import shutil

from support.plugins import compile_plugin
from support.samples import text_run
from support.tenter import host
from support.text import FROM_DATA

# ByteLevel spells a printable byte as itself, and the others as the code points from 256 on.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_SPELLINGS = [*map(chr, PRINTABLE), *map(chr, range(256, 512 - len(PRINTABLE)))]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
FALLBACK = [f"<0x{byte:02X}>" for byte in range(256)]


def trained_on_text(work, model=FROM_DATA, *arguments, **settings):
    """A short run, by default with the tokenizer of bytes."""
    path = work.path(".txt")
    path.write_text("A tenter holds wet cloth on hooks, so that it dries flat. " * 4)
    data = {"type": "text", "path": str(path), "seq_len": 8}
    return work.train(text_run(work, model=model, train_dataset=data, max_steps=2) | settings, *arguments)


def experts_run(work):
    """A run of tests/outside/experts.c, and the flag that finds its plugin."""
    flag = f"--plugin-dir={compile_plugin('experts.c', work.path() / 'experts.so').parent}"
    return trained_on_text(work, {"model_type": "experts"}, flag), flag


def changed(work, folder, tokenizer=None, **config):
    """A copy of a model folder, with other keys in its config and the files of another folder."""
    copy = shutil.copytree(folder, work.path())
    (copy / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    for path in tokenizer.iterdir() if tokenizer else []:
        if path.name.startswith(("tokenizer", "special", "chat", "generation")):
            shutil.copyfile(path, copy / path.name)
    return copy


def export(work, source, *flags, suffix=".gguf"):
    target = work.path(suffix)
    done = host("export", source, target, *flags)
    assert done.returncode == 0, done.stderr
    return target


def refusal(work, source, *flags, suffix=".gguf", status=2):
    """The message of an export that fails, and leaves not even the folders that it made."""
    parent = work.path()
    done = host("export", source, parent / "deeper" / f"model{suffix}", *flags)
    assert done.returncode == status and not parent.exists(), done.stderr
    return done.stderr
