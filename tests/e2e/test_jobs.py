"""What a job of several ranks does besides arithmetic: hooks, messages, failures and plans."""

import json
import os
import re
import signal
import time

import numpy as np
import pytest

from support import arrays, ranks
from support.compare import assert_same_run
from support.emulator import emulated, needs_toolkit
from support.ranks import layout, mpirun, needs_mpi, plan, rows
from support.samples import GPT2, LLAMA, ids, ragged, text_run
from support.tenter import BUILD, HOST, host

pytestmark = pytest.mark.slow
DEEP = GPT2 | {"n_layer": 4}


def ends(work, settings, status, *arguments):
    """The job's messages. The time limit guards against a hang."""
    start = time.monotonic()
    stderr = ranks.train(work, settings, *arguments, status=status).stderr
    assert time.monotonic() - start < 10
    return stderr


@needs_mpi
def test_hooks_fire_in_order_on_first_middle_and_last_stages(work):
    file = work.path(".log")
    settings = text_run(
        work, model=GPT2 | {"n_layer": 1}, max_steps=1, batch_size=2, hooks=[{"recorder": {"file": str(file)}}]
    )
    ranks.train(work, settings | layout(pipeline=3, micro_batches=2))

    def forward(layer):
        return ["before_forward", f"after_layer:{layer}", "after_forward"]

    first, middle = forward("embedding"), forward("transformer.h.0")
    last = [*forward("head"), "post_helper_func", "before_criterion", "after_criterion"]
    passes = [
        2 * first + 2 * ["before_backward:gradient", "after_backward"],
        2 * middle + 2 * ["before_backward:gradient", "after_backward:gradient"],
        2 * [*last, "before_backward", "after_backward:gradient"],
    ]
    before = "on_train_start on_train_epoch_start on_batch_start process process_micro_batch process_micro_batch"
    after = "before_optimizer_step after_optimizer_step on_batch_end on_log:train "
    after += "on_train_epoch_end on_checkpoint_save on_train_end on_export"
    for stage, wanted in enumerate(passes):
        assert file.with_suffix(f".log.{stage}").read_text().split()[1::2] == before.split() + wanted + after.split()


@needs_mpi
def test_a_plan_that_would_deadlock_is_refused_before_anything_is_written(work):
    settings = text_run(work, schedule={"planner": {"deadlock": True}}, output_dir=str(work.path("-out")))
    message = ends(work, settings | layout(pipeline=2, micro_batches=2), 2)
    assert "stage 0 waits for stage 1 to run micro-batch 0 backward\n" in message
    assert "stage 1 waits for stage 0 to run micro-batch 1 forward\n" in message
    assert message.count("would deadlock") == 1
    assert not os.path.exists(settings["output_dir"])


@needs_mpi
def test_a_schedule_may_reverse_micro_batches_and_run_a_batch_twice(work):
    settings = text_run(work, schedule={"planner": {"rehearse": True}}, micro_batch_size=2)
    ranks.assert_as_one_process(work, settings, layout(2, 1, 2))


@needs_mpi
def test_a_schedules_handles_outlast_the_parts_of_its_step(work):
    ranks.assert_as_one_process(work, text_run(work, schedule={"planner": {"peek": True}}), layout(1, 2, 2))


@needs_mpi
@pytest.mark.parametrize(
    ("trouble", "status", "cause"),
    [
        ({"fail": True}, 1, "error: rank 2: plugin loner, in before_forward, at step 2: it was told to fail"),
        ({"signal": signal.SIGKILL}, 137, "rank 2 with PID"),
        (
            {"stall": 60},
            1,
            "rank 2 has stalled for over 2 s (collective_timeout), in plugin loner, in before_forward, at step 2",
        ),
        ({"signal": signal.SIGSTOP}, 1, "rank 0 has waited for rank 2 for over 2 s"),
    ],
    ids=["fails", "killed", "stalls", "stopped"],
)
def test_trouble_on_one_rank_ends_the_job_with_its_cause(work, trouble, status, cause):
    settings = text_run(work, hooks=[{"loner": {"rank": 2} | trouble}], save_steps=1, collective_timeout=2)
    settings |= {"output_dir": str(work.path("-out"))}
    assert cause in ends(work, settings | layout(2, 1, 2), status)
    assert "from the checkpoint of step 1" in work.train(settings | {"hooks": None}, "--resume").stderr


@needs_mpi
def test_a_signal_to_one_rank_checkpoints_them_all(work):
    settings = text_run(work, output_dir=str(work.path("-out"))) | layout(2, 1, 2)
    stopped = ranks.train(
        work, settings, "--hook", f"loner:rank=3,signal={signal.SIGUSR1}", status=128 + signal.SIGUSR1
    )
    assert stopped.checkpoints() == ["step-2"]
    assert_same_run(ranks.train(work, settings, "--resume"), work.train(text_run(work)))
    assert "nothing to resume" in ranks.train(work, settings, "--resume").stderr


@needs_mpi
def test_a_stop_on_any_rank_ends_all_at_that_step(work):
    job = ranks.train(work, text_run(work, hooks=[{"loner": {"rank": 3, "stop": True}}]) | layout(2, 2))
    assert job.column("step") == [1, 2]
    assert_same_run(job, work.train(text_run(work, max_steps=2)))


@needs_mpi
def test_a_fault_in_the_evaluation_data_is_saved_before(work):
    masked = work.dataset(**ragged(5) | {"labels": ragged(5)["labels"] * 0 - 100})
    job = ranks.train(work, text_run(work, eval_dataset=masked) | layout(2), status=2)
    assert job.stderr.count("no label of the evaluation data counts") == 1
    assert job.checkpoints() == ["step-2"]
    too_long = text_run(work, model=GPT2 | {"n_positions": 9}, eval_dataset=work.dataset(input_ids=ids(1, 20)))
    assert ranks.train(work, too_long | layout(2), status=2).checkpoints() == ["step-2"]


@needs_mpi
def test_a_failed_evaluation_does_not_leave_a_stand_in_in_the_checkpoint(work):
    """Under ZeRO, an optimizer's stand-in changes places with the weights by a collective."""
    masked = work.dataset(**ragged(5) | {"labels": ragged(5)["labels"] * 0 - 100})
    settings = text_run(work, optim="averager", max_steps=2)
    alone = work.train(settings)
    job = ranks.train(work, settings | {"eval_dataset": masked} | layout(2, zero_1=True), status=2)
    for name in "model", "state":
        saved, expected = (arrays.load(run.output / f"checkpoints/step-2/{name}.safetensors") for run in (job, alone))
        for key in expected:
            np.testing.assert_allclose(saved[key], expected[key], atol=1e-6, err_msg=key)


def two_ranks(work, first, second):
    file = work.run_file(text_run(work, output_dir=str(work.path("-out"))))
    return host("train", file, *first, ":", "-n", 1, HOST, "train", file, *second, launcher=mpirun(1))


@needs_mpi
def test_ranks_with_other_settings_or_plugin_files_are_refused(work):
    done = two_ranks(work, [], ["--set", "learning_rate=0.5"])
    assert (done.returncode, "rank 1: learning_rate is 0.5 here and 0.1 on rank 0" in done.stderr) == (2, True)
    folder = work.path("-plugins")
    folder.mkdir()
    (folder / "sgd.so").write_bytes((BUILD / "plugins/sgd.so").read_bytes() + b"\0")
    done = two_ranks(work, [], ["--plugin-dir", folder])
    assert (done.returncode, "rank 1: the checksum of plugin sgd's file is" in done.stderr) == (2, True)


@needs_mpi
def test_so_are_ranks_that_find_other_weights_under_one_path(work):
    folders = [work.train(text_run(work, max_steps=steps)).output for steps in (0, 1)]
    file = work.run_file(text_run(work, model={"path": "/proc/self/cwd/model"}, output_dir=str(work.path("-out"))))
    done = host(
        "train", file, ":", "-n", 1, "--wdir", folders[1], HOST, "train", file, launcher=mpirun(1, "--wdir", folders[0])
    )
    assert (done.returncode, "rank 1: the checksum of the model's folder is" in done.stderr) == (2, True)


@needs_mpi
def test_one_rank_speaks_unless_others_are_asked_to(work):
    hooks = [
        {"loner": {"speak": True, "reduce": True}},
        {"loner": {"id": "some", "speak": True, "ranks": "tensor-leaders"}},
    ]
    job = ranks.train(work, text_run(work, hooks=hooks, max_steps=1, log_ranks=[3]) | layout(2, 2))
    assert sorted(line for line in job.stderr.splitlines() if "samples, sum" in line) == [
        "rank 2: some: 2 samples, sum 2",
        "rank 3: loner: 2 samples, sum 4",
        "some: 3 samples, sum 0",
    ]
    assert job.stderr.count("train   step 1/1") == job.stderr.count("device  ") == 1
    assert "4: data 2 x tensor 2 x pipeline 1" in job.stderr
    again = host("train", job.output / "run.yaml", "--overwrite", launcher=mpirun(4))
    assert (again.returncode, again.stderr.count("samples, sum")) == (0, 3)


@needs_mpi
def test_eval_prints_one_line(work):
    settings = text_run(work, eval_dataset=work.dataset(**ragged(7)))
    done = host("eval", work.run_file(settings | layout(2, 1, 2)), launcher=mpirun(4))
    assert json.loads(done.stdout) == pytest.approx(work.evaluate(settings), rel=1e-4)


@needs_mpi
def test_a_hook_that_changes_the_run_cannot_be_limited(work):
    assert "mixup takes part in the training" in work.refusal(text_run(work, hooks=[{"mixup": {"ranks": 0}}]))
    assert "data-leaders, tensor-leaders" in work.refusal(text_run(work, hooks=[{"metric": {"ranks": "first"}}]))
    message = ends(work, text_run(work, hooks=[{"ema": {"ranks": 0}}]) | layout(2), 2)
    assert "it calls `stand_in`, so it cannot be limited to some ranks" in message
    message = ends(work, text_run(work, hooks=[{"loner": {"ranks": 0, "overflow": True}}]) | layout(2), 2)
    assert "it replaces a tensor, so it cannot be limited to some ranks" in message


@needs_mpi
@pytest.mark.parametrize("count", [1, 2])
def test_threads_are_shared_out(work, count):
    cores = len(os.sched_getaffinity(0))
    job = ranks.train(work, text_run(work, max_steps=1, device="cpu") | layout(count), env={"OMP_NUM_THREADS": None})
    assert int(re.search(r"(\d+) thread", job.stderr)[1]) == max(cores // count, 1)


@needs_mpi
def test_open_mpi_5_does_not_keep_a_rank_on_one_core_either(work):
    cores = os.sched_getaffinity(0)
    bound = [*ranks.mpirun(1, "--bind-to", "none"), "taskset", "-c", min(cores)]
    for sign, threads in (None, 1), ("1", len(cores)):
        environment = {"OMP_NUM_THREADS": None, "PRTE_LAUNCHED": sign}
        job = work.train(text_run(work, max_steps=1, device="cpu"), launcher=bound, env=environment)
        assert int(re.search(r"(\d+) thread", job.stderr)[1]) == threads


def test_one_process_opens_neither_module(work):
    stderr = work.train(text_run(work), env={"LD_DEBUG": "files", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}).stderr
    assert "libtenter" in stderr and "libmpi" not in stderr and "nccl" not in stderr


def test_lone_copies_are_refused_with_the_fix(work):
    slurm = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    assert "started 4 copies (SLURM_STEP_NUM_TASKS)" in (message := work.refusal(text_run(work), env=slurm))
    assert "srun --mpi=pmix" in message
    work.train(text_run(work), env=slurm | {"TENTER_ALONE": "1"})


@needs_mpi
def test_so_are_those_of_another_mpi(work):
    hydra = {
        "PMI_SIZE": "2",
        "PMI_RANK": "0",
        "OMPI_MCA_ess_singleton_isolated": "1",
        "OMPI_MCA_btl": "self",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    assert "started 2 copies (PMI_SIZE)" in work.refusal(text_run(work), env=hydra)


@pytest.mark.parametrize(
    ("settings", "count", "fix"),
    [
        (
            layout(2, 2),
            6,
            "(data 2 x tensor 2 x pipeline 1) needs 4 ranks, and the job has 6; launch it with mpirun -n 4",
        ),
        ({"tensor_parallelism": {"parallel_size": 2}}, 1, "needs a multiple of 2 ranks, and the job has 1"),
        (
            layout(tensor=3),
            3,
            "c_attn.weight has 2 parts, such as heads, to share among 3 ranks; lower tensor_parallelism",
        ),
        (layout(pipeline=5), 5, "4 layers, its embedding and head included, which cannot fill 5 stages"),
        (layout(pipeline=3) | {"schedule": "interleaved"}, 3, "3 stages of 2 chunks; lower"),
        (layout(pipeline=2) | {"schedule": "accumulate"}, 2, "a pipeline needs a schedule such as 1f1b"),
    ],
)
def test_an_impossible_layout_is_refused_with_the_fix(work, settings, count, fix):
    assert fix in plan(work, text_run(work) | settings, "--ranks", count, status=2)


@pytest.mark.parametrize(("stages", "count"), [(2, 2), (3, 6), (3, 12)])
@pytest.mark.parametrize(("schedule", "divisor"), [("gpipe", 1), ("1f1b", 1), ("interleaved", 2), ("zero-bubble", 3)])
def test_planned_idle_shares_are_the_published_ones(work, schedule, divisor, stages, count):
    """The bubble is (P - 1)(F + B), over the chunks if they interleave, and a third of that for ZB-H1."""
    settings = text_run(work, ragged(12), model=DEEP, batch_size=12, schedule=schedule)
    bubble = (stages - 1) / divisor
    assert f"idle     {100 * bubble / (count + bubble):.2f}%" in plan(
        work, settings | layout(pipeline=stages, micro_batches=count)
    )


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b", "interleaved", "zero-bubble"])
def test_shipped_schedules_plan_for_any_count(work, schedule):
    for count in (1, 2, 4, 5, 7):
        settings = text_run(work, model=DEEP, batch_size=7, schedule=schedule) | layout(pipeline=3, micro_batches=count)
        assert f"A step: {count} micro-batch" in plan(work, settings)


def test_plan_counts_memory_and_traffic_as_on_paper(work):
    model = LLAMA | {"hidden_size": 512, "intermediate_size": 1024, "vocab_size": 4096, "num_hidden_layers": 4}
    settings = text_run(
        work,
        model=model,
        optim="adamw",
        batch_size=64,
        train_dataset={"type": "synthetic", "seq_len": 256, "classes": 4096},
    )
    text = plan(work, settings | layout(4, 2, 2, zero_1=True, micro_batches=4))
    block, table = (3 * 512 * 1024 + 3 * 512 * 512) * 4 / 2**20 / 2, 4096 * 512 * 4 / 2**20 / 2
    shards = [table + 2 * block, table + 2 * block]
    activation = 16 * 256 * 512 * 4 / 2**20
    assert "embedding to model.layers.1" in text
    assert rows(text, "weights") == pytest.approx(shards, abs=0.1)
    assert rows(text, "optimizer state") == pytest.approx([2 * shard / 4 for shard in shards], abs=0.1)
    assert rows(text, "gradients") == pytest.approx([2 * 3 / 4 * shard for shard in shards], abs=0.1)
    assert rows(text, "between stages") == pytest.approx([activation, activation])
    assert rows(text, "tensor group") == pytest.approx([9 * activation, 9 * activation], abs=0.1)


@needs_toolkit
@pytest.mark.parametrize("schedule", ["1f1b", "interleaved", "zero-bubble"])
def test_auto_fits_every_stage(work, schedule):
    model = GPT2 | {"n_layer": 8, "n_embd": 64, "vocab_size": 500}
    data = {"type": "synthetic", "classes": 500, "seq_len": 128}
    settings = text_run(work, model=model, train_dataset=data, batch_size=512, schedule=schedule) | layout(pipeline=4)
    done = host("plan", work.run_file(settings), env=emulated(mib=100))
    assert "micro-batches of up to" in done.stderr
    assert 70 < max(rows(done.stdout, "peak")) <= 85


@needs_mpi
def test_a_rank_holds_its_shard_as_planned(work):
    model = LLAMA | {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4}
    settings = text_run(work, model=model, optim="adamw", max_steps=2, device="cpu", save_steps=1)
    spread = settings | layout(2, 2, 2, zero_1=True)
    held, alone = (
        float(re.search(r"([\d.]+) MiB of tensors", it.stderr)[1])
        for it in (ranks.train(work, spread), work.train(settings))
    )
    text = plan(work, spread)
    assert held < alone / 4
    assert held == pytest.approx(rows(text, "peak")[0] - rows(text, "program and data")[0], rel=0.1)
