"""Datasets, the sampler, and the plugins that process a batch."""

import gzip
import json
import struct

import numpy as np
import pytest

from support.compare import assert_same_run, log_softmax
from support.samples import ids, image_run, images, text_run
from support.text import FROM_DATA


def test_text_is_cut_into_windows_across_files_with_its_tail_held_out(work, tmp_path):
    (tmp_path / "a.txt").write_text("abcdef")
    (tmp_path / "b.txt").write_text("ghijklmnopqr")
    dataset = {"type": "text", "path": str(tmp_path / "*.txt"), "seq_len": 4}
    run, (train, held) = work.spy(
        text_run(work, model=FROM_DATA, train_dataset=dataset, eval_fraction=0.25, max_steps=1)
    )

    def spelt(rows):
        return [bytes(row.tolist()).decode() for row in rows]

    assert (spelt(train["input_ids"]), spelt(train["labels"])) == (["abcd", "efgh", "ijkl"], ["bcde", "fghi", "jklm"])
    assert (spelt(held["input_ids"]), run.config()["vocab_size"]) == (["mnop"], 256)


def test_a_character_model_keeps_its_own_ids_on_other_text(work, tmp_path):
    def settings(model, text):
        (tmp_path / "input.txt").write_text(text)
        dataset = {"type": "text", "path": str(tmp_path / "input.txt"), "seq_len": 2}
        return text_run(work, model=model, tokenizer="chars", train_dataset=dataset, max_steps=1)

    folder = work.train(settings(FROM_DATA, "b€aéb")).output / "model"
    assert json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"] == {"a": 0, "b": 1, "é": 2, "€": 3}
    _, (batch,) = work.spy(settings({"path": str(folder)}, "€é€"))
    assert batch["input_ids"].tolist() == [[3, 2]]
    assert "input.txt:1: the model's tokenizer has no character U+007A" in work.refusal(
        settings({"path": str(folder)}, "abz")
    )


def idx_file(path, values, opener=open):
    with opener(path, "wb") as file:
        file.write(struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes())
    return str(path)


@pytest.mark.parametrize("opener", [open, gzip.open])
def test_idx_images_are_scaled_to_plus_and_minus_one(work, tmp_path, opener):
    pixels, labels = ids(4, 36, 256).astype(np.uint8).reshape(4, 6, 6), np.array([3, 0, 4, 1], np.uint8)
    files = {
        name: idx_file(tmp_path / name, values, opener) for name, values in (("images", pixels), ("labels", labels))
    }
    settings = image_run(work, train_dataset={"type": "idx"} | files, max_steps=1)
    _, (batch,) = work.spy(settings)
    np.testing.assert_allclose(batch["pixel_values"][:, 0], pixels / 127.5 - 1, atol=1e-7)
    assert batch["labels"].tolist() == labels.tolist()
    (tmp_path / "images").write_bytes((tmp_path / "images").read_bytes()[:-3])
    assert f"{tmp_path}/images is truncated" in work.refusal(settings)


def test_each_epoch_has_its_own_order_which_the_batch_size_does_not_change(work):
    settings = text_run(work, {"input_ids": np.arange(11).repeat(2).reshape(11, 2)}, shuffle=True)
    settings |= {"max_steps": None, "num_train_epochs": 2}
    batches = [[b["input_ids"][:, 0].tolist() for b in work.spy(settings | {"batch_size": n})[1]] for n in (4, 11)]
    first, second = batches[1]
    assert sorted(first) == sorted(second) == list(range(11)) and first != second
    assert batches[0] == [epoch[start : start + 4] for epoch in (first, second) for start in (0, 4, 8)]


def test_a_fraction_of_images_is_held_out_from_each_class(work):
    fields = images(20) | {"labels": np.arange(20) // 4}
    _, batches = work.spy(image_run(work, fields, eval_fraction=0.25, batch_size=20, max_steps=1))
    assert [np.bincount(batch["labels"]).tolist() for batch in batches] == [[3] * 5, [1] * 5]


def test_data_process_selects_renames_normalises_and_casts_in_evaluation_too(work):
    raw = ids(4, 72, 256).astype(np.uint8).reshape(4, 2, 6, 6)
    fields = {"image": raw, "labels": np.arange(4), "unused": np.arange(4)}
    process = {"select": ["image", "labels"], "rename": {"image": "pixel_values"}, "cast": {"labels": "uint8"}}
    process |= {"scale": 0.01, "mean": [1, 2], "std": 4}
    settings = image_run(work, fields, max_steps=1, hooks=[{"data-process": process}])
    settings["model"] = settings["model"] | {"image_size": 6, "num_channels": 2}
    _, batches = work.spy(settings | {"eval_dataset": settings["train_dataset"]})
    assert len(batches) == 2
    for batch in batches:
        assert batch["dtypes"] == {"pixel_values": 1, "labels": 11, "logits": 1}
        np.testing.assert_allclose(batch["pixel_values"], (raw * 0.01 - [[[1]], [[2]]]) / 4, atol=1e-7)


def test_data_process_truncates_every_field_of_a_sequence(work):
    _, (batch,) = work.spy(text_run(work, max_steps=1, hooks=[{"data-process": {"truncate": 4}}]))
    assert {batch[name].shape for name in ("input_ids", "labels", "attention_mask")} == {(5, 4)}


def test_augment_flips_and_crops_by_sample_whatever_the_batch(work):
    fields = images(40)
    settings = image_run(work, fields, batch_size=40, max_steps=1, hooks=[{"augment": {"padding": 1}}])
    whole, start = (work.spy(settings | {"batch_size": size})[1][0]["pixel_values"] for size in (40, 3))
    np.testing.assert_array_equal(start, whole[:3])
    choices = [
        (flip, y, x)
        for image, result in zip(np.pad(fields["pixel_values"], [(0, 0)] * 2 + [(1, 1)] * 2), whole, strict=True)
        for flip in (1, -1)
        for y, x in np.ndindex(3, 3)
        if np.array_equal(image[..., ::flip][:, y : y + 6, x : x + 6], result)
    ]
    assert len(choices) == 40 and [len(set(column)) for column in zip(*choices, strict=True)] == [2, 3, 3]


@pytest.mark.parametrize("samples", [1, 3, 7])
def test_mixup_blends_odd_batches_and_logs_the_smoothed_blend_that_it_trains_on(work, samples):
    fields, criterion = images(samples), {"cross-entropy": {"label_smoothing": 0.1}}
    common = {"batch_size": 8, "max_steps": 1, "criterion": criterion, "micro_batch_size": 2}
    run, batches = work.spy(image_run(work, fields, hooks=[{"mixup": {"alpha": 8}}], **common))
    mixed, logits = (np.concatenate([batch[name] for batch in batches]) for name in ("pixel_values", "logits"))
    share, one_hot = batches[0]["label_weights"][0, 1], np.eye(5)[fields["labels"]]
    assert 0.05 < share < 0.95
    np.testing.assert_allclose(
        mixed, (1 - share) * fields["pixel_values"] + share * fields["pixel_values"][::-1], atol=1e-6
    )
    targets = (1 - share) * one_hot + share * one_hot[::-1]
    assert run.column("loss") == [pytest.approx(-((0.9 * targets + 0.02) * log_softmax(logits)).sum(1).mean())]
    by_hand = {"pixel_values": mixed.astype(np.float32), "labels": targets.astype(np.float32)}
    assert_same_run(run, work.train(image_run(work, by_hand, **common)))


def test_cutmix_weights_labels_by_the_pasted_area_and_switches_with_mixup(work):
    fields = {"pixel_values": np.arange(2, dtype=np.float32).repeat(81).reshape(2, 1, 9, 9), "labels": np.arange(2)}
    mixup = {"alpha": 4, "cutmix_alpha": 4, "switch_probability": 0.25}
    _, batches = work.spy(image_run(work, fields, hooks=[{"mixup": mixup}], max_steps=100, learning_rate=0))
    for batch in batches:
        assert batch["label_weights"][0, 1] == pytest.approx(batch["pixel_values"][0].mean(), abs=1e-6)
    assert 12 < sum(np.isin(batch["pixel_values"], (0, 1)).all() for batch in batches) < 38


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ([0.0, 1.0], "[samples, classes]"),
        ([[1.0], [1.0]], "[samples, classes]"),
        ([[0.5, 0.5], [1.0, 1.0]], "sample 1 add up to 2"),
        ([[0.1, 0.2], [0.5, 0.5]], "sample 0 add up to 0.3"),
        ([[0.5, 0.5], [1.5, -0.5]], "sample 1 include -0.5"),
        ([[0.5, 0.5], [np.nan, 1.0]], "sample 1 add up to nan"),
    ],
    ids=str,
)
def test_float_labels_that_are_not_probabilities_are_refused(work, labels, words):
    message = work.refusal(image_run(work, images(2) | {"labels": np.float32(labels)}))
    assert "float labels must be probabilities" in message and words in message


def test_rounded_probabilities_count_and_a_row_of_zeros_does_not(work):
    fields = images(2) | {"labels": np.float16([[0.33, 0.33, 0.33, 0, 0], [0] * 5])}
    alone = {name: values[:1] for name, values in fields.items()}
    assert_same_run(work.train(image_run(work, fields)), work.train(image_run(work, alone)))


def test_a_label_field_beside_tokens_is_not_ignored_in_silence(work):
    run = work.train(text_run(work, {"input_ids": ids(), "label": np.arange(10) % 2}, max_steps=1))
    assert "has label and no labels" in run.stderr
