"""Adapters train as PEFT's do, and each side loads the other's folders."""

import json
import warnings

import bitsandbytes.functional as bnb
import numpy as np
import peft
import pytest
import torch
import transformers

from support import arrays, pytorch
from support.compare import TOLERANCE, assert_same_weights
from support.samples import GPT2, LLAMA, VIT, images, ragged
from support.tenter import host

pytestmark = pytest.mark.filterwarnings("ignore")

TIED = LLAMA | {"tie_word_embeddings": True, "pad_token_id": 3}
BIASED = LLAMA | {"attention_bias": True, "mlp_bias": True}
PICTURES = VIT | {"image_size": 6, "num_channels": 2}
ALL = {"target_modules": "all-linear"}
CASES = {
    "all-linear": (LLAMA, ALL | {"r": 3, "lora_alpha": 5}),
    "rslora": (LLAMA, {"target_modules": ["q_proj", "mlp.down_proj"], "r": 5, "use_rslora": True}),
    "regex": (LLAMA, {"target_modules": r".*\.1\.self_attn\.[kv]_proj"}),
    "patterns": (LLAMA, ALL | {"rank_pattern": {"1.mlp.up_proj": 2, "[qk]_proj": 3}, "alpha_pattern": {"o_proj": 1}}),
    "layers": (LLAMA, {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [1]}),
    "excluded": (LLAMA, {"target_modules": ["q_proj", "up_proj"], "exclude_modules": ["0.mlp.up_proj"]}),
    "dora": (BIASED, ALL | {"use_dora": True}),
    "biases": (BIASED, {"target_modules": ["v_proj"], "bias": "all"}),
    "own-biases": (BIASED, {"target_modules": ["v_proj"], "bias": "lora_only"}),
    "saved": (TIED, {"target_modules": ["o_proj"], "modules_to_save": ["embed_tokens", "lm_head", "norm", "1.mlp"]}),
    "saved-head": (TIED, {"target_modules": ["o_proj"], "modules_to_save": ["lm_head"]}),
    "embedding": (TIED, {"target_modules": ["embed_tokens", "lm_head"]}),
    "embedding-dora": (LLAMA, {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True}),
    "gpt2": (GPT2, ALL),
    "gpt2-dora": (GPT2, {"target_modules": ["c_attn", "c_proj", "wpe"], "use_dora": True}),
    "vit": (PICTURES, ALL | {"modules_to_save": ["classifier"]}),
    "vit-patches": (PICTURES, {"target_modules": ["projection", "q_proj"], "use_dora": True}),
}
SGD = {"optim": "sgd", "learning_rate": 0.1, "max_steps": 4, "batch_size": 4, "shuffle": False}


def fields_for(config):
    return images(8) if config["model_type"] == "vit" else ragged(8, 9)


def adapted(model, options):
    """With no factor left at zero."""
    model = peft.get_peft_model(model, peft.LoraConfig(**options))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += parameter.requires_grad * 0.05 * torch.randn_like(parameter)
    return model


def saved(model, folder):
    model.save_pretrained(folder, save_embedding_layers=False)
    tensors = arrays.load(folder / "adapter_model.safetensors")
    return {name: values for name, values in tensors.items() if "original_module" not in name}


def logits(model, fields):
    with torch.no_grad():
        return model.eval()(**{k: v for k, v in pytorch.tensors(fields).items() if k != "labels"}).logits.numpy()


def assert_same_logits(one, other, fields):
    wanted = logits(other, fields)
    np.testing.assert_allclose(logits(one, fields), wanted, atol=TOLERANCE * np.abs(wanted).max())


def load_adapter(base, folder):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        return peft.PeftModel.from_pretrained(pytorch.load(base), folder)


def follow(work, model, fields, settings):
    """Goes on from the PEFT model's folder, on both sides."""
    start = work.path("-adapter")
    model.save_pretrained(start)
    run = work.train(SGD | {"model": {"path": str(start)}, "train_dataset": work.dataset(**fields)} | settings)
    log = pytorch.train(model, fields, SGD)
    np.testing.assert_allclose(run.column("loss"), log["loss"], rtol=TOLERANCE)
    np.testing.assert_allclose(run.column("grad_norm"), log["grad_norm"], rtol=TOLERANCE)
    assert_same_weights(run.weights(), saved(model, work.path("-theirs")))
    return run


def new_base(work, config, dtype=torch.float32):
    pytorch.new_model(config).to(dtype).save_pretrained(base := work.path("-base"))
    return base


@pytest.mark.parametrize("case", CASES)
def test_going_on_from_their_folder_trains_as_peft_and_the_result_loads_and_merges(work, case):
    config, options = CASES[case]
    base, fields = new_base(work, config), fields_for(config)
    model = adapted(pytorch.load(base), options)
    run = follow(work, model, fields, {})
    assert_same_logits(load_adapter(base, run.output / "adapter"), model, fields)
    merged = work.path("-merged")
    assert host("export", run.output, merged).returncode == 0
    assert_same_logits(pytorch.load(merged), model, fields)


@pytest.mark.parametrize("case", CASES)
def test_a_new_adapter_has_the_tensors_of_peft_and_changes_nothing_at_first(work, case):
    config, options = CASES[case]
    base, fields = new_base(work, config), fields_for(config)
    settings = {"model": {"path": str(base)}, "train_dataset": work.dataset(**fields), "hooks": [{"lora": options}]}
    run = work.train(settings | {"max_steps": 0})
    theirs = saved(peft.get_peft_model(pytorch.load(base), peft.LoraConfig(**options)), work.path("-theirs"))
    assert {name: values.shape for name, values in run.weights().items()} == {n: v.shape for n, v in theirs.items()}
    for name, values in run.weights().items():
        if name.endswith("lora_A.weight"):
            assert 0.7 < np.abs(values).max() * np.sqrt(values[0].size) <= 1
        elif not name.endswith("lora_embedding_B"):
            np.testing.assert_allclose(values, theirs[name], rtol=TOLERANCE, err_msg=name)
    assert_same_logits(load_adapter(base, run.output / "adapter"), pytorch.load(base), fields)


@pytest.mark.parametrize("dora", [False, True])
def test_dropout_touches_only_the_input_of_the_adapter(work, dora):
    """At a probability of 1 no mask is random."""
    model = adapted(pytorch.load(new_base(work, BIASED)), ALL | {"lora_dropout": 1.0, "use_dora": dora, "bias": "all"})
    follow(work, model, ragged(8, 9), {})


def test_a_new_head_is_trained_and_saved_unasked(work):
    base, fields = new_base(work, PICTURES), images(8, classes=7)
    data = work.dataset(**fields)
    settings = {"model": {"path": str(base), "num_labels": 7}, "train_dataset": data, "eval_dataset": data}
    run = work.train(SGD | settings | {"hooks": [{"lora": {"target_modules": ["query", "value"]}}]})
    model = transformers.AutoModelForImageClassification.from_pretrained(
        base, num_labels=7, ignore_mismatched_sizes=True
    )
    with torch.no_grad():
        loss = peft.PeftModel.from_pretrained(model, run.output / "adapter")(**pytorch.tensors(fields)).loss.item()
    assert run.column("loss", "eval")[-1] == pytest.approx(loss, rel=TOLERANCE)
    alone = work.evaluate({"model": {"path": str(run.output / "adapter")}, "eval_dataset": data})
    assert alone["loss"] == pytest.approx(loss, rel=TOLERANCE)


def test_transformers_finds_the_base_of_our_folder(work):
    base, fields = new_base(work, LLAMA), ragged(8, 9)
    run = work.train(SGD | {"model": {"path": str(base)}, "train_dataset": work.dataset(**fields), "hooks": ["lora"]})
    folder = run.output / "adapter"
    for kind in (peft.AutoPeftModelForCausalLM, transformers.AutoModelForCausalLM):
        assert_same_logits(kind.from_pretrained(folder), load_adapter(base, folder), fields)


def matrices(model):
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | transformers.Conv1D) and name not in ("lm_head", "classifier"):
            yield name, module.weight.data if isinstance(module, torch.nn.Linear) else module.weight.data.T


@pytest.mark.parametrize("config", [BIASED, GPT2, PICTURES], ids=["llama", "gpt2", "vit"])
@pytest.mark.parametrize("dora", [False, True])
def test_nf4_is_peft_on_the_weights_that_bitsandbytes_dequantizes(work, config, dora):
    model = pytorch.load(new_base(work, config, torch.bfloat16), dtype=torch.float32)
    for _, weight in matrices(model):
        weight.copy_(bnb.dequantize_4bit(*bnb.quantize_4bit(weight.contiguous(), blocksize=64, quant_type="nf4")))
    options = ALL | {"use_dora": dora, "exclude_modules": ["classifier"]}
    follow(work, adapted(model, options), fields_for(config), {"frozen_dtype": "nf4"})


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_16_bit_weights_are_peft_on_the_rounded_weights(work, name, dtype):
    model = pytorch.load(new_base(work, BIASED))
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype).float()
    follow(work, adapted(model, ALL), ragged(8, 9), {"frozen_dtype": name})


@pytest.mark.parametrize(
    ("config", "kind", "nested", "dtype"),
    [(LLAMA, "nf4", False, torch.float32), (GPT2, "nf4", True, torch.bfloat16), (BIASED, "fp4", True, torch.float16)],
)
def test_a_folder_that_bitsandbytes_has_quantized_gives_its_weights(work, config, kind, nested, dtype):
    how = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=nested)
    base, fields = new_base(work, config, dtype), ragged(8, 9)
    quantized = pytorch.model_class(config["model_type"]).from_pretrained(base, quantization_config=how, dtype=dtype)
    quantized.save_pretrained(folder := work.path("-4-bit"))
    model = pytorch.load(base, dtype=torch.float32)
    for name, weight in matrices(model):
        codes = quantized.get_submodule(name).weight
        weight.copy_(bnb.dequantize_4bit(codes.data, codes.quant_state))
    plain = work.path("-plain")
    assert host("export", folder, plain).returncode == 0
    assert_same_weights(arrays.load(plain / "model.safetensors"), pytorch.saved_weights(model, work.path()), 1e-6)
    assert "quantization_config" not in json.loads((plain / "config.json").read_text())
    model.name_or_path = str(folder)
    follow(work, adapted(model, ALL), fields, {})
