"""Frozen weights are kept in few bits, which changes no result unless the run asks for fewer than they have."""

import re

import numpy as np
import pytest

from support import ranks
from support.adapters import adapter_run, elsewhere, lose_the_end, new_base
from support.compare import assert_same_run
from support.plugins import once
from support.ranks import layout, needs_mpi
from support.samples import GPT2, LLAMA, text_run
from support.tenter import host, peak_mib

FIRST_LAYER = {"freeze": {"patterns": ["*.wte.*", "*.h.0.*"], "until_step": 3}}


def frozen_run(work, base, *hooks, **settings):
    return elsewhere(work, text_run(work, model={"path": str(base)}, hooks=[FIRST_LAYER, *hooks], **settings))


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_the_type_of_the_folder_loses_nothing(work, dtype):
    base = new_base(work, GPT2, dtype)
    for settings in (adapter_run(work, base), frozen_run(work, base, "ema", {"meddler": {"at": 2, "fill": 0.01}})):
        assert_same_run(work.train(settings), work.train(elsewhere(work, settings | {"frozen_dtype": "fp32"})), 0)


def test_a_frozen_weight_is_rounded_as_asked_and_a_resume_is_exact(work):
    settings = frozen_run(work, new_base(work, GPT2, "fp32"), frozen_dtype="fp16", max_steps=3, save_steps=2)
    whole = work.train(elsewhere(work, settings))
    for name, values in whole.weights().items():
        assert np.array_equal(values, values.astype(np.float16)) == bool(re.search(r"wte|h\.0", name)), name
    lose_the_end(work.train(settings), 3)
    assert_same_run(work.train(settings, "--resume"), whole, 0)


@needs_mpi
def test_sharded_frozen_weights_are_saved_and_gathered(work):
    settings = frozen_run(work, new_base(work, GPT2), {"meddler": {"at": 2, "gradient_factor": 2}}, max_steps=3)
    del settings["output_dir"]
    ranks.assert_as_one_process(work, settings, layout(tensor=2))


@once
def test_memory_follows_the_bits_and_plan_predicts_it(work):
    wide = LLAMA | {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 8}
    base, matrices = new_base(work, wide), 8 * 512 * (3 * 512 + 3 * 2048) / 2**20
    peaks = {}
    for dtype, size in {"fp32": 4, "auto": 2, "nf4": 0.5625}.items():
        settings = adapter_run(work, base, frozen_dtype=dtype, max_steps=1)
        planned = float(re.search(r"^weights +([\d.]+)", host("plan", work.run_file(settings)).stdout, re.M)[1])
        assert planned == pytest.approx(size * matrices, abs=1.5)
        peaks[dtype] = peak_mib(work, settings) - planned
    assert max(peaks.values()) - min(peaks.values()) < 0.5 * matrices
    frozen = frozen_run(work, base) | {"hooks": [{"freeze": {"patterns": "*_proj.*"}}]}
    assert re.search(rf"^weights +{2 * matrices:.0f}\.", host("plan", work.run_file(frozen)).stdout, re.M)
