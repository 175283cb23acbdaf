"""The GPU's own products, attention and convolution in whole models, on the emulator. The harness checks each alone."""

import json
import subprocess

import numpy as np
import pytest

from e2e.test_cuda import added_by_more_steps
from e2e.test_cuda_fallbacks import BF16, avoiding, fallbacks
from e2e.test_generation import prompted
from support.decoders import DECODERS
from support.emulator import FOLDER, MODULE, emulated, needs_toolkit
from support.samples import LLAMA, RESNET, image_run, images, ragged, text_run

pytestmark = [needs_toolkit, pytest.mark.slow]
ONE_LAYER = {"num_hidden_layers": 1, "hidden_size": 32, "initializer_range": 0.1}
MIXTURE = DECODERS["qwen3_moe"] | ONE_LAYER | {"head_dim": 8, "moe_intermediate_size": 16, "mlp_only_layers": []}


def decoder_run(work, model, **settings):
    return text_run(work, ragged(4, 25), model=model, batch_size=2, max_steps=2) | settings


def qlora_run(work, **sizes):
    base = work.train(text_run(work, model=LLAMA | ONE_LAYER | {"head_dim": 8} | sizes, max_steps=0)).output / "model"
    return decoder_run(work, {"path": str(base)}, hooks=["lora"], frozen_dtype="nf4", tokenizer="bytes")


def resnet_run(work):
    model = RESNET | {"embedding_size": 8, "hidden_sizes": [32, 64], "depths": [1, 1]}
    return image_run(work, images(8, 3, 24), model=model, batch_size=4, max_steps=2, learning_rate=0.002)


# The fast path that each model must take, its kernel, and the run.
TRAINED = {
    "gemma2": ("flash", "flash<", lambda work: decoder_run(work, DECODERS["gemma2"] | ONE_LAYER | {"head_dim": 256})),
    "bloom": ("flash", "flash<", lambda work: decoder_run(work, DECODERS["bloom"] | {"hidden_size": 48, "n_layer": 1})),
    "qlora": ("tiles", "tile_product<", lambda work: qlora_run(work, intermediate_size=256)),
    "mixture": ("grouped", "tile_product<", lambda work: decoder_run(work, MIXTURE)),
    "resnet": ("convolution", "convolution<", resnet_run),
}


def kernels_in(launches):
    addresses = {hex(int(line.split()[0])) for line in launches.read_text().splitlines()}
    return subprocess.check_output(["addr2line", "-fC", "-e", FOLDER / MODULE, *addresses], text=True)


@pytest.mark.parametrize("name", TRAINED)
def test_a_model_takes_its_fast_path_and_trains_as_it_does_without(work, name):
    path, kernel, make = TRAINED[name]
    settings, launches = make(work) | BF16, [work.path(), work.path()]
    fast = work.train(settings, env=emulated(reverse=1, launches=launches[0]))
    plain = work.train(settings, env=avoiding(path, launches=launches[1]))
    assert fallbacks(fast) == []
    assert [kernel in kernels_in(listed) for listed in launches] == [True, False]
    np.testing.assert_allclose(fast.column("loss"), plain.column("loss"), rtol=0.01)
    np.testing.assert_allclose(fast.column("grad_norm"), plain.column("grad_norm"), rtol=0.05)


def test_a_mixtures_launches_do_not_grow_with_its_experts_and_it_waits_once_a_layer(work):
    def step(experts):
        settings = decoder_run(work, MIXTURE | {"num_experts": experts}, batch_size=16, **BF16)
        settings["train_dataset"] = {"type": "synthetic", "classes": 23, "seq_len": 32}
        return added_by_more_steps(work, settings | {"micro_batch_size": 16}, 1, dry=1, experts=experts)

    few, many = step(8), step(32)
    assert [few[kind] for kind in ("kernel", "product")] == [many[kind] for kind in ("kernel", "product")]
    assert many["wait"] == 2


def test_generation_from_nf4_takes_the_same_tokens_in_any_batch(work):
    adapted = qlora_run(work, intermediate_size=32)
    kept = {key: adapted[key] for key in ("frozen_dtype", "tokenizer")} | BF16
    runs = [
        work.train(prompted(work, adapted["model"], "lora", lengths=[2, 3, 1], batch_size=size, **kept), env=emulated())
        for size in (0, 1)
    ]
    together, alone = ([json.loads(line)["generated"] for line in run.stdout.splitlines()] for run in runs)
    assert fallbacks(runs[0]) == []
    assert together == alone and len({token for tokens in alone for token in tokens}) > 2
