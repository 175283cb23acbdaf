"""`host export`: its sources and targets, and what it refuses. tests/peers/test_gguf.py reads the files."""

import json
import shutil

import numpy as np
import pytest

from support import arrays
from support.compare import assert_same_weights
from support.exports import (
    BYTE_LEVEL,
    BYTE_SPELLINGS,
    FALLBACK,
    changed,
    experts_run,
    export,
    refusal,
    trained_on_text,
)
from support.samples import GPT2, LLAMA, image_run
from support.tenter import Workspace, host
from support.text import bpe, tokenizer_folder

MODELS = {"gpt2": GPT2, "llama": LLAMA, "qwen2": LLAMA | {"model_type": "qwen2", "head_dim": 6}}
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("runs"))
    return {name: trained_on_text(work, model | {"vocab_size": 288}, hooks=["ema"]) for name, model in MODELS.items()}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "model.safetensors"}


@pytest.mark.parametrize("flags", [[], ["--dtype=bf16"]], ids=str)
def test_a_model_folder_gives_the_folder_that_its_checkpoint_gives(work, runs, flags):
    output = runs["llama"].output
    direct, through_model = (export(work, source, *flags, suffix="") for source in (output, output / "model"))
    assert contents(through_model) == contents(direct) and "tokenizer.json" in contents(direct)
    assert (through_model / "model.safetensors").read_bytes() == (direct / "model.safetensors").read_bytes()


def test_an_output_dir_without_checkpoints_gives_its_model(work, runs):
    output = shutil.copytree(runs["gpt2"].output, work.path(), ignore=shutil.ignore_patterns("checkpoints"))
    exported = arrays.load(export(work, output, suffix="") / "model.safetensors")
    assert_same_weights(exported, runs["gpt2"].weights(), tolerance=0)
    (output / "adapter").mkdir()
    (output / "adapter/adapter_config.json").write_text("{}")
    assert "both model/ and adapter/" in refusal(work, output)


def test_a_checkpoint_has_its_stand_in_in_gguf_too(work, runs):
    output = runs["gpt2"].output
    trained = shutil.copytree(output / "checkpoints/step-2", work.path())
    (trained / "checkpoint.json").unlink()
    assert "is not a checkpoint" in refusal(work, trained)
    (trained / "state.safetensors").unlink()
    of_checkpoint, averaged, plain = (export(work, path).read_bytes() for path in (output, output / "model", trained))
    assert of_checkpoint[:4] == b"GGUF" and of_checkpoint == averaged != plain


def test_a_checkpoint_needs_its_plugin_only_for_gguf(work):
    run, flag = experts_run(work)
    assert_same_weights(arrays.load(export(work, run.output, suffix="") / "model.safetensors"), run.weights(), 0)
    assert "experts" in refusal(work, run.output)
    assert export(work, run.output, flag).read_bytes()[:4] == b"GGUF"
    for flaw, status, words in [
        ("left out", 2, "model experts has no name in GGUF for norm"),
        ("unstacked", 1, "two tensors are called blk.10.ffn_up_exps.weight"),
        ("rows", 1, "asks for rows that qkv.weight does not have"),
        ("nameless", 1, "the architecture before it"),
        ("key twice", 1, "experts.expert_weights_norm is given twice"),
    ]:
        assert words in refusal(work, changed(work, run.output / "model", flaw=flaw), flag, status=status)


def test_a_model_without_the_slot_is_refused(work):
    assert "model vit cannot be written as GGUF" in refusal(work, work.train(image_run(work, max_steps=1)).output)


def test_the_name_decides_the_format_and_nothing_is_replaced(work, runs):
    output = runs["gpt2"].output
    file = export(work, output, "--dtype=Q8_0", suffix=".Q8_0.GGUF")
    before = file.read_bytes()
    done = host("export", output, file)
    assert done.returncode == 2 and "exists" in done.stderr and file.read_bytes() == before
    assert host("export", output, f"{work.folder}/folder.gguf/").returncode == 0
    assert (work.folder / "folder.gguf/model.safetensors").exists()
    assert "only a GGUF file can hold q4_0" in refusal(work, output, "--dtype=q4_0", suffix="")
    assert "must be fp32, bf16, fp16, q8_0 or q4_0" in refusal(work, output, "--dtype=q5_k")


def test_values_that_the_type_cannot_hold_are_refused(work):
    folder = trained_on_text(work, GPT2 | {"vocab_size": 256, "n_embd": 32}).output / "model"
    weights = {name: np.array(values) for name, values in arrays.load(folder / "model.safetensors").items()}
    for value, dtype, words in [(1e5, "fp16", "range of fp16"), (1e7, "q8_0", "fp16 scale"), (np.nan, "fp32", "NaN")]:
        weights["transformer.h.1.mlp.c_fc.weight"][3, 5] = value
        arrays.save(folder / "model.safetensors", weights)
        message = refusal(work, folder, f"--dtype={dtype}")
        assert words in message and "transformer.h.1.mlp.c_fc.weight" in message


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("gpt2", {"activation_function": "gelu"}, "activation_function is gelu"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("llama", {"hidden_act": "relu"}, "hidden_act is relu"),
        ("qwen2", {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 16}}, "rope_type llama3"),
    ],
)
def test_a_model_that_llama_cpp_would_run_otherwise_is_refused(work, runs, name, config, words):
    message = refusal(work, changed(work, runs[name].output / "model", **config))
    assert words in message and "llama.cpp" in message


@pytest.mark.parametrize("model", [MODELS["qwen2"], LLAMA | {"attention_bias": True}], ids=["qwen2", "llama"])
def test_biased_heads_of_another_size_are_refused(work, model):
    run = trained_on_text(work, model | {"head_dim": 8, "vocab_size": 256})
    assert "needs a head_dim of" in refusal(work, run.output)


def byte_level(tokens=BYTE_SPELLINGS, added=("</s>",), **parts):
    return bpe([*tokens, "ab"], ["a b"], added, **{"pre_tokenizer": BYTE_LEVEL} | parts)


def pieces(*more, merges=("a b",), fallback=True, **parts):
    marks = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    tokens = [*FALLBACK, *"▁abc", "ab", *more]
    return bpe(tokens, merges, ["</s>"], {"byte_fallback": fallback}, **{"normalizer": marks} | parts)


TWO_BEFORE = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "x"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"x": {"ids": [1, 2]}},
}
TOKENIZERS = {
    "its normalizer": byte_level(normalizer={"type": "NFKC"}),
    "add_prefix_space": byte_level(pre_tokenizer=BYTE_LEVEL | {"add_prefix_space": True}),
    "pre_tokenizer is not that of": byte_level(pre_tokenizer=BYTE_LEVEL | {"use_regex": False}),
    "ignore_merges": byte_level(model={"ignore_merges": True}),
    "unk_token": byte_level(BYTE_SPELLINGS[1:], model={"unk_token": "a"}),
    '"lstrip" for the added token "<m>"': byte_level(added=["</s>", {"content": "<m>", "lstrip": True}]),
    "needs an eos_token": byte_level(added=[]),
    "post_processor": byte_level(post_processor=TWO_BEFORE),
    "embedding only 288": byte_level(added=["</s>", *(f"<{i}>" for i in range(40))]),
    "neither a byte-level BPE": pieces(normalizer=None),
    "needs byte_fallback": pieces(fallback=False),
    'would form the token "abc"': pieces("bc", "abc", merges=["a b", "b c", "a bc"]),
    "as merge 2 does": pieces("<0x0A>a", merges=["a b", "<0x0A> a"]),
    "U+0000": pieces("\0"),
}


@pytest.mark.parametrize("words", TOKENIZERS)
def test_a_tokenizer_that_llama_cpp_would_run_otherwise_is_refused(work, runs, words):
    folder = changed(work, runs["llama"].output / "model", tokenizer_folder(work, TOKENIZERS[words]))
    message = refusal(work, folder)
    assert words in message and f"the tokenizer of {folder} cannot go into GGUF" in message


def test_a_space_that_only_llama_cpp_adds_gets_a_warning(work, runs):
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    tokenizer = tokenizer_folder(work, pieces(normalizer=None, pre_tokenizer=metaspace))
    done = host("export", changed(work, runs["llama"].output / "model", tokenizer), work.path(".gguf"))
    assert done.returncode == 0 and "and after each special token, so its ids differ" in done.stderr


def test_the_tokenizer_of_characters_is_refused(work):
    assert '"tokenizer: bytes"' in refusal(work, trained_on_text(work, tokenizer="chars").output)


def test_what_llama_cpp_does_only_nearly_gets_a_warning(work, runs):
    tokenizer = tokenizer_folder(work, byte_level(normalizer={"type": "NFC"}), eos_token="</s>")
    (tokenizer / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, 2, 1, 3]}))
    folder = changed(work, runs["llama"].output / "model", tokenizer, model_type="mistral", sliding_window=40)
    done = host("export", folder, work.path(".gguf"), "--dtype=q8_0")
    assert done.returncode == 0
    for words in ["NFC normalizer", "window's 40 tokens", "may not stop at id 3", "16 matrices"]:
        assert words in done.stderr
