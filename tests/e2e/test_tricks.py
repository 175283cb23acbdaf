"""What ABI 1.1 gives plugins holds in every layout and across a resume, or is refused by name."""

import re

import numpy as np
import pytest

from support import ranks
from support.compare import assert_same_run
from support.examples import with_examples
from support.plugins import compile_plugin
from support.ranks import layout, needs_mpi
from support.resuming import resumed_run
from support.samples import GPT2, LLAMA, ids, image_run, images, text_run
from support.tenter import ROOT, TEST_PLUGINS, host

ADAPTIVE = {"model": LLAMA, "learning_rate": 1e-3, "adam_epsilon": 1e-3}
TRICKS = {
    "adafactor": ADAPTIVE | {"optim": "adafactor"},
    "adamw-8bit": ADAPTIVE | {"optim": {"adamw-8bit": {"min_8bit_size": 100}}},
    "lion": ADAPTIVE | {"optim": "lion", "criterion": "focal"},
    "galore": ADAPTIVE | {"optim": {"galore": {"rank": 2}}},
    "dp-sgd": {"schedule": {"dp-sgd": {"noise_multiplier": 0.1}}, "micro_batch_size": 1},
    "extensions": {
        "hooks": [{"stochastic-depth": {"rate": 0.5}}, {"trickster": {"trick": "add_loss"}}],
        "gradient_checkpointing": True,
    },
    "prompt-tuning": {"model": LLAMA, "hooks": [{"prompt-tuning": {"num_virtual_tokens": 2}}]},
}


@needs_mpi
@pytest.mark.parametrize("name", TRICKS)
def test_a_trick_gives_the_same_result_in_every_layout(work, name):
    fields = {"input_ids": ids()} if name == "extensions" else None  # the added loss would count any padding
    settings = with_examples(text_run(work, fields, max_steps=3) | TRICKS[name])
    ranks.assert_as_one_process(work, settings, layout(2, 2, 2, zero_1=True))


@pytest.mark.parametrize("name", ["adafactor", "adamw-8bit", "galore"])
def test_a_state_with_its_own_shape_resumes(work, name):
    settings = with_examples(TRICKS[name])
    assert_same_run(resumed_run(work, **settings), work.train(text_run(work, max_steps=5, **settings)), 0)


@needs_mpi
def test_and_goes_from_one_layout_to_another(work):
    settings = text_run(work, max_steps=4, **TRICKS["adamw-8bit"])
    broken = settings | {"output_dir": str(work.path("-out"))}
    ranks.train(work, broken | {"max_steps": 2} | layout(2, 1, 2, zero_1=True))
    assert_same_run(work.train(broken, "--resume"), work.train(settings))


def test_dp_sgd_adds_noise_of_the_stated_size(work):
    def weights(noise):
        schedule = {"dp-sgd": {"max_grad_norm": 0.5, "noise_multiplier": noise}}
        settings = text_run(work, schedule=schedule, micro_batch_size=1, batch_size=4, max_steps=1, max_grad_norm=0)
        return np.concatenate([w.ravel() for w in work.train(with_examples(settings)).weights().values()])

    assert np.std(weights(3) - weights(0)) == pytest.approx(0.1 * 3 * 0.5 / 4, rel=0.05)


def test_a_schedule_must_declare_that_it_uses_local_gradients(work):
    source = work.path(".c")
    source.write_text((ROOT / "examples/plugins/dp-sgd.c").read_text().replace("TN_USES_LOCAL_GRADIENTS", "0"))
    folder = compile_plugin(source, work.path("") / "dp-sgd.so", "-lm").parent
    failed = work.train(text_run(work, schedule="dp-sgd", micro_batch_size=1), "--plugin-dir", folder, status=1)
    assert "`flags` must have TN_USES_LOCAL_GRADIENTS" in failed.stderr


def contrastive(work, **settings):
    fields = images(9) | {"labels": np.array([0, 1, 0, 1, 4, 4, 2, 4, 3])}
    usual = image_run(work, fields, criterion="contrastive", batch_size=4, max_steps=4, micro_batch_size="auto")
    return with_examples(usual | settings)


@needs_mpi
def test_a_loss_over_all_ranks_is_that_of_one_process(work):
    """The third batch has one sample, for two replicas."""
    ranks.assert_as_one_process(work, contrastive(work), layout(2, 1, 2))


def test_and_cannot_be_split(work):
    assert "contrastive needs all rows of a batch at once" in work.refusal(contrastive(work, micro_batch_size=2))


@needs_mpi
def test_fgsm_in_a_pipeline(work):
    ranks.assert_as_one_process(work, with_examples(image_run(work, schedule="fgsm")), layout(2, 1, 2))


def test_the_run_says_what_coupled_rows_make_its_result_depend_on(work):
    mixed = work.train(image_run(work, hooks=["mixup"]))
    assert "mixup couples rows, so the result depends on the number of data replicas\n" in mixed.stderr
    normed = work.train(with_examples(image_run(work, model={"model_type": "convnet"})))
    assert (
        "convnet couples rows, so the result depends on the number of data replicas and on micro_batch_size"
        in normed.stderr
    )


@needs_mpi
def test_replicas_share_the_first_ones_buffers(work):
    """Evaluation uses them, so its loss is that of the export only if all ranks have the same."""
    settings = with_examples(image_run(work, model={"model_type": "convnet"}, eval_fraction=0.4, max_steps=3))
    job = ranks.train(work, settings | layout(2))
    exported = work.evaluate(settings | {"model": {"path": str(job.output / "model")}})
    assert job.weights()["stem.norm.running_mean"].any()
    assert exported["loss"] == pytest.approx(job.column("loss", "eval")[-1], rel=1e-6)


def test_rows_of_a_group_stay_together(work):
    settings = text_run(work, hooks=[{"trickster": {"trick": "pairs"}}], batch_size=6, micro_batch_size=3, max_steps=1)
    assert [batch["group"].tolist() for batch in work.spy(settings)[1]] == [[0, 0, 1, 1], [2, 2]]
    parted = settings | {"split": {"split-tokens": {"max_tokens": 9}}}
    assert "has parted rows that the batch's field `group` keeps together" in work.refusal(parted)


def test_a_model_that_a_dry_run_opens_has_its_values(work):
    folder = str(work.train(text_run(work, model=LLAMA, max_steps=0)).output / "model")
    settings = text_run(work, criterion={"calculator": {"formula": "teacher", "teacher": folder}}, batch_size=4)
    assert_same_run(
        work.train(settings | {"micro_batch_size": "auto"}), work.train(settings | {"micro_batch_size": 4}), 0
    )


def letters_run(work, **settings):
    (path := work.path(".txt")).write_text("abcdefgh" * 40)
    data = {"type": "text", "path": str(path), "seq_len": 8}
    usual = text_run(work, model=GPT2 | {"vocab_size": 256, "n_positions": 32}, train_dataset=data, eval_fraction=0.2)
    return with_examples(usual | settings)


def shown_run(work):
    return letters_run(
        work,
        hooks=[{"show-text": {"prompt": "ab", "max_new_tokens": 5}}],
        optim="adamw",
        learning_rate=0.02,
        max_steps=40,
        eval_steps=40,
    )


def test_the_model_under_training_generates_as_its_export_does(work):
    run = work.train(shown_run(work))
    done = host("generate", run.output / "model", "--prompt", "ab", "--max-tokens", 5, "--temperature", 0)
    assert done.stdout == "cdefg\n" and "step 40: ab -> cdefg\n" in run.stderr


@needs_mpi
def test_in_a_tensor_group_too_but_not_in_a_pipeline(work):
    assert "ab -> cdefg\n" in ranks.train(work, shown_run(work) | layout(1, 2)).stderr
    assert "no stage of a pipeline" in ranks.train(work, shown_run(work) | layout(1, 1, 2), status=2).stderr


def test_decode_and_close(work):
    run = work.train(letters_run(work, hooks=[{"trickster": {"trick": "decode"}}]))
    assert "<hé>" in run.stderr
    closing = letters_run(work, model={"path": str(run.output / "model")}, hooks=[{"trickster": {"trick": "close"}}])
    assert "has been closed" in work.train(closing, status=1).stderr


@pytest.mark.parametrize(
    ("name", "option", "fault"),
    [
        ("calculator", "formula=mean", "the results depend on micro_batch_size"),
        ("trickster", "trick=forgetful", "gradient checkpointing changes the results"),
        ("trickster", "trick=derivative", "a derivative is wrong"),
        ("trickster", "trick=surrogate", None),
    ],
)
def test_the_check_finds_what_authors_get_wrong(name, option, fault):
    done = host("plugin", "check", TEST_PLUGINS / f"{name}.so", "--option", option)
    faults = [line for line in done.stdout.splitlines() if "FAULT" in line]
    assert bool(faults) == bool(fault) == bool(done.returncode), done.stdout
    assert all(fault in line for line in faults), done.stdout


@needs_mpi
def test_an_optimizers_state_stands_in_under_zero(work):
    settings = text_run(work, optim="averager", eval_fraction=0.2, eval_steps=2)
    job = ranks.assert_as_one_process(work, settings, layout(2, 2, zero_1=True))
    assert job.column("loss", "eval") != work.train(settings | {"optim": "sgd"}).column("loss", "eval")


def test_a_dry_run_gives_a_router_indices_that_exist(work):
    """With any others, no expert would run, and only the rest of the model would have gradients."""
    settings = with_examples(text_run(work, model={"model_type": "switch", "hidden_size": 256, "num_experts": 1}))
    weights, gradients = re.search(
        r"weights +([\d.]+) MiB\ngradients +([\d.]+) MiB", host("plan", work.run_file(settings)).stdout
    ).groups()
    assert weights == gradients


def test_a_role_that_a_hook_cannot_play_is_pointed_out(work):
    assert (
        "its optimizer table is not used; to use it, write `optim: averager`"
        in work.train(text_run(work, hooks=["averager"])).stderr
    )
