"""Model folders as transformers writes them, and ours as it reads them."""

import inspect
import json

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from support import arrays, pytorch
from support.compare import TOLERANCE
from support.samples import GPT2, LLAMA, VIT, image_run, images, ragged, text_run
from support.tenter import host


def loss_of(model, fields):
    return pytest.approx(model.eval()(**pytorch.tensors(fields)).loss.item(), rel=TOLERANCE)


def our_loss(work, folder, fields):
    return work.evaluate({"model": {"path": str(folder)}, "eval_dataset": work.dataset(**fields)})["loss"]


@pytest.mark.parametrize(("kind", "fields"), [(text_run, ragged()), (image_run, images())])
def test_transformers_loads_a_model_trained_from_scratch(work, kind, fields):
    run = work.train(kind(work, fields, eval_dataset=work.dataset(**fields)))
    assert run.column("loss", "eval")[-1] == loss_of(pytorch.load(run.output / "model"), fields)


@pytest.mark.parametrize("config", [GPT2 | {"n_embd": 64, "vocab_size": 99}, VIT | {"hidden_size": 96}])
def test_new_weights_have_transformers_spread(work, config):
    config = config | {"initializer_range": 0.02}
    run = work.train((image_run if "patch_size" in config else text_run)(work, model=config, max_steps=0))
    loaded = transformers.AutoConfig.from_pretrained(run.output / "model")
    torch.manual_seed(0)
    theirs = pytorch.saved_weights(pytorch.model_class(config["model_type"]).from_config(loaded), work.path())
    for name, values in run.weights().items():
        four_errors = 4 * theirs[name].std() * np.sqrt(2 / values.size)
        assert abs(values.mean() - theirs[name].mean()) <= four_errors, name
        assert abs(values.std() - theirs[name].std()) <= four_errors, name


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_sharded_half_precision_folder_loads_and_is_exported_as_fp32(work, dtype):
    model, folder = pytorch.new_model(GPT2).to(dtype), work.path()
    model.save_pretrained(folder, max_shard_size="4KB")
    assert (folder / "model.safetensors.index.json").exists()
    assert our_loss(work, folder, ragged()) == loss_of(model.float(), ragged())
    exported = work.train(text_run(work, model={"path": str(folder)})).output / "model"
    assert pytorch.load(exported).dtype == torch.float32
    assert (exported / "generation_config.json").read_text() == (folder / "generation_config.json").read_text()


def test_gpt2_loads_without_the_name_prefix_and_with_mask_buffers(work):
    model, folder = pytorch.new_model(GPT2), work.path()
    weights = {name.removeprefix("transformer."): v for name, v in pytorch.saved_weights(model, folder).items()}
    arrays.save(folder / "model.safetensors", weights | {"h.0.attn.bias": np.ones((1, 1, 4, 4), np.float32)})
    assert our_loss(work, folder, ragged()) == loss_of(model, ragged())


@pytest.mark.parametrize("tokenizer", ["bytes", "chars"])
def test_transformers_tokenizes_as_the_run_did(work, tmp_path, tokenizer):
    text = "Où est\tle café?\n  — Là, 猫!"
    (tmp_path / "input.txt").write_text(text)
    length = len(text.encode() if tokenizer == "bytes" else text) - 1
    dataset = {"type": "text", "path": str(tmp_path / "input.txt"), "seq_len": length}
    model = {key: value for key, value in GPT2.items() if key != "vocab_size"}
    run, (batch,) = work.spy(text_run(work, model=model, train_dataset=dataset, tokenizer=tokenizer, max_steps=1))
    theirs = transformers.AutoTokenizer.from_pretrained(run.output / "model")
    assert theirs.encode(text)[:-1] == batch["input_ids"][0].tolist()
    assert theirs.decode(theirs.encode(text)) == text


LINEAR = {"rope_type": "linear", "factor": 3.0}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA_3 |= {"original_max_position_embeddings": 64}
SPELLINGS = {
    "4": {"rope_theta": 50.0, "rope_scaling": LLAMA_3},
    "5": {"rope_parameters": LLAMA_3 | {"rope_theta": 50.0}},
}
SPELLINGS["both"] = SPELLINGS["4"] | SPELLINGS["5"]


def llama_folder(work, keys):
    folder = work.path()
    pytorch.new_model(LLAMA).save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"]
    (folder / "config.json").write_text(json.dumps(config | keys))
    return folder


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"rope_theta": 7}, LLAMA_3 | {"rope_theta": 7.0}),
        ({"rope_parameters": {"rope_theta": 7}}, LLAMA_3 | {"rope_theta": 7.0}),
        ({"rope_scaling": {"factor": 2}}, LLAMA_3 | {"factor": 2.0, "rope_theta": 50.0}),
        ({"rope_scaling": LINEAR}, LINEAR | {"rope_theta": 50.0}),
        ({"rope_parameters": LINEAR, "rope_theta": 7}, LINEAR | {"rope_theta": 7.0}),
        ({"rope_scaling": None}, {"rope_type": "default", "rope_theta": 50.0}),
    ],
    ids=str,
)
def test_a_run_file_overrides_the_rotary_keys_in_either_spelling(work, spelling, given, meant):
    model, fields = {"path": str(llama_folder(work, SPELLINGS[spelling]))} | given, ragged()
    run = work.train(text_run(work, model=model, eval_dataset=work.dataset(**fields), max_steps=1, learning_rate=0))
    for folder in llama_folder(work, {"rope_parameters": meant}), run.output / "model":
        assert run.column("loss", "eval")[0] == loss_of(pytorch.load(folder), fields)
    assert transformers.AutoConfig.from_pretrained(run.output / "model").rope_parameters == meant


def test_a_configs_own_original_context_overrides_that_of_the_scaling(work):
    folder = llama_folder(work, SPELLINGS["5"] | {"original_max_position_embeddings": 8})
    assert our_loss(work, folder, ragged()) == loss_of(pytorch.load(folder), ragged())
    assert our_loss(work, folder, ragged()) != loss_of(pytorch.load(llama_folder(work, SPELLINGS["5"])), ragged())


@pytest.mark.parametrize("size", ["3KB", "10KB"])
def test_exports_are_sharded_as_transformers_shards_them_and_it_loads_a_sharded_checkpoint(work, size):
    """At 3 KB, some tensors are larger than a shard. transformers has its own order of tensors, so it is given ours."""
    fields, exported = ragged(), work.path("-export")
    whole = work.train(text_run(work, fields))
    run = work.train(text_run(work, fields, max_shard_size=size, eval_dataset=work.dataset(**fields)))
    assert host("export", whole.output, exported, "--max-shard-size", size).returncode == 0
    tensors = {name: torch.tensor(values) for name, values in whole.weights().items()}
    wanted = huggingface_hub.split_torch_state_dict_into_shards(tensors, max_shard_size=size)
    for folder in (run.output / "checkpoints/step-4", run.output / "model", exported):
        index = json.loads((folder / "model.safetensors.index.json").read_text())
        model = pytorch.load(folder)
        metadata = {"total_parameters": model.num_parameters()} | wanted.metadata
        assert index == {"metadata": metadata, "weight_map": wanted.tensor_to_filename}
        assert run.column("loss", "eval")[-1] == loss_of(model, fields)
    default = inspect.signature(transformers.PreTrainedModel.save_pretrained).parameters["max_shard_size"].default
    assert f"({default})" in host("--help").stdout
