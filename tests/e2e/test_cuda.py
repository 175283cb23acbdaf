"""The CUDA back end, on the emulator."""

import contextlib
import ctypes
import re
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.compare import assert_same_run
from support.decoders import DECODERS
from support.emulator import FOLDER, MODULE, SANITIZED, emulated, needs_built, needs_toolkit, read_log
from support.plugins import once
from support.samples import GPT2, LLAMA, RESNET, VIT, image_run, images, ragged, text_run
from support.skips import Cause, skip
from support.tenter import BUILD, ROOT, host

pytestmark = [needs_toolkit, pytest.mark.slow]
OPS = re.findall(r"^ +X\((\w+)\)", (ROOT / "kernels/ops.h").read_text(), re.MULTILINE)
BOTH_WAYS = [{"card": "h100"}, {"card": "rtx3090", "reverse": 1}]
DROPOUT = {"resid_pdrop": 0.1, "attn_pdrop": 0.1}
RUNS = {
    "gpt2": lambda work: text_run(
        work, model=GPT2 | DROPOUT, split={"split-tokens": {"max_tokens": 20}}, hooks=["metric"]
    ),
    "llama": lambda work: text_run(work, model=LLAMA, gradient_checkpointing=True, hooks=["metric", "ema"]),
    "resnet": lambda work: image_run(
        work, images(12, side=13), model=RESNET, batch_size=4, learning_rate=0.02, hooks=["metric"]
    ),
    "vit": lambda work: image_run(work, micro_batch_size=2, hooks=["mixup", "metric"]),
}
# Sizes that take the flash kernels, cuBLASLt's epilogues and the chunked head.
ALIGNED = {
    "gpt2": GPT2 | {"n_embd": 64, "n_head": 1, "vocab_size": 1031, "initializer_range": 0.05} | DROPOUT,
    "llama": LLAMA
    | {"model_type": "mistral", "sliding_window": 20, "hidden_size": 32, "head_dim": 128, "initializer_range": 0.05},
}


def test_every_op_matches_the_reference_and_under_sanitizers_in_both_stream_orders():
    ways = BOTH_WAYS if SANITIZED else BOTH_WAYS[:1]
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda way: host("selftest", "--device=cuda", "--quick", env=emulated(exact=True, **way)), ways)
    for done in runs:
        assert done.returncode == 0, done.stdout + done.stderr
        assert f"{len(OPS)} of {len(OPS)} ops match the reference" in done.stdout
        assert done.stdout.count("follows the CPU") == 9


@pytest.mark.parametrize(
    "folder",
    [pytest.param(BUILD / "kernels/cuda", marks=[once, needs_built(BUILD / "kernels/cuda" / MODULE)]), FOLDER],
    ids=["nvcc", "emulator"],
)
def test_every_op_has_a_cuda_kernel_and_the_module_has_no_cpu_back_end(folder):
    symbols = subprocess.check_output(["nm", "--defined-only", folder / MODULE], text=True).split()
    assert len(OPS) >= 20
    assert [op for op in OPS if f"tn_cuda_{op}" not in symbols] == []
    assert [name for name in symbols if re.match("tn_(reference|cpu|generic|avx)", name)] == []


@pytest.mark.parametrize("way", BOTH_WAYS, ids=lambda way: way["card"])
@pytest.mark.parametrize("name", RUNS)
def test_training_matches_the_cpu(work, name, way):
    settings = RUNS[name](work) | {"eval_fraction": 0.2}
    cpu, gpu = work.train(settings | {"device": "cpu"}), work.train(settings, env=emulated(**way))
    assert f"cuda:0 (emulated {way['card']}" in gpu.stderr
    assert_same_run(gpu, cpu)
    for split, key in ("train", "accuracy"), ("eval", "accuracy"), ("eval", "loss"):
        np.testing.assert_allclose(gpu.column(key, split), cpu.column(key, split), rtol=1e-4)
    assert min(gpu.column("fwd")) > 0


@pytest.mark.parametrize("name", ["qwen3_moe", "gemma2-wide", "bloom"])
def test_decoders_with_ops_of_their_own_match_the_cpu(work, name):
    settings = text_run(work, model=DECODERS[name], max_steps=2)
    assert_same_run(work.train(settings, env=emulated()), work.train(settings | {"device": "cpu"}))


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("name", ALIGNED)
def test_training_on_tensor_cores_tracks_fp32_and_repeats_in_either_order(work, name, dtype):
    settings = text_run(work, ragged(4, 41), model=ALIGNED[name], batch_size=2, max_steps=3)
    low = settings | {"mixed_precision": {dtype: True, "initial_scale": 64}}
    gpu = work.train(low, env=emulated())
    cpu = work.train(settings | {"device": "cpu"})
    np.testing.assert_allclose(gpu.column("loss"), cpu.column("loss"), rtol=0.01)
    np.testing.assert_allclose(gpu.column("grad_norm"), cpu.column("grad_norm"), rtol=0.05)
    assert_same_run(gpu, work.train(low, env=emulated(reverse=1)), tolerance=0)


def added_by_more_steps(work, settings, steps, **emulation):
    """The log of so many steps in the steady state."""
    logs = []
    for count in (2, 2 + steps):
        path = work.path(".log")
        work.train(settings | {"max_steps": count}, env=emulated(log=path, **emulation))
        logs.append(read_log(path))
    return {kind: len(lines) - len(logs[0].get(kind, [])) for kind, lines in logs[1].items()}


@pytest.mark.parametrize("name", RUNS)
def test_a_step_waits_once_and_allocates_nothing(work, name):
    added = added_by_more_steps(work, RUNS[name](work), 4)
    assert added["wait"] == 4
    assert added["allocate"] == added["allocate_pinned"] == added["heuristic"] == 0


def large_images(work, **settings):
    model = VIT | {"patch_size": 24}
    return image_run(work, images(16, 3, 48), model=model, batch_size=8, learning_rate=0.01) | settings


@pytest.mark.parametrize("way", BOTH_WAYS, ids=lambda way: way["card"])
@pytest.mark.parametrize("changes", [{}, {"micro_batch_size": 5}, {"hooks": ["mixup"]}], ids=str)
def test_large_batches_cross_on_a_second_stream_and_match_the_cpu(work, changes, way):
    settings, log = large_images(work, **changes), work.path(".log")
    assert_same_run(work.train(settings, env=emulated(log=log, **way)), work.train(settings | {"device": "cpu"}))
    assert max(read_log(log)["copy"]) == 8 * 3 * 48 * 48 * 4


@pytest.mark.parametrize("hooks", [[], ["augment", "mixup"]], ids=str)
def test_the_next_batch_is_processed_and_uploaded_before_this_step_waits(work, hooks):
    log = work.path(".log")
    unchecked = {"TENTER_CUDA_AVOID": "bias,few_rows"}  # since a path's check waits too
    work.train(large_images(work, max_steps=3, hooks=hooks), env=emulated(log=log) | unchecked)
    wanted = {f"upload {8 * 3 * 48 * 48 * 4}": "batch", "wait": "wait"}
    events = [wanted[line] for line in log.read_text().splitlines() if line in wanted]
    assert events[:6] == ["batch", "batch", "wait", "batch", "wait", "wait"]
    assert events.count("batch") == 3


@once
def test_a_hook_that_runs_ahead_sees_its_own_step_and_keeps_its_order_and_its_failure_waits(work):
    def calls(hooks, **options):
        run = work.train(image_run(work, max_steps=3, hooks=hooks, save_steps=1), env=emulated(), **options)
        return run, [line for line in run.stdout.splitlines() if line.startswith(("process", "end"))]

    in_turn = ["process 1 0", "end 1 0", "process 2 0", "end 2 0", "process 3 1", "end 3 1"]
    ahead, order = calls(["mixup", "forerunner", "empty"])
    assert order == [in_turn[i] for i in (0, 2, 1, 4, 3, 5)]
    held_back, order = calls(["empty", "mixup", "forerunner"])
    assert order == in_turn
    assert_same_run(ahead, held_back, tolerance=0)
    failed, _ = calls([{"forerunner": {"fails_at": 3}}], status=1)
    assert "in process, at step 3: this batch will not do" in failed.stderr
    assert (failed.output / "checkpoints/step-2").exists()


def test_a_failure_of_any_call_is_named_and_ends_the_run_unless_a_slower_path_stands_in(work):
    settings, log = (
        text_run(work, model=GPT2 | {"n_layer": 1}, max_steps=1, hooks=["metric"], device="cuda"),
        work.path(),
    )
    work.train(settings, env=emulated(log=log))
    calls = len(read_log(log)["call"])
    for call in [*range(1, 12), *range(12, calls - 24, 61 if SANITIZED else 11), *range(calls - 24, calls + 1)]:
        done = host("train", work.run_file(settings | {"output_dir": str(work.path())}), env=emulated(fail_call=call))
        said = re.search(r"(error|warning): .*(CUDA|cuBLASLt) failed in \w+", done.stderr)
        assert said and done.returncode == (said[1] == "error"), (call, done.stderr)


def test_running_out_of_memory_says_how_much_and_what_to_lower(work):
    data = {"type": "synthetic", "classes": 23, "seq_len": 128}
    settings = text_run(work, model=GPT2 | {"n_embd": 256}, train_dataset=data, batch_size=256, max_steps=1)
    run = work.train(settings | {"micro_batch_size": 256}, status=1, env=emulated(mib=256, dry=1))
    assert re.search(r"out of memory: [\d.]+ MiB more were wanted .* lower micro_batch_size", run.stderr)
    assert "micro-batches of" in work.train(settings, env=emulated(mib=256, dry=1)).stderr


def test_auto_leaves_room_for_other_programs_but_does_not_follow_their_every_megabyte(work):
    data = {"type": "synthetic", "classes": 23, "seq_len": 128}
    settings = text_run(work, model=GPT2 | {"n_embd": 256}, train_dataset=data, batch_size=256, max_steps=1)
    said = [work.train(settings, env=emulated(mib=512, taken_mib=taken, dry=1)).stderr for taken in (0, 20, 300)]
    idle, nearly_idle, shared = (int(re.search(r"micro-batches of up to (\d+)", text)[1]) for text in said)
    assert idle == nearly_idle > 2 * shared
    assert "of which 0.3 are in use" in said[2]


def test_without_a_driver_auto_takes_the_cpu_and_loads_no_cublas(work):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        skip(Cause.HAS_DRIVER)
    run = work.train(text_run(work), env={"LD_DEBUG": "files"})
    assert "device  cpu" in run.stderr
    assert "file=libcuda.so.1" in run.stderr
    assert "cublas" not in run.stderr and MODULE not in run.stderr
    assert "NVIDIA's driver (libcuda.so.1) is not installed" in work.refusal(text_run(work, device="cuda"))


@pytest.mark.parametrize(
    ("card", "device", "cause"),
    [("none", "cuda", "shows no card"), ("t4", "cuda", "compute capability 7.5"), ("h100", "cuda:1", "no cuda:1")],
)
def test_a_card_that_cannot_be_used_says_why(work, card, device, cause):
    assert cause in work.refusal(text_run(work, device=device), env=emulated(card=card))


def test_auto_passes_over_a_card_that_is_too_old_with_a_warning(work):
    run = work.train(text_run(work), env=emulated(card="t4"))
    assert "the GPU is not used: emulated t4 has compute capability 7.5" in run.stderr
    assert "device  cpu" in run.stderr


def count_a_step(tmp_path, workload, **emulation):
    """What `host bench` prints, the log, and the launches of a step in the steady state."""
    log = tmp_path / "log"
    done = host("bench", workload, "--device=cuda", env=emulated(dry=1, mib=81000, log=log, **emulation))
    assert done.returncode == 0, done.stderr
    between_waits = [
        len(re.findall(r"^(kernel|\w*product) ", it, re.MULTILINE)) for it in log.read_text().split("wait\n")
    ]
    return done.stdout, read_log(log), statistics.mode(count for count in between_waits if count > 50)


@once
def test_gpt2_at_full_size_keeps_its_products_aligned_and_its_launches_traffic_and_memory_down(tmp_path):
    table, lines, launches = count_a_step(tmp_path, "gpt2-gpu")
    assert sum(lines["unaligned_product"]) < 1e-4 * sum(lines["product"])
    assert float(re.search(r"peak memory +([\d.]+) MiB", table)[1]) < 14 * 1024
    rows = re.findall(r"^(\w+) +\d+ +[\d.]+ +([\d.]+) +([\d.]+) ", table, re.MULTILINE)
    assert 15 < sum(float(gigabytes) for _, gigaflops, gigabytes in rows if float(gigaflops) == 0) < 19
    assert 250 < launches <= 281


@once
@pytest.mark.parametrize("flaw", ["sums_in_old_kernel", "sums_in_second_kernel"])
def test_bias_gradients_that_cublas_would_not_fuse_take_one_kernel_of_ours_each(tmp_path, flaw):
    blocks = 4
    assert count_a_step(tmp_path, "char", flaw=flaw)[2] == count_a_step(tmp_path, "char")[2] + 4 * blocks
