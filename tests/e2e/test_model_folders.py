"""What would give another model in transformers is refused by name."""

import json
import shutil

import pytest

from support import arrays
from support.samples import GPT2, LLAMA, VIT, image_run, text_run
from support.tenter import Workspace, host

MODELS = {"gpt2": GPT2, "llama": LLAMA, "vit": VIT}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("models"))
    return {name: work.train(run_of(work, name, model)) for name, model in MODELS.items()}


def run_of(work, name, model):
    return (image_run if name == "vit" else text_run)(work, model=model, max_steps=1)


def amended(work, run, **keys):
    folder = shutil.copytree(run.output / "model", work.path())
    (folder / "config.json").write_text(json.dumps(run.config() | keys))
    return folder


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gpt2", "architectures", ["GPT2ForTokenClassification"]),
        ("gpt2", "architectures", ["GPT2DoubleHeadsModel"]),
        ("llama", "architectures", ["LlamaForQuestionAnswering"]),
        ("llama", "architectures", ["LlamaRewardModel", "LlamaForCausalLM"]),
        ("gpt2", "is_causal", False),
        ("llama", "is_causal", False),
        ("vit", "is_causal", True),
        ("gpt2", "num_attention_heads", 7),
        ("gpt2", "num_hidden_layers", 1),
        ("llama", "partial_rotary_factor", 0.5),
        ("llama", "per_layer_config", {"0": {"rms_norm_eps": 0.5}}),
        ("vit", "quantization_config", {"quant_method": "bitsandbytes", "load_in_8bit": True}),
        ("gpt2", "transformers_weights", "other.safetensors"),
        ("gpt2", "configuration_files", ["config.4.0.0.json"]),
    ],
    ids=str,
)
def test_a_key_that_changes_the_model_is_refused_until_the_run_file_drops_it(work, runs, name, key, value):
    model = {"path": str(amended(work, runs[name], **{key: value}))}
    assert f": {key} " in work.refusal(run_of(work, name, model))
    assert work.train(run_of(work, name, model | {key: None})).config() == runs[name].config()


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("gpt2", {"architectures": ["GPT2Model"], "num_attention_heads": 2, "is_causal": "true"}),
        ("llama", {"architectures": ["LLaMAForCausalLM"], "partial_rotary_factor": 1, "quantization_config": None}),
        ("llama", {"architectures": ["LlamaModel"], "transformers_weights": "model.safetensors"}),
    ],
    ids=str,
)
def test_a_value_that_changes_nothing_is_accepted(work, runs, name, keys):
    run = work.train(run_of(work, name, {"path": str(amended(work, runs[name], **keys))}))
    assert run.config()["architectures"] == runs[name].config()["architectures"] and "warning" not in run.stderr


def test_code_of_the_folders_own_gets_a_warning(work, runs):
    folder = amended(work, runs["llama"], auto_map={"AutoModelForCausalLM": "own.Model"})
    assert "auto_map names code" in work.train(run_of(work, "llama", {"path": str(folder)})).stderr


def test_a_base_that_rope_scaling_hides_in_transformers_must_be_given(work, runs):
    keys = {"rope_parameters": {"rope_theta": 50}, "rope_scaling": {"type": "linear", "factor": 2}, "rope_theta": None}
    model = {"path": str(amended(work, runs["llama"], **keys))}
    assert "rope_scaling hides rope_parameters.rope_theta (50)" in work.refusal(run_of(work, "llama", model))
    assert work.train(run_of(work, "llama", model | {"rope_theta": 70})).config()["rope_parameters"]["rope_theta"] == 70


def test_a_rope_factor_with_no_type_gets_a_warning(work):
    run = work.train(run_of(work, "llama", LLAMA | {"rope_scaling": {"factor": 2}}))
    assert "a factor but no rope_type" in run.stderr


@pytest.mark.parametrize("name", ["model.ggml", "model.safetensors", "model.ONNX"])
def test_export_makes_no_folder_where_a_file_was_asked_for(work, runs, name):
    done = host("export", runs["gpt2"].output, work.folder / name)
    assert done.returncode == 2 and "file is not implemented" in done.stderr and not (work.folder / name).exists()
    assert host("export", runs["gpt2"].output, f"{work.folder / name}/").returncode == 0
    assert arrays.load(work.folder / name / "model.safetensors").keys() == runs["gpt2"].weights().keys()
