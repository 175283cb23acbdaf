"""Jobs of several ranks, on loopback."""

import os
import re
import shutil

import numpy as np

from support.compare import TOLERANCE, assert_same_run
from support.emulator import FOLDER, needs_built
from support.samples import GPT2, LLAMA, VIT, images, ragged, text_run
from support.skips import Cause, needs
from support.tenter import BUILD, TEST_PLUGINS, host

needs_mpi = needs((BUILD / "host/comm/mpi/libtenter-mpi.so").exists() and shutil.which("mpirun"), Cause.NO_MPI)


def mpirun(ranks, *options, interface="lo"):
    """Open MPI keeps memory to the end, which LeakSanitizer would report."""
    settings = {"btl": "self,vader" if interface == "lo" else "self,tcp", "pml": "ob1", "mpi_yield_when_idle": 1}
    settings |= {"oob_tcp_if_include": interface, "btl_tcp_if_include": interface, "odls_base_sigkill_timeout": 0}
    return [
        "env",
        f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:detect_leaks=0",
        "HWLOC_COMPONENTS=-opencl,-gl",
        *("mpirun", "--allow-run-as-root", "--oversubscribe"),
        *(word for name, value in settings.items() for word in ("--mca", name, value)),
        *options,
        *("-n", ranks),
    ]


def layout(data=1, tensor=1, pipeline=1, zero_1=False, sequence_parallel=False, micro_batches=None, **zero):
    """TENTER_TEST_ZERO_STAGE runs every test that has data replicas under that stage."""
    if data > 1 and not zero and "TENTER_TEST_ZERO_STAGE" in os.environ:
        zero_1, zero = False, {"zero_stage": int(os.environ["TENTER_TEST_ZERO_STAGE"])}
    stages = {"parallel_size": pipeline} | ({"params": {"num_microbatches": micro_batches}} if micro_batches else {})
    return {
        "data_parallelism": {"parallel_size": data, "zero_1": zero_1} | zero,
        "tensor_parallelism": {"parallel_size": tensor, "sequence_parallel": sequence_parallel},
        "pipeline_parallelism": stages,
    }


def train(work, settings, *arguments, **options):
    """On as many ranks as the layout needs."""
    sizes = [settings.get(f"{mode}_parallelism", {}).get("parallel_size", 1) for mode in ("data", "tensor", "pipeline")]
    return work.train(settings, *arguments, launcher=mpirun(np.prod(sizes)), **options)


def assert_same_lines(one, other, tolerance=TOLERANCE):
    """Every figure but the times."""
    for split in ("train", "eval"):
        for ours, theirs in zip(one.lines(split), other.lines(split), strict=True):
            assert ours.keys() == theirs.keys()
            for key in ours.keys() - {"split", "step_seconds", "fwd", "cal_loss", "bwd"}:
                np.testing.assert_allclose(ours[key], theirs[key], rtol=tolerance, err_msg=f"{key} in {ours}")


def assert_as_one_process(work, settings, spread, **options):
    alone, job = work.train(settings), train(work, settings | spread, **options)
    assert_same_lines(job, alone)
    assert_same_run(job, alone)
    return job


needs_nccl = needs_built(FOLDER / "libtenter-nccl.so", Cause.NO_NCCL)

# Three heads, and widths, vocabularies and batches that two ranks cannot halve.
MODELS = {
    "gpt2": GPT2
    | {
        "n_head": 3,
        "n_embd": 15,
        "n_inner": 21,
        "n_layer": 3,
        "resid_pdrop": 0.1,
        "attn_pdrop": 0.1,
        "embd_pdrop": 0.1,
    },
    "llama": LLAMA
    | {
        "num_attention_heads": 6,
        "num_key_value_heads": 3,
        "num_hidden_layers": 3,
        "attention_dropout": 0.1,
        "tie_word_embeddings": True,
        "pad_token_id": 15,
        "mlp_bias": True,
    },
    "vit": VIT | {"num_hidden_layers": 3, "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1},
}


def run_of(work, model, **settings):
    """Two epochs with a last batch of one, and evaluations of five."""
    fields = images(20) if model == "vit" else ragged(20)
    usual = {"model": MODELS[model], "batch_size": 7, "eval_fraction": 0.25, "shuffle": True, "max_grad_norm": 0.5}
    usual |= {"optim": {"sgd": {"momentum": 0.9}}, "criterion": {"cross-entropy": {"label_smoothing": 0.1}}}
    return text_run(work, fields) | usual | {"hooks": ["metric", *["augment"] * (model == "vit")]} | settings


def cut_back(work, run, step):
    """A copy of the run's folder, as it was after that step."""
    folder = work.path("-out")
    shutil.copytree(
        run.output,
        folder,
        ignore=lambda _, names: [n for n in names if n == "model" or (n.startswith("step-") and n != f"step-{step}")],
    )
    return {"output_dir": str(folder)}


def plan(work, settings, *arguments, status=0):
    done = host("plan", work.run_file(settings), "--plugin-dir", TEST_PLUGINS, *arguments)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def rows(text, name):
    return [float(word) for word in re.findall(rf"^{name} +([\d. ]+) MiB", text, re.MULTILINE)[-1].split()]
