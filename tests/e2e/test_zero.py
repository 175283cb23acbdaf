"""ZeRO's stages 2 and 3 change memory and traffic, never the result, whatever each replica has to do."""

import re

import numpy as np
import pytest

from support import ranks
from support.adapters import adapter_run, new_base
from support.compare import assert_same_run
from support.decoders import DECODERS
from support.emulator import emulated
from support.examples import with_examples
from support.plugins import once
from support.preferences import assert_same, dpo_run, grpo_run
from support.python import script
from support.ranks import (
    MODELS,
    assert_as_one_process,
    assert_same_lines,
    cut_back,
    layout,
    needs_mpi,
    needs_nccl,
    plan,
    rows,
    run_of,
)
from support.samples import GPT2, LLAMA, ids, ragged, text_run
from support.tenter import TEST_PLUGINS, host

pytestmark = [needs_mpi, pytest.mark.slow]
ADAPTIVE = {"learning_rate": 1e-3, "adam_epsilon": 1e-3}
IN_PAIRS = {"hybrid_sharding": True, "ranks_per_machine": 2}


def zero(stage, data=2, *sizes, **options):
    """A hang then fails soon."""
    return layout(data, *sizes, zero_stage=stage, **options) | {"collective_timeout": 60}


LAYOUTS = {
    "2 on 2": ("vit", zero(2)),
    "2 on 3": ("llama", zero(2, 3) | {"schedule": "gpipe"}),
    "2 on 4 in pairs": ("gpt2", zero(2, 4, **IN_PAIRS)),
    "3 on 2": ("gpt2", zero(3, hybrid_sharding=True) | {"gradient_checkpointing": True}),
    "3 on 3": ("vit", zero(3, 3)),
    "3 on 4": ("llama", zero(3, 4)),
    "3 in pairs": ("llama", zero(3, 4, **IN_PAIRS)),
    "1 in pairs": ("vit", zero(1, 4, **IN_PAIRS)),
    "2 in a pipeline": ("gpt2", zero(2, 2, 1, 2) | {"schedule": "zero-bubble"}),
    "3 in everything": ("llama", zero(3, 2, 2, 2, sequence_parallel=True) | {"schedule": "interleaved"}),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if re.search("pairs|everything", name) else [once]) for name in LAYOUTS]
)
def test_a_stage_gives_the_one_process_run(work, name):
    """Replicas have unequal numbers of micro-batches, and all but one have none of an epoch's last batch."""
    model, spread = LAYOUTS[name]
    job = assert_as_one_process(work, run_of(work, model, micro_batch_size=1), spread)
    assert f"(ZeRO-{name[0]}{' in groups of 2' * ('pairs' in name)})" in job.stderr


@needs_nccl
@pytest.mark.parametrize(
    ("model", "spread", "reverse"),
    [pytest.param("vit", zero(2, 3), 0, marks=once), ("llama", zero(3, 4, 1, 2, **IN_PAIRS), 1)],
)
def test_so_does_one_through_nccl(work, model, spread, reverse):
    settings = run_of(work, model, max_steps=2, batch_size=5, micro_batch_size=1, eval_fraction=0.05, device="cpu")
    environment = emulated(exact=True, cards=8, reverse=reverse)
    assert "cuda:0" in assert_as_one_process(work, settings, spread | {"device": "auto"}, env=environment).stderr


@needs_nccl
@once
def test_4_bit_codes_cross_nccl_bit_for_bit(work):
    settings = adapter_run(
        work, new_base(work, LLAMA), frozen_dtype="nf4", max_steps=1, eval_dataset=None, device="cpu"
    )
    del settings["output_dir"]
    assert_as_one_process(work, settings, zero(3) | {"device": "auto"}, env=emulated(exact=True, cards=2))


@needs_nccl
@once
def test_a_layer_is_gathered_ahead_and_reduced_behind(work):
    """Both are queued on NCCL's own stream before the products that they are to overlap with."""
    log = work.path(".log")
    model = LLAMA | {"num_hidden_layers": 3, "hidden_size": 32, "intermediate_size": 32, "vocab_size": 32}
    first_only = ["sh", "-c", f'[ "$OMPI_COMM_WORLD_RANK" = 0 ] && export EMULATOR_LOG={log}; exec "$0" "$@"']
    settings = text_run(work, {"input_ids": ids()}, model=model, max_steps=2, device="auto") | zero(3)
    work.train(settings, launcher=[*ranks.mpirun(2), *first_only], env=emulated(cards=2))
    letters = {"all_gather": "G", "reduce_scatter": "R", "product": ".", "unaligned_product": "."}
    queued = "".join(letters.get(line.split()[0], "") for line in log.read_text().splitlines())
    block = "G{7}"
    forward, backward = rf"G{block}{block}\.+{block}\.+G\.+", rf"{block}\.+{block}R+\.+{block}R{{7,}}\.+R{{7,}}\.+R+"
    assert re.search(forward + backward, queued), queued


def test_a_checkpoint_resumes_in_any_stage_and_exactly_in_its_own(work):
    settings = run_of(work, "gpt2", hooks=["ema", "keep-best"], max_steps=7, save_steps=2, eval_steps=2)
    settings |= {"save_total_limit": 0}
    unbroken, first = work.train(settings), ranks.train(work, settings | zero(3, 3))
    assert_same_run(ranks.train(work, settings | zero(3, 3) | cut_back(work, first, 4), "--resume"), first, tolerance=0)
    run = first
    for step, spread in [(2, zero(2)), (4, zero(3, 2, 2)), (6, layout())]:
        run = ranks.train(work, settings | spread | cut_back(work, run, step), "--resume")
        assert f"from the checkpoint of step {step}" in run.stderr
        assert_same_lines(run, unbroken)
        assert_same_run(run, unbroken)


MEDDLER = {"meddler": {"gradient_factor": 0.5, "freeze": "h.1.attn"}}
PLUGINS = {
    "whole tensors": (zero(3, 2, 2), {"optim": "stirrer", "hooks": [MEDDLER, "ema"]}),
    "whole gradients": (zero(2), {"model": LLAMA, "optim": "adafactor", "hooks": [MEDDLER]} | ADAPTIVE),
    "sam and muon": (zero(3), {"schedule": "sam", "optim": "muon"} | ADAPTIVE),
    "sam and 8 bits": (zero(2), {"schedule": "sam", "optim": {"adamw-8bit": {"min_8bit_size": 100}}} | ADAPTIVE),
    "skipped layers": (zero(3), {"optim": "averager", "hooks": [{"stochastic-depth": {"rate": 0.5}}]}),
}


@pytest.mark.parametrize("name", PLUGINS)
def test_plugins_need_no_change(work, name):
    spread, changes = PLUGINS[name]
    settings = text_run(work, model=GPT2 | {"n_layer": 2}, batch_size=3, max_steps=3, eval_fraction=0.2) | changes
    job = assert_as_one_process(work, with_examples(settings), spread)
    assert ("meddler needs whole parameters" in job.stderr) == (name == "whole tensors")


def test_a_hook_reads_any_parameter_anywhere_even_on_one_rank_alone(work):
    settings = run_of(work, "llama", hooks=[{"peeker": {"penalty": 0.01, "look": True}}], micro_batch_size=1)
    alone, job = work.train(settings), ranks.train(work, settings | zero(3, 3))
    assert_same_run(job, alone)
    ours, theirs = (np.array(re.findall(r"squares (\S+) (\S+) (\S+)", it.stderr), float) for it in (job, alone))
    assert ours.shape == (4, 3)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


EDITOR = """
import numpy as np
def tilt(tensor):
    values = tensor.numpy()
    tensor[...] = values * np.linspace(0.9, 1.1, values.size).reshape(values.shape)
class Editor(Callback):
    needs = ["writes_gradients", "writes_parameters"]
    def before_optimizer_step(self, model):
        for parameter in model.parameters():
            tilt(parameter.grad), tilt(parameter.data)
            parameter.grad[0] = 0
class Hasty(SchedulerHook):
    def before_forward(self, scheduler, inputs):
        tilt(first[0].data)
class Finder(Callback):
    def on_train_start(self, model):
        first.append(model.parameters()[0])
first, Hasty.needs = [], ["writes_parameters"]
Trainer(args=args, callbacks=CALLBACKS).train()
"""


@once
def test_a_hook_edits_pieces_between_passes_but_not_in_one(work):
    settings, editing = text_run(work, max_steps=2), EDITOR.replace("CALLBACKS", "[Editor()]")
    job = script(work, editing, settings | zero(3, 3), launcher=ranks.mpirun(3))
    assert_same_run(job, script(work, editing, settings))
    assert "whole model" not in job.stderr
    hasty = EDITOR.replace("CALLBACKS", "[Finder(), Hasty()]")
    assert "zero_stage to 2" in script(work, hasty, settings | zero(3), status=1, launcher=ranks.mpirun(2)).stderr


@once
def test_replicas_may_use_different_experts(work):
    """In this one, an expert that gets no token gets no gradient."""
    model = {"model_type": "switch", "num_experts": 8}
    settings = text_run(work, {"input_ids": ids()[:, :3]}, model=model, batch_size=2, micro_batch_size=1, max_steps=3)
    assert_as_one_process(work, with_examples(settings), zero(3))
    mixtral = DECODERS["mixtral"]
    settings = text_run(work, ragged(7, 13, mixtral["vocab_size"]), model=mixtral, batch_size=3, micro_batch_size=1)
    assert_as_one_process(work, settings | {"max_steps": 2}, zero(3))


@pytest.mark.parametrize(
    "run", [dpo_run, lambda work: grpo_run(work, {"beta": 1, "loss_type": "grpo"})], ids=["dpo", "grpo"]
)
def test_references_and_generation_serve_replicas_with_no_work(work, run):
    settings = run(work) | {"max_steps": 2, "batch_size": 5, "micro_batch_size": 1}
    assert_same(ranks.train(work, settings | zero(3, 3)), work.train(settings))


def test_frozen_weights_are_sharded_in_their_own_bits(work):
    base = new_base(work, MODELS["llama"])
    lora = {"use_dora": True, "modules_to_save": ["norm"], "target_modules": ["all-linear", "embed_tokens"]}
    settings = adapter_run(work, base, lora, frozen_dtype="nf4", max_steps=2)
    del settings["output_dir"]
    assert_as_one_process(work, settings, zero(3, 3))
    freeze = {"freeze": {"patterns": ["*embed*", "*layers.0.*"], "until_step": 2}}
    thawing = text_run(work, model={"path": str(base)}, hooks=[freeze], max_steps=3, save_steps=1, eval_fraction=0.2)
    assert_as_one_process(work, thawing, zero(3))
    done = host("eval", work.run_file(thawing | zero(3)), "--plugin-dir", TEST_PLUGINS, launcher=ranks.mpirun(2))
    assert float(re.search(r'"loss": ?([\d.]+)', done.stdout)[1]) == pytest.approx(work.evaluate(thawing)["loss"])


@once
def test_16_bits_give_what_they_give_without_zero(work):
    """Two replicas' sums have no order, and an unclipped update needs no norm."""
    settings = run_of(work, "gpt2", mixed_precision={"bf16": True}, max_grad_norm=0, micro_batch_size=4)
    ours, theirs = (ranks.train(work, settings | spread).weights() for spread in (zero(3), zero(0)))
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=0, atol=1e-6, err_msg=name)


def test_what_cannot_work_is_refused_by_name(work):
    private = with_examples(text_run(work, schedule="dp-sgd", micro_batch_size=1)) | zero(2)
    refused = ranks.train(work, private, status=2)
    assert re.search(r"the schedule dp-sgd needs.*zero_stage to 1", refused.stderr) and not refused.output.exists()
    for options, fix in [
        ({"zero_stage": 2, "zero_1": True}, "zero_1 or zero_stage, not both"),
        ({"zero_stage": 4}, "zero_stage"),
        ({"hybrid_sharding": True}, "needs a zero_stage"),
        ({"zero_stage": 3, "ranks_per_machine": 2}, "is for hybrid_sharding"),
        ({"zero_stage": 3, "hybrid_sharding": True}, "give data_parallelism.ranks_per_machine"),
        ({"zero_stage": 3, "hybrid_sharding": True, "ranks_per_machine": 4}, "does not divide among machines of 4"),
    ]:
        assert fix in plan(work, text_run(work, data_parallelism=options), "--ranks", 6, status=2)


BLOCKS, BLOCK_MIB = 12, (3 * 128 * 512 + 3 * 128 * 128) * 4 / 2**20
DEEP = LLAMA | {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": BLOCKS}


@once
@pytest.mark.parametrize(("stage", "count"), [(2, 2), (3, 2), (3, 4)])
def test_a_rank_holds_its_pieces_and_two_layers_as_planned(work, stage, count):
    """The peak is that of the whole run, loading, saving and exporting included, with next to no activations."""
    settings = text_run(work, {"input_ids": ids()[:, :2]}, model=DEEP, optim="adamw", batch_size=count, max_steps=2)
    settings |= {"device": "cpu"} | zero(stage, count)
    held = float(re.search(r"([\d.]+) MiB of tensors", ranks.train(work, settings).stderr)[1])
    weights, text = BLOCKS * BLOCK_MIB, plan(work, settings)
    whole = {2: weights + 2 * BLOCK_MIB, 3: 2 * 2 * BLOCK_MIB}[stage]  # the layers' weights and their gradients
    assert held == pytest.approx((stage + 1) * weights / count + whole, rel=0.05)
    assert held == pytest.approx(rows(text, "peak")[0] - rows(text, "program and data")[0], rel=0.02)
    assert rows(text, "ZeRO group") == pytest.approx([stage * (1 - 1 / count) * weights], rel=0.04)


@once
def test_auto_and_plan_count_pieces(work):
    """On a card that the whole model would overflow."""
    data = {"type": "synthetic", "classes": 16, "seq_len": 64}
    settings = text_run(work, model=DEEP, optim="adamw", train_dataset=data, batch_size=512, device="auto")
    pairs = settings | zero(3, 8, hybrid_sharding=True, ranks_per_machine=4)
    assert rows(plan(work, pairs), "gradients") == pytest.approx([BLOCKS * BLOCK_MIB / 4], rel=0.02)
    done = host("plan", work.run_file(pairs), env=emulated(mib=100))
    assert "micro-batches of up to" in done.stderr
    assert 70 < rows(done.stdout, "peak")[0] <= 85
