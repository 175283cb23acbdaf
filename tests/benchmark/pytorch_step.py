"""PyTorch's side, in a process of its own so that its peak memory can be read. Prints JSON."""

import json
import os
import sys
import tempfile
import time

import torch
import transformers
from safetensors.torch import load_file

from benchmark.workloads import LORA, WORKLOADS


def adapted(model, frozen_dtype, dtype):
    import peft  # only here, since it adds to the memory

    if frozen_dtype == "nf4":
        compute = torch.bfloat16 if dtype == "bf16" else torch.float32
        how = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=compute
        )
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            model = type(model).from_pretrained(folder, quantization_config=how, dtype=torch.float32)
    return peft.get_peft_model(model, peft.LoraConfig(**LORA))


def shard_fully(model, ranks, dtype, device):
    """FSDP2, as torchtitan applies it: to each block, and then to the rest."""
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = torch.distributed.device_mesh.init_device_mesh(torch.device(device).type, (ranks,))
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32) if dtype == "bf16" else MixedPrecisionPolicy()
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh, mp_policy=policy)


def main(name, data, dtype, mode, device):
    workload = WORKLOADS[name]
    config = transformers.AutoConfig.for_model(**workload.config, use_cache=False)
    kind = transformers.AutoModelForCausalLM if workload.length else transformers.AutoModelForImageClassification
    if workload.classifies_text:
        kind = transformers.AutoModelForSequenceClassification
    model = kind.from_config(config)
    model = (adapted(model, workload.frozen_dtype, dtype) if workload.frozen_dtype else model).to(device).train()
    if config.model_type == "resnet":  # the faster layout, which each convolution's output then has too
        model.to(memory_format=torch.channels_last)
    forward = torch.compile(model) if mode == "compiled" else model
    rank, ranks = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0)), int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))
    if ranks > 1:
        torch.distributed.init_process_group("gloo", f"file://{data}.store", rank=rank, world_size=ranks)
    if mode == "fsdp":
        shard_fully(model, ranks, dtype, device)
    elif ranks > 1:
        forward = torch.nn.parallel.DistributedDataParallel(forward, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=5e-5, fused=True)
    batch = {name: field.chunk(ranks)[rank] for name, field in load_file(data, device=device).items()}
    gpu = device != "cpu"
    seconds = []
    for _ in range(workload.warm_up + workload.steps):
        start = time.perf_counter()
        with torch.autocast("cuda" if gpu else "cpu", torch.bfloat16, enabled=dtype == "bf16"):
            loss = forward(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if gpu:
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    if ranks > 1:
        torch.distributed.destroy_process_group()
    if rank == 0:
        print(json.dumps({"seconds": seconds, "gpu_mib": gpu and torch.cuda.max_memory_reserved(device) / 2**20}))


if __name__ == "__main__":
    main(*sys.argv[1:])
