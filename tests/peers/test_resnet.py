"""ResNet against transformers and PEFT, with batch norm's running statistics."""

import json
import warnings

import numpy as np
import peft
import pytest
import torch
import transformers
from transformers.image_utils import load_image
from transformers.models.auto.image_processing_auto import AutoImageProcessor  # by this name it needs no torchvision

from support import arrays, pytorch
from support.compare import TOLERANCE, assert_same_weights
from support.hub import model_folder
from support.pictures import dataset, folder_run, picture, save
from support.samples import RESNET, SGD
from support.tenter import host

RUN = SGD | {"learning_rate": 0.02, "batch_size": 4, "max_steps": 4}
BASIC = {"layer_type": "basic", "hidden_sizes": [5, 19, 19], "depths": [1, 2, 1]}
SWITCHES = {
    "bottleneck": {},
    "basic": BASIC,
    "early-strides": {"downsample_in_first_stage": True, "downsample_in_bottleneck": True, "hidden_act": "gelu"},
    "basic-silu": BASIC | {"downsample_in_first_stage": True, "hidden_act": "silu", "num_channels": 1},
}


def pictures(channels=3, height=37, width=46, samples=8):
    pixels = np.random.default_rng(3).standard_normal((samples, channels, height, width), np.float32)
    return {"pixel_values": pixels + 1, "labels": np.arange(samples) % 5}


def new_base(work, config=RESNET):
    """With statistics that have moved."""
    model = pytorch.new_model(config)
    model.train()(torch.randn(3, model.config.num_channels, 40, 40))
    model.save_pretrained(folder := work.path("-base"))
    return folder


def loss_of(model, fields):
    with torch.no_grad():
        return model.eval()(**pytorch.tensors(fields)).loss.item()


def follow(work, start, model, fields, **more):
    """Trains on both sides, and evaluates."""
    data, settings = work.dataset(**fields), RUN | more
    run = work.train(settings | {"model": {"path": str(start)}, "train_dataset": data, "eval_dataset": data})
    for key, values in pytorch.train(model, fields, settings).items():
        np.testing.assert_allclose(run.column(key), values, rtol=TOLERANCE, err_msg=key)
    assert run.column("loss", "eval")[-1] == pytest.approx(loss_of(model, fields), rel=TOLERANCE)
    return run


@pytest.mark.parametrize("case", SWITCHES)
def test_it_trains_as_transformers_which_loads_the_export(work, case):
    base = new_base(work, RESNET | SWITCHES[case])
    model = pytorch.load(base)
    run = follow(work, base, model, fields := pictures(model.config.num_channels), weight_decay=0.1)
    theirs = pytorch.saved_weights(model, work.path())
    assert_same_weights(run.weights(), theirs)
    assert {n: v.dtype for n, v in run.weights().items()} == {n: v.dtype for n, v in theirs.items()}
    assert loss_of(pytorch.load(run.output / "model"), fields) == pytest.approx(loss_of(model, fields), rel=TOLERANCE)


def test_images_of_several_bands_which_end_inside_an_image(work):
    base = new_base(work, RESNET | {"embedding_size": 33, "layer_type": "basic", "hidden_act": "silu"})
    model = pytorch.load(base)
    run = follow(work, base, model, pictures(3, 151, 173, 3), max_steps=1)
    assert_same_weights(run.weights(), pytorch.saved_weights(model, work.path()))


def test_a_new_model_starts_as_transformers_does(work):
    config = RESNET | {"embedding_size": 40, "hidden_sizes": [128, 256], "num_labels": 200}
    run = work.train({"model": config, "train_dataset": work.dataset(**pictures()), "max_steps": 0})
    theirs = transformers.ResNetForImageClassification(transformers.AutoConfig.for_model(**config)).state_dict()
    for name, values in pytorch.load(run.output / "model").state_dict().items():
        ours, wanted = (x.double().square().mean().sqrt().item() for x in (values, theirs[name]))
        assert ours == pytest.approx(wanted, rel=0.2), name


def test_a_bare_body_with_no_counters_gets_a_head(work):
    body = pytorch.load(new_base(work)).resnet
    body.save_pretrained(folder := work.path())
    weights = arrays.load(folder / "model.safetensors")
    arrays.save(folder / "model.safetensors", {n: v for n, v in weights.items() if "num_batches" not in n})
    run = work.train({"model": {"path": str(folder)}, "train_dataset": work.dataset(**pictures()), "max_steps": 0})
    for name, values in pytorch.load(run.output / "model").resnet.state_dict().items():
        np.testing.assert_array_equal(values, 0 if "num_batches" in name else weights[name], name)


ADAPTERS = {
    "all": {"target_modules": ["convolution"], "r": 3, "modules_to_save": ["classifier"]},
    "norms-saved": {"target_modules": ["layer.1.convolution"], "modules_to_save": ["normalization"]},
    "dora": {"target_modules": ["convolution", "classifier.1"], "r": 2, "use_dora": True, "bias": "all"},
}


def load_adapter(base, folder):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        return peft.PeftModel.from_pretrained(pytorch.load(base), folder)


@pytest.mark.parametrize("case", ADAPTERS)
def test_an_adapter_trains_as_in_peft_and_carries_the_statistics(work, case):
    base, fields = new_base(work), pictures()
    model = peft.get_peft_model(pytorch.load(base), peft.LoraConfig(**ADAPTERS[case]))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += parameter.requires_grad * 0.05 * torch.randn_like(parameter)
    model.save_pretrained(start := work.path("-adapter"))
    run = follow(work, start, model, fields)
    merged = work.path("-merged")
    assert host("export", run.output, merged).returncode == 0
    for loaded in load_adapter(base, run.output / "adapter"), pytorch.load(merged):
        assert loss_of(loaded, fields) == pytest.approx(loss_of(model, fields), rel=TOLERANCE)


def test_peft_loads_a_new_adapter_with_a_new_head(work):
    base, fields = new_base(work), pictures() | {"labels": np.arange(8)}
    data, hooks = work.dataset(**fields), [{"lora": {"target_modules": ["convolution"]}}]
    settings = {"model": {"path": str(base), "num_labels": 8}, "train_dataset": data, "eval_dataset": data}
    run = work.train(RUN | settings | {"hooks": hooks})
    model = transformers.ResNetForImageClassification.from_pretrained(base, num_labels=8, ignore_mismatched_sizes=True)
    theirs = loss_of(peft.PeftModel.from_pretrained(model, run.output / "adapter"), fields)
    assert run.column("loss", "eval")[-1] == pytest.approx(theirs, rel=TOLERANCE)


def photos(work, *classes):
    folder = work.path("-photos")
    for seed, name in enumerate(classes):
        save(picture(500, 375 - seed, seed=seed), folder / name / "a.jpg")
        save(picture(97, 150 + seed, "RGBA" if seed else "L", seed), folder / name / "b.png")
    return folder


def processed(model, folder):
    paths, config = sorted(folder.glob("*/*")), transformers.AutoConfig.from_pretrained(model)
    processor = AutoImageProcessor.from_pretrained(model, backend="pil")
    pixels = processor([load_image(str(path)) for path in paths], return_tensors="np")["pixel_values"]
    return {"pixel_values": pixels, "labels": np.array([config.label2id[path.parent.name] for path in paths])}


@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ({"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 21}, "crop_pct": 0.7}, {}),
        ({"size": 20}, {}),
        ({"feature_extractor_type": "ConvNextFeatureExtractor"}, {}),
        ({"feature_extractor_type": "ConvNextFeatureExtractor"}, {"size": 30, "std": 3}),
        ({"image_processor_type": "ViTImageProcessor", "size": 20}, {}),
    ],
    ids=["cropped", "unnamed", "stretched", "overridden", "vit"],
)
def test_the_pixels_are_those_of_the_exported_processor(work, processor, options):
    base, folder = new_base(work), photos(work, "a", "b")
    (base / "preprocessor_config.json").write_text(json.dumps(processor))
    run, (batch,) = work.spy(folder_run(folder, {"path": str(base)}, **options))
    theirs = processed(run.output / "model", folder)["pixel_values"]
    np.testing.assert_array_equal(np.float32(batch["pixel_values"]), theirs)


def test_the_real_resnet_50_has_transformers_pixels_and_losses(work):
    real, folder = model_folder("microsoft/resnet-50", weights=True), photos(work, "banana", "lemon")
    model, fields = pytorch.load(real), processed(real, folder)
    settings = folder_run(folder, {"path": str(real)}) | {"learning_rate": 0.01}
    ours = work.evaluate({"model": settings["model"], "eval_dataset": dataset(folder)})["loss"]
    assert ours == pytest.approx(loss_of(model, fields), rel=TOLERANCE)
    run, (batch,) = work.spy(settings)
    np.testing.assert_array_equal(np.float32(batch["pixel_values"]), fields["pixel_values"])
    # Not the gradient's norm: in so deep a net rounding flips some ReLUs, and PyTorch's own layouts differ by 1e-3.
    assert run.column("loss") == pytest.approx(pytorch.train(model, fields, settings)["loss"], rel=TOLERANCE)
    assert_same_weights(run.weights(), pytorch.saved_weights(model, work.path()))
