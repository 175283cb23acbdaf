"""GGUF files hold what the gguf package would store, and llama.cpp gets our token ids and transformers' logits."""

import json
import subprocess
import sys
import unicodedata
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers

from support import arrays, families
from support.compare import TOLERANCE
from support.decoders import BLOOM, LONGROPE, YARN, as_internlm2
from support.exports import changed, experts_run, export, trained_on_text
from support.hub import model_folder
from support.pytorch import EAGER
from support.samples import GPT2, LLAMA
from support.skips import Cause, needs
from support.tenter import host
from support.text import tokenize_output

PROGRAMS = Path(sys.executable).parent
needs_llama_cpp = needs((PROGRAMS / "llama-tokenize").exists(), Cause.NO_LLAMA_CPP)
Type = gguf.GGMLQuantizationType
# llama.cpp's own exact form of a model: by default its cache is in fp16.
EXACTLY = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", "1", "-c", "256", "--no-warmup", "-fit", "off"]


def llama_cpp(program, file, *arguments):
    done = subprocess.run([PROGRAMS / program, "-m", file, *arguments], capture_output=True, input=b"", timeout=900)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode(errors="replace")


def read(file):
    reader = gguf.GGUFReader(file)
    return {name: field.contents() for name, field in reader.fields.items()}, {t.name: t for t in reader.tensors}


def assert_stored(tensor, values, kind):
    assert tensor.tensor_type == kind and list(tensor.shape) == list(values.shape[::-1]), tensor.name
    assert tensor.data.tobytes() == gguf.quants.quantize(np.ascontiguousarray(values), kind).tobytes(), tensor.name


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16", "q8_0", "q4_0"])
def test_values_are_stored_to_the_bit_as_the_gguf_package_stores_them(work, dtype):
    folder = trained_on_text(work, GPT2 | {"vocab_size": 256, "n_embd": 64, "n_inner": 19}).output / "model"
    weights = {name: np.array(values) for name, values in arrays.load(folder / "model.safetensors").items()}
    table = weights["transformer.wte.weight"]
    table[0], table[1], table[2, :2], table[3, :2] = 0, np.arange(64) % 32 - 15.5, (5, -5), (-5, 5)
    table[1, [0, 32]] = 127, -8  # with these scales the others lie halfway between two levels
    arrays.save(folder / "model.safetensors", weights)
    keys, tensors = read(export(work, folder, *([] if dtype == "fp16" else [f"--dtype={dtype}"])))
    wanted, names = Type[dtype.upper().replace("FP", "F")], gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, 2)
    assert gguf.LlamaFileType(keys["general.file_type"]).name.endswith(f"_{wanted.name}")
    assert len(tensors) == len(weights)
    for name, values in weights.items():
        values = values.T if ".c_" in name else values
        kind = Type.F16 if dtype.startswith("q") and values.shape[-1] % 32 else wanted
        kind = Type.F32 if values.ndim == 1 or "wpe" in name else kind
        assert_stored(tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))], values, kind)


def test_rules_stack_reorder_and_shift_tensors(work):
    run, flag = experts_run(work)
    weights, (keys, tensors) = run.weights(), read(export(work, run.output, flag, "--dtype=q4_0"))
    assert keys["general.architecture"] == "experts" and keys["experts.expert_weights_norm"] is True
    experts = np.stack([weights[f"layers.10.experts.{i}.weight"] for i in range(3)])
    assert_stored(tensors["blk.10.ffn_up_exps.weight"], experts, Type.Q4_0)
    assert_stored(tensors["output_norm.weight"], weights["norm"] + 1, Type.F32)
    for name in ("qkv.weight", "qkv.bias"):
        gathered = weights[name].reshape(2, 3, -1).swapaxes(0, 1).reshape(weights[name].shape)
        assert_stored(tensors[f"attn_{name}"], gathered, Type.F32)


def test_special_tokens_and_the_chat_template_are_named(work):
    source = families.folder_of("llama3", work.folder)
    token_id = families.library_tokenizer(source).token_to_id
    config = json.loads((source / "tokenizer_config.json").read_text()) | {"chat_template": "the config's"}
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    (source / "generation_config.json").write_text(json.dumps({"eos_token_id": [token_id("<|end_of_text|>")]}))
    model = LLAMA | {"model_type": "mistral", "sliding_window": 40, "vocab_size": 4096}
    folder = changed(work, trained_on_text(work, model).output / "model", source)
    assert b"the config's" in export(work, folder).read_bytes()
    (folder / "chat_template.jinja").write_text("the file's")
    keys = read(export(work, folder))[0]
    assert keys["tokenizer.chat_template"] == "the file's" and keys["llama.context_length"] == 40
    for role, token in {"bos": "<|begin_of_text|>", "eos": "<|eot_id|>", "eot": "<|end_of_text|>"}.items():
        assert keys[f"tokenizer.ggml.{role}_token_id"] == token_id(token)
        assert keys["tokenizer.ggml.token_type"][token_id(token)] == gguf.TokenType.CONTROL
    assert len(keys["tokenizer.ggml.tokens"]) == 4096
    assert keys["tokenizer.ggml.token_type"][-1] == gguf.TokenType.UNUSED


def assert_same_ids(work, folder, file, text):
    path = work.path(".txt")
    path.write_bytes(text.encode())
    theirs = llama_cpp("llama-tokenize", file, "--ids", "--no-escape", "--log-disable", "-f", path)
    before = families.library_tokenizer(folder).encode("").ids  # which `host tokenize` leaves out
    assert json.loads(theirs) == before + json.loads(tokenize_output(work, folder, text))


SAMPLE = "".join(text[:1500] + text[-100:] for text in families.TEXTS.values()).replace("\0", "")


def without_nul(tokenizer):
    """These learn from a text with U+0000, which no real vocabulary of SentencePiece's has."""
    return json.loads(json.dumps(tokenizer).replace("\\u0000", "\\ue000"))


def without_prefix(tokenizer):
    return without_nul(tokenizer) | {"pre_tokenizer": tokenizer["pre_tokenizer"] | {"prepend_scheme": "never"}}


def with_all_merges(tokenizer):
    return tokenizer | {"model": tokenizer["model"] | {"ignore_merges": False}}


@needs_llama_cpp
@pytest.mark.parametrize(
    ("family", "change"),
    [
        *[(family, None) for family in ("bytes", "gpt2", "qwen2", "llama3", "bloom")],
        *[(family, without_nul) for family in ("gemma", "phi3")],
        *[("llama3", with_all_merges), ("llama2", without_nul), ("mistral", without_prefix)],
    ],
)
def test_llama_cpp_gives_our_token_ids(work, family, change):
    model = LLAMA | {"vocab_size": 50304 if family == "gpt2" else 4096, "hidden_size": 8}
    source = None if family == "bytes" else families.folder_of(family, work.folder)
    folder = changed(work, trained_on_text(work, model).output / "model", source)
    if change:
        (folder / "tokenizer.json").write_text(json.dumps(change(json.loads((source / "tokenizer.json").read_text()))))
    text = unicodedata.normalize("NFC", SAMPLE) if family == "qwen2" else SAMPLE
    if family in ("llama2", "mistral", "gemma", "phi3"):
        # llama.cpp takes any token with such a name for a special one, and these may learn one as a word.
        special = [token.content for token in families.library_tokenizer(folder).get_added_tokens_decoder().values()]
        for marker in {"<|endoftext|>", "<|im_end|>", "<|eot_id|>"}.difference(special):
            text = text.replace(marker, marker.upper())
    assert_same_ids(work, folder, export(work, folder), f" {text}")


LLAMA3 = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32}
GEMMA = LLAMA | {"head_dim": 10, "query_pre_attn_scalar": 10, "sliding_window": 5}
MODELS = {
    "llama": LLAMA | {"tie_word_embeddings": True, "rope_theta": 500, "rms_norm_eps": 0.01},
    "biases": LLAMA | {"attention_bias": True, "mlp_bias": True},
    "llama3 scaling": LLAMA | {"head_dim": 16, "rope_scaling": {"rope_type": "llama3"} | LLAMA3},
    "linear scaling": LLAMA | {"model_type": "mistral", "rope_scaling": {"rope_type": "linear", "factor": 3}},
    "qwen2": LLAMA | {"model_type": "qwen2"},
    "yarn": LLAMA | {"model_type": "qwen3", "head_dim": 16, "rope_scaling": YARN, "max_position_embeddings": 64},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "gemma3": GEMMA
    | {"model_type": "gemma3_text", "num_hidden_layers": 7, "rope_local_base_freq": 20.0, "rope_theta": 90.0}
    | {"rope_scaling": {"rope_type": "linear", "factor": 3.0}},
    "phi3": LLAMA | {"model_type": "phi3"},
    "longrope": LLAMA
    | {"model_type": "phi3", "rope_scaling": LONGROPE, "original_max_position_embeddings": 16, "hidden_size": 32}
    | {"partial_rotary_factor": 0.75},
    "smollm3": LLAMA | {"model_type": "smollm3", "num_hidden_layers": 5},
    "bloom": BLOOM,
    "mixtral": LLAMA | {"model_type": "mixtral", "num_local_experts": 5},
    "qwen3_moe": LLAMA
    | {"model_type": "qwen3_moe", "num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 13}
    | {"norm_topk_prob": True},
    "gpt2": GPT2,
    "gpt2 with a head": GPT2 | {"tie_word_embeddings": False, "n_inner": 19, "layer_norm_epsilon": 0.01},
}


def assert_same_logits(work, folder, expected_of, tolerance=TOLERANCE):
    prompt, file, saved = "Wet cloth hangs on hooks until it is dry", export(work, folder, "--dtype=fp32"), work.path()
    llama_cpp("llama-debug", file, "-p", prompt, "--save-logits", "--logits-output-dir", saved, *EXACTLY)
    with torch.no_grad():
        expected = expected_of(torch.tensor([list(prompt.encode())])).logits[0, -1].numpy()
    logits = np.fromfile(saved / f"llamacpp-{file.stem}.bin", np.float32)
    assert np.abs(logits - expected).max() <= tolerance * np.abs(expected).max()


@needs_llama_cpp
@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_gives_transformers_logits(work, name):
    folder = trained_on_text(work, MODELS[name] | {"vocab_size": 256}, learning_rate=0.5).output / "model"
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **EAGER)
    # ggml looks GELU up in a table of fp16 values, whose precision is 2^-10.
    assert_same_logits(work, folder, model, 2**-10 if name.startswith(("gpt2", "gemma", "bloom")) else TOLERANCE)


@needs_llama_cpp
def test_llama_cpp_runs_internlm2_as_the_llama_that_it_rearranges(work):
    folder = trained_on_text(work, LLAMA | {"vocab_size": 256}, learning_rate=0.5).output / "model"
    other = changed(work, folder, model_type="internlm2", bias=False, architectures=None)
    arrays.save(other / "model.safetensors", as_internlm2(arrays.load(folder / "model.safetensors"), 2, 6))
    assert_same_logits(work, other, transformers.AutoModelForCausalLM.from_pretrained(folder))


@needs_llama_cpp
def test_llama_cpp_runs_a_real_model_as_generate_does(work):
    folder = model_folder("HuggingFaceTB/SmolLM2-135M-Instruct", weights=True)
    file, question = export(work, folder), "What is the capital of France?"
    assert_same_ids(work, folder, file, SAMPLE)
    ours = host("generate", folder, "--chat", "--prompt", question, "--max-tokens=32").stdout
    chat = ["--jinja", "-cnv", "-st", "-p", question, "--no-display-prompt", "-n", "32", "--temp", "0"]
    theirs = llama_cpp("llama-completion", file, *chat, *EXACTLY)
    assert "Paris" in ours and theirs.strip() == f"{ours.strip()} [end of text]"
    file.unlink()
