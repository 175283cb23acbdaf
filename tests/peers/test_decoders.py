"""Each family of decoders trains, generates and takes an adapter as in transformers and PEFT, which load the export."""

import copy
import json

import numpy as np
import peft
import pytest
import torch
import transformers

from support import arrays, pytorch
from support.compare import TOLERANCE, assert_same_weights
from support.decoders import DECODERS, FAMILIES, as_internlm2
from support.exports import trained_on_text
from support.pytorch import EAGER
from support.samples import ragged, text_run
from support.tenter import host

KNOWN = [name for name in DECODERS if name != "internlm2"]  # to transformers


def new_model(name):
    return pytorch.new_model(copy.deepcopy(DECODERS[name]) | EAGER)


def fields_for(name):
    return ragged(7, 21, DECODERS[name]["vocab_size"])


def settings_for(work, name, folder, **changes):
    """A router's loss is that of a whole batch in transformers."""
    whole = DECODERS[name].get("output_router_logits")
    settings = text_run(work, fields_for(name), model={"path": str(folder)}, learning_rate=0.05, weight_decay=0.1)
    return settings | {"micro_batch_size": "auto" if whole else 2} | changes


def assert_same_log(run, log):
    for key in "loss", "grad_norm":
        np.testing.assert_allclose(run.column(key), log[key], rtol=TOLERANCE, err_msg=key)


def loss_of(model, name):
    with torch.no_grad():
        return model.eval()(**pytorch.tensors(fields_for(name))).loss.item()


@pytest.mark.parametrize("name", KNOWN)
def test_training_and_the_export_match(work, name):
    model, folder = new_model(name), work.path()
    model.save_pretrained(folder)
    settings = settings_for(work, name, folder)
    run = work.train(settings)
    assert_same_log(run, pytorch.train(model, fields_for(name), settings))
    assert_same_weights(run.weights(), pytorch.saved_weights(model, work.path()))
    assert "warning" not in run.stderr
    assert loss_of(pytorch.load(run.output / "model", **EAGER), name) == pytest.approx(loss_of(model, name), rel=1e-5)


@pytest.mark.parametrize("name", KNOWN)
def test_a_config_as_transformers_4_spelt_it_means_the_same_and_so_does_its_export(work, name):
    data = work.dataset(**fields_for(name))
    run = work.train(
        text_run(work, model=DECODERS[name], train_dataset=data, eval_dataset=data, batch_size=7, max_steps=1)
    )
    exported, fresh = pytorch.load(run.output / "model", **EAGER), new_model(name)
    fresh.load_state_dict(exported.state_dict())
    for model in exported, fresh:
        assert loss_of(model, name) == pytest.approx(run.column("loss", "eval")[0], rel=1e-5)


@pytest.mark.parametrize("name", ["llama-yarn", *(name for name in FAMILIES if name in KNOWN)])
def test_a_classifier_trains_as_in_transformers(work, name):
    kind, folder = transformers.AutoModelForSequenceClassification, work.path()
    model = pytorch.new_model(copy.deepcopy(DECODERS[name]) | EAGER | {"num_labels": 3, "pad_token_id": 3}, kind)
    model.save_pretrained(folder)
    fields = fields_for(name)
    fields |= {"input_ids": np.where(fields["attention_mask"], fields["input_ids"], 3), "labels": np.arange(7) % 3}
    settings = settings_for(work, name, folder, train_dataset=work.dataset(**fields), max_steps=2)
    run = work.train(settings)
    assert_same_log(run, pytorch.train(model, fields, settings))
    assert type(pytorch.load(run.output / "model", kind)).__name__ == run.config()["architectures"][0]


def test_capped_logits_that_a_hook_uses_have_the_same_gradient(work):
    model, folder = new_model("gemma2-wide"), work.path()
    model.save_pretrained(folder)
    settings = settings_for(work, "gemma2-wide", folder)
    assert_same_log(work.spy(settings)[0], pytorch.train(model, fields_for("gemma2-wide"), settings))


def test_the_routers_figures_are_transformers(work):
    model, folder = new_model("mixtral"), work.path()
    model.save_pretrained(folder)
    line = work.train(settings_for(work, "mixtral", folder, batch_size=7, max_steps=1)).lines()[0]
    inputs = pytorch.tensors(fields_for("mixtral"))
    outputs, kept = model(**inputs), inputs["attention_mask"].flatten().bool()
    picks = torch.stack([logits[kept].topk(2).indices.flatten().bincount() for logits in outputs.router_logits])
    loads = picks / picks.float().mean()
    assert line["aux_loss"] == pytest.approx(outputs.aux_loss.item(), rel=1e-5)
    assert line["expert_load_max"] == pytest.approx(loads.amax(1).mean().item(), rel=1e-5)
    assert line["expert_load_min"] == pytest.approx(loads.amin(1).mean().item(), rel=1e-5)


@pytest.mark.parametrize("bias", [False, True])
def test_internlm2_is_a_llama_with_its_weights_rearranged(work, bias):
    config, folder = DECODERS["internlm2"] | {"bias": bias}, work.path()
    model = pytorch.new_model(copy.deepcopy(config) | {"model_type": "llama", "attention_bias": bias})
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | {"architectures": ["InternLM2ForCausalLM"]}))
    arrays.save(folder / "model.safetensors", as_internlm2(pytorch.saved_weights(model, work.path()), 2, 6))
    settings = settings_for(work, "internlm2", folder)
    run = work.train(settings)
    assert_same_log(run, pytorch.train(model, fields_for("internlm2"), settings))
    assert_same_weights(run.weights(), as_internlm2(pytorch.saved_weights(model, work.path()), 2, 6))
    assert run.config()["rope_scaling"] == config["rope_scaling"]  # its own code takes these two keys and no other


@pytest.mark.parametrize("name", [name for name in FAMILIES if name in KNOWN])
def test_peft_loads_an_adapter_on_all_linear_layers(work, name):
    model, folder = new_model(name), work.path()
    model.save_pretrained(folder)
    settings = settings_for(work, name, folder, hooks=[{"lora": {"r": 3}}], learning_rate=0.5)
    run = work.train(settings | {"batch_size": 7, "eval_dataset": settings["train_dataset"]})
    before = loss_of(model, name)
    after = loss_of(peft.PeftModel.from_pretrained(pytorch.load(folder, **EAGER), run.output / "adapter"), name)
    assert after == pytest.approx(run.column("loss", "eval")[-1], rel=1e-5) and after < 0.99 * before


@pytest.mark.parametrize("name", [*(name for name in FAMILIES if name in KNOWN), "phi3-short"])
def test_greedy_text_is_transformers(work, name):
    """Phi-3's texts outgrow its original context on the way. Each token of theirs is made without a cache."""
    config = DECODERS[name] | {"vocab_size": 256, "output_router_logits": False}
    config = {key: value for key, value in config.items() if key in DECODERS[name] and "token_id" not in key}
    folder = trained_on_text(work, config, learning_rate=1e-4).output / "model"
    weights = {key: np.array(values) for key, values in arrays.load(folder / "model.safetensors").items()}
    for values in weights.values():
        if values.shape[0] == 256:
            values[:32], values[127:] = 0, 0  # so that all it says is printable
    arrays.save(folder / "model.safetensors", weights)
    prompts, file = ["Wet cloth hangs on the hooks", "Dry", "Until it is"], work.path(".jsonl")
    file.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
    done, model = host("generate", folder, "--prompts", file, "--max-tokens=12"), pytorch.load(folder, **EAGER)
    assert done.returncode == 0, done.stderr
    for prompt, line in zip(prompts, done.stdout.splitlines(), strict=True):
        tokens = list(prompt.encode())
        for _ in range(12):
            tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
        assert prompt + json.loads(line)["completion"] == bytes(tokens).decode()
