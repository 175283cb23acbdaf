"""Which samples a step sees: samplers, a batch size that follows the step, streams and mixes."""

import shutil
from collections import Counter

import numpy as np
import pytest

from support import arrays, ranks
from support.compare import assert_same_run
from support.examples import with_examples
from support.ranks import layout, needs_mpi
from support.samples import GPT2, image_run, images, text_run
from support.tenter import TEST_PLUGINS, host


def numbered(count, length=4, first=0):
    """Each sample's tokens are its number."""
    return {"input_ids": np.repeat(np.arange(first, first + count)[:, None], length, 1)}


def seen(work, settings):
    """The samples of each training step."""
    run, batches = work.spy(settings | {"micro_batch_size": 1000})
    return run, [batch["input_ids"][:, 0].tolist() for batch in batches]


def resumed(work, settings, step):
    settings = settings | {"save_steps": step, "save_total_limit": 100, "output_dir": str(work.path("-out"))}
    output = work.train(settings).output
    for folder in [output / "model", *(output / "checkpoints").glob("step-*")]:
        if folder.name != f"step-{step}":
            shutil.rmtree(folder)
    return work.train(settings, "--resume")


def ramp_run(work):
    hooks = [{"batch-ramp": {"start": 1, "steps": 3}}]
    return with_examples(text_run(work, numbered(12), hooks=hooks, batch_size=4, max_steps=None, num_train_epochs=2))


def test_a_ramp_goes_through_each_epoch_once(work):
    run, steps = seen(work, ramp_run(work))
    assert [len(step) for step in steps] == [1, 2, 3, 4, 2, 4, 4, 4]
    assert [sample for step in steps for sample in step] == [*range(12)] * 2
    np.testing.assert_allclose(run.column("epoch"), np.array([1, 3, 6, 10, 12, 16, 20, 24]) / 12)


def weighted_run(work, weights, **settings):
    arrays.save(path := work.path(".safetensors"), {"weights": np.array(weights, np.float32)})
    return text_run(work, numbered(5), hooks=[{"weighted-sampler": {"path": str(path)}}], batch_size=5) | settings


def test_samples_are_drawn_in_proportion_to_their_weights(work):
    counts = Counter(np.ravel(seen(work, weighted_run(work, [0, 1, 3, 0, 6], max_steps=200))[1]))
    assert counts.keys() == {1, 2, 4}
    np.testing.assert_allclose([counts[1], counts[2], counts[4]], [100, 300, 600], atol=45)  # 3 deviations


def test_weights_follow_the_dataset_when_samples_are_held_out(work):
    settings = weighted_run(work, [0, 1, 0, 0, 9], eval_fraction=0.2, max_steps=2, eval_steps=9)
    assert seen(work, settings)[1][:2] == [[1] * 4] * 2


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "has 2 weights, and train_dataset has 5"),
        ([1, 1, -1, 1, 1], "sample 2 has the weight -1"),
        ([0] * 5, "add up to 0"),
    ],
)
def test_bad_weights(work, weights, message):
    assert message in work.refusal(weighted_run(work, weights))


def test_classes_are_balanced_by_default(work):
    fields = images(40) | {"labels": np.array([0] * 38 + [1] * 2)}
    settings = image_run(work, fields, hooks=["weighted-sampler"], batch_size=40, micro_batch_size=40, max_steps=10)
    assert np.mean([batch["labels"] for batch in work.spy(settings)[1]]) == pytest.approx(0.5, abs=0.075)


def stream_run(work, **settings):
    (path := work.path(".txt")).write_text("abcde\nfghijklm\n")
    data = {"type": "stream", "path": str(path), "seq_len": 4}
    usual = text_run(
        work, model=GPT2 | {"vocab_size": 256}, train_dataset=data, batch_size=2, shuffle=True, max_steps=6
    )
    return with_examples(usual | settings)


def test_a_stream_is_read_in_order_and_has_no_end(work):
    _, batches = work.spy(stream_run(work, micro_batch_size=2))
    assert (
        bytes(np.ravel([batch["input_ids"] for batch in batches]).astype(np.uint8)) == (b"abcde\nfghijklm\n" * 4)[:48]
    )
    assert "has no end, so the run needs max_steps" in work.refusal(stream_run(work, max_steps=None))
    assert "has no end to hold out" in work.refusal(stream_run(work, eval_fraction=0.1))


def mix_run(work, weights=(1, 2), **settings):
    masked = numbered(2, 6, 10) | {"attention_mask": np.ones((2, 6), np.int64)}
    parts = [work.dataset(**numbered(3)), work.dataset(**masked)]
    parts = [part | ({"weight": weight} if weight else {}) for part, weight in zip(parts, weights, strict=True)]
    return text_run(work, train_dataset=parts, batch_size=3, shuffle=True, max_steps=6) | settings


def test_an_epoch_of_a_mix_has_every_sample_in_proportion(work):
    assert sorted(np.ravel(seen(work, mix_run(work, max_steps=3))[1])) == [0, 1, 2, 10, 10, 10, 11, 11, 11]
    assert seen(work, mix_run(work, (None, None), max_steps=2, shuffle=False))[1] == [[0, 1, 2], [10, 11]]


def test_a_mix_pads_its_parts_to_one_length(work):
    settings = mix_run(work, (None, None), batch_size=5, micro_batch_size=5, max_steps=1, shuffle=False)
    run, (batch,) = work.spy(settings)
    assert batch["attention_mask"].sum(1).tolist() == [4, 4, 4, 6, 6]
    assert (batch["labels"] >= 0).sum(1).tolist() == [3, 3, 3, 5, 5]
    done = host("train", run.output / "run.yaml", "--plugin-dir", TEST_PLUGINS, "--set", f"output_dir={work.path()}")
    assert done.returncode == 0 and "5 samples to train on" in done.stderr


def test_bad_mixes(work):
    assert "to all parts of train_dataset, or to none" in work.refusal(mix_run(work, (1, None)))
    assert "weight" in work.refusal(mix_run(work, (1, -1)))
    assert "none can be held out" in work.refusal(mix_run(work, eval_fraction=0.3))
    odd = mix_run(work, (None, None), shuffle=False, batch_size=5)
    odd["train_dataset"][1] = work.dataset(**numbered(2), extra=np.zeros(2, np.float32))
    assert "train_dataset.0 lacks the field extra" in work.refusal(odd)


RUNS = [ramp_run, stream_run, mix_run, lambda work: weighted_run(work, [1, 2, 3, 4, 5], max_steps=6, batch_size=3)]


@pytest.mark.parametrize("run_of", RUNS)
def test_each_resumes(work, run_of):
    assert_same_run(resumed(work, run_of(work), 4), work.train(run_of(work)), 0)


@needs_mpi
@pytest.mark.parametrize("run_of", RUNS)
def test_and_is_the_same_on_several_replicas(work, run_of):
    ranks.assert_as_one_process(work, run_of(work), layout(2))
