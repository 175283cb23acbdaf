"""Folders of images against transformers' processor, and the real ViT base fine-tuned on them."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
import torch
import transformers
from transformers.image_utils import load_image

from support import pytorch
from support.compare import TOLERANCE, assert_same_weights
from support.hub import model_folder
from support.pictures import MODEL, SIDE, class_folders, dataset, folder_run, picture, save, turned


def real_vit():
    return model_folder("google/vit-base-patch16-224", weights=True)


def photos(work, *classes):
    """Two to a class."""
    folder = work.path("-photos")
    for seed, name in enumerate(classes):
        save(picture(500, 375, seed=seed), folder / name / "a.jpg", exif=turned(6 if seed else 1))
        save(picture(97, 150, "RGBA" if seed else "L", seed), folder / name / "b.png")
    return folder


def processed(model, folder):
    """The fields that transformers makes of a folder of images, for the model in a folder."""
    paths, config = sorted(folder.glob("*/*")), transformers.AutoConfig.from_pretrained(model)
    processor = transformers.ViTImageProcessorPil.from_pretrained(model)
    pixels = processor([load_image(str(path)) for path in paths], return_tensors="np")["pixel_values"]
    return {"pixel_values": pixels, "labels": np.array([config.label2id[path.parent.name] for path in paths])}


@pytest.mark.parametrize(
    "options", [{}, {"resample": "bicubic", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}]
)
def test_the_exported_processor_gives_the_pixels_that_were_trained_on(work, options):
    folder = photos(work, "a", "b")
    save(picture(mode="CMYK"), folder / "b" / "inks.jpg")
    run, (batch,) = work.spy(folder_run(folder, **options))
    np.testing.assert_array_equal(
        np.float32(batch["pixel_values"]), processed(run.output / "model", folder)["pixel_values"]
    )


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("preprocessor_config.json", {"size": SIDE, "do_normalize": None}),
        ("preprocessor_config.json", {"size": SIDE, "do_rescale": None}),
        ("processor_config.json", {"image_processor": {"size": SIDE, "image_mean": 0.1, "resample": 3}}),
        ("processor_config.json", {"processor_class": "Other"}),
    ],
    ids=str,
)
def test_a_folders_processor_is_read_as_transformers_reads_it(work, file, content):
    folder = class_folders(work, "a", "b")
    model = work.train(folder_run(folder)).output / "model"
    (model / file).write_text(json.dumps(content))
    for options in {}, {"std": 3}:
        run, batches = work.spy(folder_run(folder, {"path": str(model)}, **options) | {"eval_dataset": dataset(folder)})
        assert len(batches) == 2
        for batch, source in zip(
            batches, [run.output / "model" if options else model, run.output / "model"], strict=True
        ):
            np.testing.assert_array_equal(np.float32(batch["pixel_values"]), processed(source, folder)["pixel_values"])


@pytest.mark.parametrize("key", ["size", "resample", "rescale_factor", "image_mean", "image_std"])
def test_a_null_setting_is_exported_as_the_default_that_it_stood_for(work, key):
    folder = class_folders(work, "a", "b")
    model = work.train(folder_run(folder)).output / "model"
    (model / "preprocessor_config.json").write_text(json.dumps({"size": SIDE, key: None}))
    run, (_, batch) = work.spy(folder_run(folder, {"path": str(model)}) | {"eval_dataset": dataset(folder)})
    exported = processed(run.output / "model", folder)["pixel_values"]
    np.testing.assert_array_equal(np.float32(batch["pixel_values"]), exported)


def test_a_tall_image_loses_its_height_first(work):
    folder = class_folders(work, "a", each=1)
    tall, others = [(3, 700), (97, 183), (5, 13)], [(97, 182), (5, 11)]
    for size in tall + others:
        save(picture(*size), folder / "b" / f"{size}.png")
    run, (batch,) = work.spy(folder_run(folder))
    if int(PIL.__version__.split(".")[0]) < 13:  # which may resize the width first, unless the height is done for it
        for size in tall:
            save(picture(*size).resize((size[0], SIDE), PIL.Image.BILINEAR), folder / "b" / f"{size}.png")
    theirs = processed(run.output / "model", folder)["pixel_values"]
    np.testing.assert_array_equal(np.float32(batch["pixel_values"]), theirs)


def test_transformers_pipeline_gives_the_runs_loss_under_the_class_names(work):
    folder = class_folders(work, "cat", "dog", "émeu")
    run = work.train(folder_run(folder, mean=0.3) | {"eval_dataset": dataset(folder), "max_steps": 5})
    classify = transformers.pipeline("image-classification", str(run.output / "model"))
    scores = [
        {guess["label"]: guess["score"] for guess in classify(str(path))}[path.parent.name]
        for path in folder.glob("*/*")
    ]
    assert run.column("loss", "eval")[-1] == pytest.approx(-np.log(scores).mean(), rel=TOLERANCE)


def test_a_bare_vit_model_gets_a_head_for_numbered_labels(work):
    config, start = transformers.AutoConfig.for_model(**MODEL), work.path()
    transformers.ViTModel(config).save_pretrained(start)
    fields = {"pixel_values": np.zeros((5, 3, SIDE, SIDE), np.float32), "labels": np.arange(5)}
    run = work.train({"model": {"path": str(start)}, "train_dataset": work.dataset(**fields)})
    assert pytorch.load(run.output / "model").classifier.out_features == 5


def test_real_vit_has_transformers_loss_on_its_own_classes(work):
    real, folder = real_vit(), photos(work, "banana", "goldfish, Carassius auratus")
    with torch.no_grad():
        theirs = pytorch.load(real)(**pytorch.tensors(processed(real, folder))).loss.item()
    ours = work.evaluate({"model": {"path": str(real)}, "eval_dataset": dataset(folder)})["loss"]
    assert ours == pytest.approx(theirs, rel=TOLERANCE)


def test_real_vit_with_a_new_head_is_fine_tuned_as_in_pytorch(work):
    folder = photos(work, "one", "two", "three")
    settings = folder_run(folder, {"path": str(real_vit())}) | {"batch_size": 2, "learning_rate": 0.01}
    # The new head is drawn from Tenter's random numbers, so PyTorch starts from a run of no steps.
    start = work.train(settings | {"max_steps": 0}).output
    model, fields = pytorch.load(start / "model"), processed(start / "model", folder)
    torch.testing.assert_close(model.vit.state_dict(), pytorch.load(real_vit()).vit.state_dict(), rtol=0, atol=0)

    settings["max_steps"] = 5
    run, log = work.train(settings), pytorch.train(model, fields, settings)
    for key, values in log.items():
        np.testing.assert_allclose(run.column(key), values, rtol=TOLERANCE, err_msg=key)
    assert_same_weights(run.weights(), pytorch.saved_weights(model, start / "theirs"))

    exported, pixels = pytorch.load(run.output / "model"), torch.from_numpy(fields["pixel_values"][:2])
    assert exported.config.id2label == {0: "one", 1: "three", 2: "two"}
    with torch.no_grad():
        ours, theirs = exported(pixels).logits, model.eval()(pixels).logits
    torch.testing.assert_close(ours, theirs, rtol=0, atol=TOLERANCE * theirs.abs().max().item())
    for large in (start, run.output):
        shutil.rmtree(large)
