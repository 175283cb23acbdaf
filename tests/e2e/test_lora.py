"""Adapters compose with the rest of a run, and their folders serve wherever a model's does."""

import json
import shutil

import numpy as np
import pytest

from support import arrays, ranks
from support.adapters import adapter_run, elsewhere, lose_the_end, new_base
from support.compare import TOLERANCE, assert_same_run
from support.emulator import emulated, needs_toolkit
from support.examples import example_plugins
from support.plugins import from_template, once
from support.ranks import layout, needs_mpi
from support.samples import GPT2, LLAMA, ids, image_run, text_run
from support.tenter import Workspace, host

MODELS = {"llama": LLAMA | {"tie_word_embeddings": True, "attention_bias": True}, "gpt2": GPT2}
EVERYTHING = {"use_dora": True, "lora_dropout": 0.2, "modules_to_save": ["lm_head"], "bias": "lora_only"}
NF4 = {"frozen_dtype": "nf4"}


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("bases"))
    return {name: new_base(work, config) for name, config in MODELS.items()}


def score(work, settings, folder, *arguments, **changes):
    return work.evaluate(
        {"model": {"path": str(folder)}, "eval_dataset": settings["eval_dataset"], "batch_size": 5} | changes,
        *arguments,
    )["loss"]


def test_neither_the_output_nor_a_checkpoint_has_the_base(work, bases):
    run = work.train(adapter_run(work, bases["llama"], optim="adamw", hooks=["ema", "keep-best"]))
    files = list(run.output.rglob("*.safetensors"))
    names = [name for file in files for name, values in arrays.load(file).items() if values.dtype == np.float32]
    assert len(files) == 3 and all(".lora_" in name for name in names)
    assert not (run.output / "model").exists() and f"the adapter is in {run.output}/adapter" in run.stderr


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("change", "tolerance"), [({"gradient_checkpointing": True}, 0), ({"micro_batch_size": 2}, TOLERANCE)], ids=str
)
def test_recomputation_and_micro_batches_change_nothing(work, bases, name, change, tolerance):
    settings = adapter_run(work, bases[name], EVERYTHING, **NF4)
    assert_same_run(work.train(settings), work.train(elsewhere(work, settings | change)), tolerance)


def test_the_products_of_a_layer_get_masks_of_their_own(work, bases):
    """With one token, the inputs that dropout has removed are those whose column of A got no gradient."""
    one = {"input_ids": ids(1, 2), "labels": ids(1, 2)}
    settings = adapter_run(work, bases["llama"], {"lora_dropout": 0.5, "target_modules": ["gate_proj", "up_proj"]})
    runs = [
        work.train(elsewhere(work, settings | {"train_dataset": work.dataset(**one), "max_steps": steps}))
        for steps in (1, 2)
    ]
    names = [f"base_model.model.model.layers.1.mlp.{name}_proj.lora_A.weight" for name in ("gate", "up")]
    gate, up = [(runs[0].weights()[name] == runs[1].weights()[name]).all(0) for name in names]
    assert 0 < gate.sum() < gate.size and (gate != up).any()


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("frozen", ["auto", "fp32", "nf4"])
def test_mixed_precision_tracks_fp32(work, bases, dtype, frozen):
    settings = adapter_run(work, bases["gpt2"], EVERYTHING, frozen_dtype=frozen)
    low = work.train(elsewhere(work, settings | {"mixed_precision": {dtype: True, "initial_scale": 64}}))
    np.testing.assert_allclose(low.column("loss"), work.train(settings).column("loss"), rtol=0.02)


@needs_toolkit
@pytest.mark.parametrize(("name", "frozen"), [("llama", "auto"), ("gpt2", "nf4")])
def test_the_emulated_gpu_matches_the_cpu(work, bases, name, frozen):
    settings = adapter_run(work, bases[name], EVERYTHING, frozen_dtype=frozen, max_steps=2, eval_dataset=None)
    gpu = work.train(elsewhere(work, settings | {"device": "cuda"}), env=emulated())
    assert_same_run(gpu, work.train(settings | {"device": "cpu"}))


@needs_mpi
@pytest.mark.parametrize(
    ("name", "spread", "lora"),
    [
        ("llama", layout(data=2, zero_1=True), EVERYTHING),
        ("llama", layout(tensor=2, sequence_parallel=True), {"target_modules": ["all-linear", "embed_tokens"]}),
        ("llama", layout(tensor=2, pipeline=2), EVERYTHING),
        ("gpt2", layout(tensor=2), EVERYTHING),
    ],
    ids=["zero", "sequence", "tensor-pipeline", "tensor"],
)
def test_every_layout_gives_the_result_of_one_process(work, bases, name, spread, lora):
    settings = adapter_run(work, bases[name], lora, hooks=["ema", "meddler"], **NF4)
    del settings["output_dir"]
    ranks.assert_as_one_process(work, settings, spread)


@pytest.mark.parametrize("hooks", [["ema"], ["keep-best"]])
def test_a_resumed_run_is_the_unbroken_one(work, bases, hooks):
    settings = adapter_run(work, bases["llama"], EVERYTHING, optim="adamw", save_steps=2, hooks=hooks, **NF4)
    whole = work.train(elsewhere(work, settings))
    lose_the_end(work.train(settings), 4)
    resumed = work.train(settings, "--resume")
    assert "from the checkpoint of step 2" in resumed.stderr
    assert_same_run(resumed, whole, 0)
    assert "nothing to resume" in work.train(settings, "--resume").stderr


def test_a_resume_follows_a_base_that_has_moved_and_refuses_one_that_has_changed(work, bases):
    base = shutil.copytree(bases["llama"], work.path())
    settings = adapter_run(work, base, save_steps=2)
    lose_the_end(work.train(settings), 4)
    moved = shutil.copytree(base, work.path())
    shutil.copy(new_base(work, MODELS["llama"], seed=1) / "model.safetensors", base)
    assert "the base has other weights" in work.refusal(settings, "--resume")
    assert work.train(settings | {"model": {"path": str(moved)}}, "--resume").column("step") == [1, 2, 3, 4]


@pytest.mark.parametrize("name", MODELS)
def test_eval_and_a_merged_export_give_the_loss_of_the_run(work, bases, name):
    settings = adapter_run(work, bases[name], EVERYTHING, hooks=["ema"])
    run = work.train(settings)
    for source in (run.output, run.output / "adapter"):
        assert host("export", source, merged := work.path()).returncode == 0
        assert json.loads((merged / "config.json").read_text())["tie_word_embeddings"] is False
        assert score(work, settings, merged) == pytest.approx(run.column("loss", "eval")[-1], rel=TOLERANCE)
    assert score(work, settings, run.output / "adapter") == run.column("loss", "eval")[-1]
    by_run_file = work.evaluate(settings, "--set", f"model.path={run.output}/adapter", "--no-hook", "ema")
    assert by_run_file["loss"] == run.column("loss", "eval")[-1] != score(work, settings, bases[name])


@once
def test_generate_plan_and_a_teacher_take_an_adapter(work):
    (text := work.path(".txt")).write_text("abcabcabd" * 30)
    data = {"train_dataset": {"type": "text", "path": str(text), "seq_len": 9}}
    base = new_base(work, LLAMA | {"vocab_size": 256}, **data)
    settings = adapter_run(work, base, **data, optim="adamw", learning_rate=0.03, max_steps=40, eval_dataset=None)
    adapter = work.train(settings).output / "adapter"
    assert host("generate", adapter, "--prompt", "abca", "--max-tokens", 5).stdout == "bcabd\n"
    assert (
        "around_linear          lora"
        in host("plan", work.run_file(settings | {"model": {"path": str(adapter)}})).stdout
    )
    merged = work.path()
    assert host("export", adapter, merged).returncode == 0
    students = [
        work.train(
            text_run(work, model={"path": str(base)}, hooks=[{"distill": {"teacher": str(teacher)}}], **data),
            "--plugin-dir",
            example_plugins(),
        )
        for teacher in (adapter, merged)
    ]
    assert_same_run(*students)


def test_packed_samples_train_as_they_do_apart(work):
    (file := work.path(".jsonl")).write_text("".join(json.dumps({"text": "abcdefg"[: 3 + i]}) + "\n" for i in range(4)))
    data = {"type": "jsonl", "path": str(file), "seq_len": 16}
    base = new_base(work, GPT2 | {"vocab_size": 256}, train_dataset=data)
    runs = [work.train(adapter_run(work, base, train_dataset=data | {"packing": packing})) for packing in (False, True)]
    assert "2 samples to train on" in runs[1].stderr
    assert_same_run(*runs)


def test_going_on_keeps_the_settings_of_the_folder(work, bases):
    settings = adapter_run(work, bases["llama"], {"use_rslora": True, "target_modules": ".*1.*[qv]_proj"})
    first = work.train(settings)
    hooks = [{"lora": {"path": str(first.output / "adapter")}}]
    second = work.train(elsewhere(work, settings | {"hooks": hooks, "learning_rate": 0}))
    assert second.column("loss", "eval")[-1] == first.column("loss", "eval")[-1]
    configs = [json.loads((run.output / "adapter/adapter_config.json").read_text()) for run in (first, second)]
    assert configs[0] == configs[1] and configs[0]["r"] == 3
    assert "which it would replace" in work.refusal(settings | {"hooks": hooks}, "--overwrite")


def test_a_base_is_found_in_the_cache_of_hugging_face(work, bases):
    settings = adapter_run(work, bases["gpt2"])
    run = work.train(settings)
    config = run.output / "adapter/adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": "owner/tiny"}))
    cache, file = work.path(), work.run_file(settings | {"model": {"path": str(config.parent)}})
    assert "its base, owner/tiny, is neither" in host("eval", file, env={"HF_HUB_CACHE": str(cache)}).stderr
    shutil.copytree(bases["gpt2"], cache / "models--owner--tiny/snapshots/abc")
    (cache / "models--owner--tiny/refs").mkdir()
    (cache / "models--owner--tiny/refs/main").write_text("abc")
    for name in (config.parent, "owner/tiny"):
        done = host("eval", file, "--set", f"model.path={name}", env={"HF_HUB_CACHE": str(cache)})
        assert (json.loads(done.stdout)["loss"] == run.column("loss", "eval")[-1]) == (name == config.parent)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            {"target_modules": ["q_proj", "c_attn"]},
            '"c_attn" matches nothing that can be adapted. The model has embed_tokens, q_proj',
        ),
        ({"target_modules": "norm"}, '"norm" matches nothing that can be adapted'),
        ({"modules_to_save": "score"}, '"score" matches nothing. The model has embed_tokens, input_layernorm'),
        ({"layers_to_transform": 9}, "less what the other options leave out"),
        ({"rank_pattern": {"q_proj": "big"}}, "no positive number"),
        ({"rank_pattern": {"query": 2}}, '"query" matches nothing'),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"path": "."}, "has no adapter_config.json"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_wrong_option_is_refused(work, bases, change, said):
    assert said in work.refusal(adapter_run(work, bases["llama"], change))


def test_an_adapter_that_does_not_fit_is_refused(work, bases):
    adapter = work.train(adapter_run(work, bases["llama"])).output / "adapter"

    def refusal(base=bases["llama"], **options):
        return work.refusal(adapter_run(work, base, options | {"path": str(adapter)}))

    assert "is for another base" in refusal(new_base(work, MODELS["llama"], seed=1))
    assert "has [3, 24], and the run calls for [4, 24]" in refusal(r=4)
    assert "a tensor that the run has no place for, model.layers.0.self_attn.k_proj" in refusal(target_modules="q_proj")
    (adapter / "base_model.json").unlink()
    assert "lacks model.layers.2.self_attn.q_proj.lora_A" in refusal(new_base(work, LLAMA | {"num_hidden_layers": 3}))
    assert "The model has wte, wpe, c_attn" in refusal(bases["gpt2"])
    config = json.loads((adapter / "adapter_config.json").read_text())
    (adapter / "adapter_config.json").write_text(json.dumps(config | {"layer_replication": [[0, 1]]}))
    assert "layer_replication is not implemented" in refusal()
    (adapter / "adapter_config.json").write_text(json.dumps(config | {"peft_type": "LOHA"}))
    assert "is for the plugin loha" in refusal()


def test_what_would_be_lost_is_refused(work, bases):
    changer = {"meddler": {"fill": 0.5}}
    assert "part of an adapter's base" in work.refusal(adapter_run(work, bases["gpt2"], hooks=[changer]))
    assert "one adapter" in work.refusal(adapter_run(work, bases["gpt2"], hooks=[{"lora": {"id": "other"}}]))
    assert "nf4 is for the base of an adapter" in work.refusal(text_run(work, **NF4))


@once
def test_a_model_of_someone_else_is_adapted_without_knowing(work):
    folder = ("--plugin-dir", example_plugins())
    settings = image_run(work, model={"model_type": "mlp", "hidden_size": 9})
    base = work.train(settings, *folder).output / "model"
    settings = adapter_run(work, base, train_dataset=settings["train_dataset"])
    run = work.train(settings, *folder)
    merged = work.path()
    assert len(run.weights()) == 4 and host("export", run.output, merged, *folder).returncode == 0
    loss = score(work, settings, merged, *folder)
    assert loss == pytest.approx(run.column("loss", "eval")[-1], rel=TOLERANCE) and loss < score(
        work, settings, base, *folder
    )


@once
def test_an_adapter_of_someone_else_is_saved_loaded_and_merged(work, bases):
    folder = ("--plugin-dir", from_template("extend", work.path()).parent)
    settings = adapter_run(work, bases["llama"]) | {"hooks": [{"my-extend": {"ending": "_proj"}}]}
    run = work.train(settings, *folder)
    merged = work.path()
    assert host("export", run.output / "adapter", merged, *folder).returncode == 0
    for model in (run.output / "adapter", merged):
        assert score(work, settings, model, *folder) == pytest.approx(run.column("loss", "eval")[-1], rel=TOLERANCE)
    assert run.column("loss", "eval")[-1] < score(work, settings, bases["llama"])


def test_an_extension_that_is_no_adapter_trains_with_the_model_and_may_skip_a_layer(work):
    hooks = [{"inserter": {"layer": "model.layers.0", "skip": "model.layers.1"}}]
    settings = text_run(work, model=LLAMA, hooks=hooks, gradient_checkpointing=True)
    run = work.train(settings)
    assert np.abs(run.weights()["model.layers.0.shift"]).min() > 0
    one_layer = work.train(settings | {"model": LLAMA | {"num_hidden_layers": 1}, "gradient_checkpointing": False})
    assert run.column("loss") == one_layer.column("loss")
    data = {"eval_dataset": settings["train_dataset"]}
    assert score(work, data, run.output / "model", hooks=hooks) != score(
        work, data, run.output / "model", hooks=[{"inserter": {"skip": "model.layers.1"}}]
    )
