"""ResNet with the rest of the trainer. tests/peers compares it with transformers."""

import json
import re

import numpy as np
import pytest

from support import arrays, ranks
from support.adapters import lose_the_end
from support.compare import assert_same_run, assert_same_weights
from support.pictures import class_folders, folder_run
from support.ranks import layout, needs_mpi
from support.samples import RESNET, image_run, images
from support.tenter import host

LORA = {"lora": {"r": 2, "target_modules": "convolution"}}


def resnet_run(work, fields=None, **settings):
    run = image_run(work, fields or images(12, side=21), model=RESNET, batch_size=4, learning_rate=0.02)
    return run | {"eval_dataset": run["train_dataset"]} | settings


def pretrained(work):
    return {"path": str(work.train(resnet_run(work, max_steps=1)).output / "model")}


def statistics(weights):
    return {name: values for name, values in weights.items() if "running_" in name or "num_batches" in name}


def counts(weights):
    return {(values.dtype.name, values.shape, int(values)) for n, values in weights.items() if "num_batches" in n}


def test_statistics_move_once_for_each_micro_batch_even_if_it_is_recomputed(work):
    settings = resnet_run(work, micro_batch_size=2)
    plain = work.train(settings)
    assert counts(plain.weights()) == {("int64", (), 8)}
    assert_same_run(work.train(settings | {"gradient_checkpointing": True}), plain, tolerance=0)


def test_neither_a_dry_run_nor_evaluation_moves_them(work):
    plain = work.train(resnet_run(work, micro_batch_size=4))
    assert_same_run(work.train(resnet_run(work, micro_batch_size="auto", eval_steps=1)), plain, tolerance=0)


def test_evaluation_does_not_couple_rows(work):
    settings = {"model": pretrained(work), "eval_dataset": work.dataset(**images(12, side=21))}
    one, all_at_once = (work.evaluate(settings | {"batch_size": size})["loss"] for size in (1, 12))
    assert one == pytest.approx(all_at_once, rel=1e-5)


@pytest.mark.parametrize("hooks", [[], ["ema"], [LORA]], ids=["plain", "ema", "lora"])
def test_a_resumed_run_is_the_unbroken_run_and_its_export_has_its_loss(work, hooks):
    settings = resnet_run(work, model=pretrained(work), hooks=hooks, save_steps=2, output_dir=str(work.path("-out")))
    run = work.train(settings)
    weights, loss = run.weights(), run.column("loss", "eval")[-1]
    lose_the_end(run, 4)
    assert_same_weights(work.train(settings, "--resume").weights(), weights, tolerance=0)
    assert counts(weights) == {("int64", (), 5)}
    folder = work.path()
    assert host("export", run.output / "checkpoints/step-4", folder).returncode == 0
    assert counts(arrays.load(folder / "model.safetensors")) == {("int64", (), 5)}
    exported = work.evaluate({"model": {"path": str(folder)}, "eval_dataset": settings["eval_dataset"]})
    assert exported["loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("source", ["checkpoints/step-4", "model"])
def test_a_16_bit_export_keeps_its_counters_whole_and_aligned(work, source):
    output = work.train(resnet_run(work, save_steps=4)).output
    folder = work.path()
    assert host("export", output / source, folder, "--dtype", "fp16").returncode == 0
    content = (folder / "model.safetensors").read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    assert {entry["data_offsets"][0] % 8 for entry in header.values() if entry.get("dtype") == "I64"} == {0}
    assert counts(arrays.load(folder / "model.safetensors")) == {("int64", (), 4)}


def test_the_best_model_has_the_statistics_of_its_own_step(work):
    hooks = [{"keep-best": {"metric": "loss", "goal": "max"}}]
    run = work.train(resnet_run(work, hooks=hooks, eval_steps=1, save_steps=4))
    best = 1 + int(np.argmax(run.column("loss", "eval")))
    assert best < 4
    folder = work.path()
    assert host("export", run.output / "checkpoints/step-4", folder).returncode == 0
    stopped = work.train(resnet_run(work, max_steps=best)).weights()
    for weights in run.weights(), arrays.load(folder / "model.safetensors"):
        assert_same_weights(weights, stopped, tolerance=0)


def test_plan_foresees_the_activations_and_no_windows_are_kept(work):
    """The tape has the pixels, each convolution's and each block's output, and the pool's with a byte for each."""
    model = RESNET | {"embedding_size": 16, "layer_type": "basic", "hidden_sizes": [16], "depths": [20]}
    settings = resnet_run(work, images(8, side=128), model=model, batch_size=8, max_steps=1, eval_dataset=None)
    planned = float(re.search(r"^activations +([\d.]+)", host("plan", work.run_file(settings)).stdout, re.MULTILINE)[1])
    peak = float(re.search(r"([\d.]+) MiB of tensors", work.train(settings).stderr)[1])
    kept = 8 * 4 * (2 * 128**2 + 16 * 64**2 + (1.25 + 3 * 20) * 16 * 32**2) / 2**20
    assert kept < planned < peak < 1.25 * kept


def test_frozen_layers_keep_their_weights_and_still_track_statistics(work):
    model = pretrained(work)
    before = work.train(resnet_run(work, model=model, max_steps=0)).weights()
    after = work.train(resnet_run(work, model=model, hooks=[{"freeze": {"patterns": "resnet.*"}}])).weights()
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert moved == {*statistics(before), "classifier.1.weight", "classifier.1.bias"}


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_mixed_precision_tracks_fp32(work, dtype):
    settings = resnet_run(work, images(16, side=40), batch_size=16, max_steps=2)
    full, low = work.train(settings), work.train(settings | {"mixed_precision": {dtype: True, "initial_scale": 64}})
    np.testing.assert_allclose(low.column("loss"), full.column("loss"), rtol=0.01)
    np.testing.assert_allclose(low.column("grad_norm"), full.column("grad_norm"), rtol=0.1)
    assert low.column("loss") != full.column("loss")


def test_fusion_and_the_back_end_change_only_rounding(work):
    settings = resnet_run(work)
    fused = work.train(settings)
    assert_same_run(work.train(settings | {"fusion": {"model": False}}), fused)
    assert_same_run(work.train(settings | {"device": "reference"}), fused)


def test_any_number_of_threads_gives_the_same_bits(work):
    settings = resnet_run(work, images(4, 3, 130), model=RESNET | {"embedding_size": 40}, max_steps=1)
    one, three = (work.train(settings, env={"OMP_NUM_THREADS": n, "OMP_WAIT_POLICY": "passive"}) for n in "13")
    assert_same_run(one, three, tolerance=0)


@needs_mpi
@pytest.mark.slow
@pytest.mark.parametrize("hooks", [[], [LORA]], ids=["plain", "lora"])
def test_stages_and_tensor_ranks_give_the_one_process_result(work, hooks):
    settings = resnet_run(work, model=pretrained(work), hooks=hooks, micro_batch_size=2)
    ranks.assert_as_one_process(work, settings, layout(1, 2, 2))


@needs_mpi
@pytest.mark.slow
def test_a_replica_normalizes_as_a_micro_batch_does_and_the_first_ones_statistics_are_kept(work):
    fields = images(4, side=21)
    settings = resnet_run(work, fields, max_steps=1, micro_batch_size=2)
    job, alone = ranks.train(work, settings | layout(2, zero_1=True)), work.train(settings)
    first = work.train(resnet_run(work, {name: values[:2] for name, values in fields.items()}, max_steps=1))
    assert_same_weights(job.weights(), alone.weights() | statistics(first.weights()))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"depths": [1]}, "depths and hidden_sizes must each have a number for each stage"),
        ({"depths": [1, 1.5]}, "a whole number from 1 to 10000"),
        ({"hidden_sizes": [3, 8]}, "a bottleneck needs hidden_sizes of 4 or more"),
        ({"num_channels": 3}, "num_channels calls for pixel_values of 3 x height x width"),
    ],
)
def test_a_bad_config_is_refused(work, model, message):
    assert message in work.refusal(resnet_run(work, model=RESNET | model))


def test_one_value_for_each_channel_is_refused_as_in_pytorch(work):
    assert "more than one value for each channel" in work.refusal(resnet_run(work, images(5, side=6)))


@pytest.mark.parametrize("key", [{"crop_pct": 1.2}, {"size": {"height": 20, "width": 20}}, {"do_center_crop": True}])
def test_a_processor_that_cannot_be_followed_is_refused_by_its_key(work, key):
    folder = class_folders(work, "a", "b")
    model = work.train(folder_run(folder, RESNET | {"num_labels": None}, size=20)).output / "model"
    (model / "preprocessor_config.json").write_text(json.dumps({"size": 20} | key))
    assert f"preprocessor_config.json: {next(iter(key))}: " in work.refusal(folder_run(folder, {"path": str(model)}))
