"""Runs one side of a comparison, and gives its steps' times and its peak memory."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile

import numpy as np

from benchmark.workloads import LORA
from support.tenter import HOST, Run

# Without these, glibc hands PyTorch's large tensors back to the system every step, which can double its time.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}
# What holds PyTorch's own kernels, oneDNN and MKL to a device's instruction set.
HELD_TO = {
    device: dict(zip(("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"), names, strict=True))
    for device, names in {"cpu:avx2": ("avx2", "AVX2", "AVX2"), "cpu:generic": ("default", "SSE41", "SSE4_2")}.items()
}


def measure(command, extra_environment):
    """The command's stdout and stderr, and its peak resident memory in MiB."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS")}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(command, stdout=out, stderr=errors, env=environment | extra_environment)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        out.seek(0)
        errors.seek(0)
        if status != 0:
            raise ChildProcessError(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
        return out.read(), errors.read(), usage.ru_maxrss / 1024


def on_gpu(options):
    return options.device.startswith("cuda")


def one_batch(work, workload):
    random, config = np.random.default_rng(0), workload.config
    if workload.length:
        ids = random.integers(config["vocab_size"], size=(workload.batch, workload.length))
        if not workload.classifies_text:
            return work.dataset(input_ids=ids, labels=ids)
        lengths = np.linspace(workload.length, 0.56 * workload.length, workload.batch)  # a fifth is padding
        mask = (np.arange(workload.length) < lengths[:, None]).astype(np.int64)
        labels = random.integers(config["num_labels"], size=workload.batch)
        return work.dataset(input_ids=ids * mask, attention_mask=mask, labels=labels)
    side = workload.side or config["image_size"]
    shape = (workload.batch, config["num_channels"], side, side)
    labels = random.integers(config["num_labels"], size=workload.batch)
    return work.dataset(pixel_values=random.standard_normal(shape, np.float32), labels=labels)


def time_tenter(work, workload, dataset, options, launcher=(), environment=None, **more):
    output = work.path("-out")
    settings = {
        "model": workload.config | ({"task": "sequence-classification"} if workload.classifies_text else {}),
        "train_dataset": dataset,
        "batch_size": workload.batch,
        "max_steps": workload.warm_up + workload.steps,
        "mixed_precision": {"bf16": options.dtype == "bf16"},
        "device": options.device,
        "logging_steps": 1,
        "hooks": ["metric"],
        "output_dir": str(output),
    }
    if workload.frozen_dtype:
        settings |= {"frozen_dtype": workload.frozen_dtype, "hooks": ["metric", {"lora": LORA}]}
    _, said, memory = measure([*map(str, launcher), HOST, "train", work.run_file(settings | more)], environment or {})
    if on_gpu(options):
        memory = float(re.search(r"([\d.]+) MiB of tensors", said)[1])
    seconds = Run(output, 0, "", "").column("step_seconds")
    shutil.rmtree(output)
    return seconds, memory


def peak_flops(options):
    command = [HOST, "bench", "char", "--set=model.n_layer=1", f"--device={options.device}", f"--dtype={options.dtype}"]
    return 1e9 * float(re.search(r"measured peak: (\d+) GFLOP/s", measure(command, {})[0])[1])


def time_pytorch(name, dataset, options, mode, environment, launcher=()):
    command = [
        *map(str, launcher),
        sys.executable,
        "-m",
        "benchmark.pytorch_step",
        name,
        dataset["path"],
        options.dtype,
        mode,
    ]
    environment = environment | HELD_TO.get(options.device, {})
    printed, _, memory = measure([*command, options.device if on_gpu(options) else "cpu"], environment)
    result = json.loads(printed.splitlines()[-1])
    return result["seconds"], result["gpu_mib"] or memory
