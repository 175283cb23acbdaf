"""A tensor that a plugin holds stays valid, and never loses its gradient in silence."""

import pytest

from support import ranks
from support.compare import assert_same_run
from support.samples import SGD, text_run


def retaining(use, **settings):
    data = {"type": "synthetic", "classes": 8, "seq_len": 4}
    model = {"model_type": "retainer", "use": use}
    return SGD | {"model": model, "train_dataset": data, "batch_size": 4, "max_steps": 3} | settings


def test_a_field_that_was_replaced_or_removed_lasts_until_the_slot_returns(work):
    spoiling = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    swapped = work.train(text_run(work, hooks=["swapper"]), env=spoiling)
    assert_same_run(swapped, work.train(text_run(work)), tolerance=0)


@pytest.mark.parametrize("use", ["loss", "layer"])
def test_recomputation_refuses_a_retained_tensor_that_the_loss_needs(work, use):
    assert work.train(retaining(use)).column("loss") != work.train(retaining("metric")).column("loss")
    message = work.refusal(retaining(use, gradient_checkpointing=True))
    assert "retained" in message and "gradient_checkpointing" in message


@pytest.mark.parametrize("use", ["metric", "next-time", "skip"])
def test_but_not_one_that_needs_no_gradient_or_was_made_outside_a_recomputed_layer(work, use):
    assert_same_run(work.train(retaining(use, gradient_checkpointing=True)), work.train(retaining(use)))


@pytest.mark.slow
@ranks.needs_mpi
@pytest.mark.parametrize("recompute", [False, True])
def test_a_pipeline_refuses_a_term_that_is_retained_on_an_earlier_stage(work, recompute):
    settings = retaining("loss", gradient_checkpointing=recompute) | ranks.layout(pipeline=2)
    assert "plugin retainer has retained an activation" in ranks.train(work, settings, status=2).stderr
