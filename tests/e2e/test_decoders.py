"""Each family of decoders gives one result on any layout, and refuses what it cannot honour."""

import json
import re

import numpy as np
import pytest

from support import arrays
from support.compare import assert_same_run
from support.decoders import DECODERS, FAMILIES, LONGROPE, PHI3
from support.plugins import compile_plugin
from support.ranks import assert_as_one_process, layout, needs_mpi
from support.samples import ids, ragged, text_run
from support.tenter import ROOT, host


def run_of(work, name, **changes):
    fields = ragged(7, 13, DECODERS[name]["vocab_size"])
    return text_run(work, fields, model=DECODERS[name], max_steps=2, batch_size=4, micro_batch_size=2) | changes


@pytest.mark.parametrize("name", FAMILIES)
def test_recomputation_changes_no_bit_and_bf16_little(work, name):
    plain = work.train(run_of(work, name))
    assert_same_run(work.train(run_of(work, name, gradient_checkpointing=True)), plain, tolerance=0)
    halved = work.train(run_of(work, name, mixed_precision={"bf16": True}))
    np.testing.assert_allclose(halved.column("loss"), plain.column("loss"), rtol=0.02)


@pytest.mark.slow
@needs_mpi
@pytest.mark.parametrize("name", [*FAMILIES, "gemma2-wide", "phi3-long"])
def test_tensor_and_pipeline_parallelism_give_one_process_s_result(work, name):
    settings = run_of(work, name, gradient_checkpointing=True)
    spread = layout(tensor=2, pipeline=2, sequence_parallel=len(name) % 2 == 1)
    assert_as_one_process(work, settings | {"eval_dataset": settings["train_dataset"]}, spread)


@pytest.mark.slow
@needs_mpi
@pytest.mark.parametrize(
    ("changes", "spread"),
    [
        ({"optim": "adamw", "learning_rate": 1e-4, "adam_epsilon": 1e-3}, layout(data=2, zero_1=True)),
        ({"schedule": "zero-bubble"}, layout(pipeline=3)),
        ({"hooks": [{"lora": {"r": 3}}]}, layout(tensor=2, pipeline=2, sequence_parallel=True)),
    ],
    ids=["zero", "three stages", "adapter"],
)
def test_a_mixture_gives_one_process_s_result_for_the_same_micro_batches(work, changes, spread):
    assert_as_one_process(work, run_of(work, "mixtral", micro_batch_size=1, **changes), spread)


def bytes_sent(work, name):
    plan = host("plan", work.run_file(run_of(work, name) | layout(tensor=2)))
    return re.search(r"tensor group.*", plan.stdout)[0]


def test_tensor_parallelism_gathers_no_heads_to_split_or_turn_them(work):
    assert bytes_sent(work, "internlm2") == bytes_sent(work, "llama-yarn")


@pytest.mark.parametrize("name", FAMILIES)
def test_packed_documents_do_not_see_each_other(work, name):
    tokens, model = ids(2, 8), DECODERS[name]
    model = model | {"output_router_logits": False} if "output_router_logits" in model else model
    labels = np.where(np.arange(8) > 0, tokens, -100)
    packed = {"input_ids": tokens, "labels": labels, "position_ids": np.tile(np.arange(8), (2, 1))}
    packed = {key: values.reshape(1, 16) for key, values in packed.items()}
    runs = [work.train(text_run(work, fields, model=model, max_steps=1)) for fields in ({"input_ids": tokens}, packed)]
    assert_same_run(*runs)


@pytest.mark.parametrize(
    ("name", "couples"), [("mixtral", True), ("mixtral-unbalanced", False), ("phi3-long", True), ("phi3-short", False)]
)
def test_a_run_says_whether_its_config_couples_rows(work, name, couples):
    assert ("couples rows" in work.train(run_of(work, name, max_steps=1)).stderr) == couples


def test_jitter_is_drawn_for_each_sample_in_training_alone(work):
    model = DECODERS["mixtral-unbalanced"]
    settings = run_of(work, "mixtral-unbalanced", eval_on_start=True)
    settings["eval_dataset"] = settings["train_dataset"]
    plain, noisy = work.train(settings), settings | {"model": model | {"router_jitter_noise": 0.3}}
    run = work.train(noisy)
    assert run.column("loss")[0] != pytest.approx(plain.column("loss")[0], rel=1e-4)
    assert run.column("loss", "eval")[0] == plain.column("loss", "eval")[0]
    assert_same_run(work.train(noisy | {"micro_batch_size": 3, "gradient_checkpointing": True}), run)


def test_published_names_for_sizes_and_scalings_are_understood(work):
    bloom = {"model_type": "bloom", "n_embed": 12, "num_attention_heads": 3, "num_hidden_layers": 1}
    config = work.train(text_run(work, model=bloom, max_steps=1)).config()
    assert (config["hidden_size"], config["n_head"], config["n_layer"]) == (12, 3, 1)
    runs = [
        work.train(text_run(work, model=PHI3 | {"rope_scaling": LONGROPE | {"type": kind}}, max_steps=1))
        for kind in ("longrope", "su", "yarn")
    ]
    assert len({json.dumps([run.column("loss"), run.config()]) for run in runs}) == 1


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("qwen3", {"layer_types": ["full_attention"]}, "layer_types has 1 entries, and num_hidden_layers is 3"),
        ("qwen3", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "this family turns whole heads"),
        ("qwen3", {"rope_scaling": {"rope_type": "yarn", "truncate": False}}, "truncate must be one of true"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("phi3-short", {"hidden_size": 32}, "longrope needs 4 numbers"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "no_rope_layers needs an entry for each layer"),
        ("smollm3", {"no_rope_layers": [1, 0.5, 1]}, "must be a whole number"),
        ("internlm2", {"max_position_embeddings": 4}, "dynamic rope scaling is implemented up to"),
        ("bloom", {"n_embed": 12}, "n_embed (12) is another name for hidden_size"),
        ("bloom", {"slow_but_exact": True, "pretraining_tp": 2}, "slow_but_exact"),
        ("mixtral", {"num_experts": 4}, "num_local_experts (5) is another name for num_experts (4)"),
        ("mixtral", {"num_experts_per_tok": 6}, "there are 5 experts"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_name(work, name, keys, message):
    assert message in work.refusal(run_of(work, name, model=DECODERS[name] | keys))


def test_an_adapter_s_dropout_is_refused_on_experts(work):
    hooks = [{"lora": {"lora_dropout": 0.1}}]
    assert "lora_dropout cannot be used on experts" in work.refusal(run_of(work, "mixtral", hooks=hooks))


def test_nf4_leaves_a_mixture_s_routers_and_experts_alone(work):
    folder = work.train(run_of(work, "mixtral", max_steps=1)).output / "model"
    weights = {name: np.array(values) for name, values in arrays.load(folder / "model.safetensors").items()}
    settings = run_of(work, "mixtral", model={"path": str(folder)}, max_steps=1, hooks=["lora"])

    def losses():
        return [work.train(settings | {"frozen_dtype": dtype}).column("loss")[0] for dtype in ("fp32", "nf4")]

    exact, quantized = losses()
    assert quantized != pytest.approx(exact, rel=1e-4)
    arrays.save(
        folder / "model.safetensors", {name: values * ("self_attn" not in name) for name, values in weights.items()}
    )
    exact, quantized = losses()
    assert quantized == exact


def test_a_family_builds_outside_on_the_headers_alone(work):
    source = work.path(".c")
    source.write_text((ROOT / "plugins/qwen3_moe/qwen3_moe.c").read_text().replace('"qwen3_moe"', '"mine"'))
    flag = f"--plugin-dir={compile_plugin(source, work.path() / 'mine.so').parent}"
    settings = run_of(work, "qwen3_moe")
    mine = work.train(settings | {"model": settings["model"] | {"model_type": "mine"}}, flag)
    assert_same_run(mine, work.train(settings))


@pytest.mark.parametrize(
    ("keys", "warns"),
    [({}, False), ({"target_modules": ["w1", "w3"]}, True), ({"use_rslora": True}, True), ({"use_dora": True}, True)],
    ids=str,
)
def test_an_adapter_on_experts_that_peft_would_misread_is_warned_of(work, keys, warns):
    run = work.train(run_of(work, "mixtral", hooks=[{"lora": keys}], max_steps=1))
    assert ("PEFT will not load" in run.stderr) == warns


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({"rope_scaling": None}, (90, None, 20)),
        ({"rope_scaling": {"factor": 5}}, (90, 5, 20)),
        ({"rope_theta": 70, "rope_local_base_freq": 50}, (70, 3, 50)),
        ({"rope_parameters": {"full_attention": {"rope_theta": 100}}}, (100, 3, 20)),
    ],
    ids=str,
)
def test_a_run_file_changes_gemma_3_s_rotary_settings_in_either_spelling(work, keys, wanted):
    folder = work.train(run_of(work, "gemma3_text", max_steps=0)).output / "model"
    config = work.train(run_of(work, "gemma3_text", max_steps=0, model={"path": str(folder)} | keys)).config()
    full, sliding = (config["rope_parameters"][f"{kind}_attention"] for kind in ("full", "sliding"))
    assert (full["rope_theta"], full.get("factor"), sliding["rope_theta"]) == wanted
    assert (
        config["rope_theta"],
        (config["rope_scaling"] or {}).get("factor"),
        config["rope_local_base_freq"],
    ) == wanted
