"""Times a DPO step of SmolLM2-135M beside TRL's DPOTrainer, in fp32, with all weights learning and with LoRA."""

import json
import shutil
import statistics
import sys
import tempfile
import time

import numpy as np

from benchmark.sides import KEEP_MEMORY, measure, on_gpu
from benchmark.workloads import LORA
from support.tenter import HOST, Run

MODEL, WARM_UP, STEPS = "HuggingFaceTB/SmolLM2-135M-Instruct", 1, 3
# The tokens of each pair's prompt, chosen answer and rejected answer.
LENGTHS = [(45, 190, 120), (150, 85, 140), (90, 160, 60), (60, 110, 175)]
WORDS = [" the", " of", " and", " to", " in", " is", " that", " for", " it", " with", " as", " on"]  # a token each
COLUMNS = ["learns", "Tenter, ms", "eager, ms", "compiled, ms", "speed-up", "Tenter, MiB", "eager, MiB", "memory"]


def pairs():
    random = np.random.default_rng(0)
    return [
        {
            name: "".join(random.choice(WORDS, count))
            for name, count in zip(("prompt", "chosen", "rejected"), counts, strict=True)
        }
        for counts in LENGTHS
    ]


# Each side gives its steps' times, and its peak memory.


def time_tenter(work, folder, learns, options):
    (data := work.path(".jsonl")).write_text("".join(json.dumps(pair) + "\n" for pair in pairs()))
    settings = {
        "model": {"path": str(folder)},
        "train_dataset": {"path": str(data)},
        "criterion": "dpo",
        "hooks": [{"lora": LORA}] if learns == "lora" else [],
        "batch_size": len(LENGTHS),
        "max_steps": WARM_UP + STEPS,
        "learning_rate": 1e-6,
        "device": options.device,
        "logging_steps": 1,
        "output_dir": str(output := work.path("-out")),
    }
    memory = measure([HOST, "train", work.run_file(settings)], {})[2]
    seconds = Run(output, 0, "", "").column("step_seconds")
    shutil.rmtree(output)
    return seconds, memory


def time_trl(folder, learns, mode, options, environment=KEEP_MEMORY):
    device = "gpu" if on_gpu(options) else "cpu"
    printed, _, memory = measure(
        [sys.executable, "-m", "benchmark.preferences", folder, learns, mode, device], environment
    )
    return json.loads(printed.splitlines()[-1]), memory


def compare(work, folder, learns, options):
    sides = {"tenter": lambda: time_tenter(work, folder, learns, options)}
    for mode in ["eager"] if options.no_compile else ["eager", "compiled"]:
        sides[mode] = lambda mode=mode: time_trl(folder, learns, mode, options)
    turns = [{side: run() for side, run in sides.items()} for _ in range(options.rounds)]
    ms = {side: 1000 * statistics.median(s for turn in turns for s in turn[side][0][WARM_UP:]) for side in sides}
    cells = [learns, *(f"{ms[side]:.0f}" if side in ms else "not run" for side in ("tenter", "eager", "compiled"))]
    cells.append(f"{min(ms[side] for side in sides if side != 'tenter') / ms['tenter']:.2f} x")
    if on_gpu(options):
        return f"| {' | '.join(cells)} | not measured | | |"
    # Keeping memory can raise PyTorch's peak, so it is also given a run with glibc's defaults.
    ours, theirs = turns[0]["tenter"][1], min(turns[0]["eager"][1], time_trl(folder, learns, "eager", options, {})[1])
    return f"| {' | '.join(cells)} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} x |"


def compare_dpo(work, options):
    from support.hub import model_folder

    folder = model_folder(MODEL, weights=True)
    print(f"{MODEL}: a DPO step in fp32, on pairs of {LENGTHS} tokens\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    for learns in ("all", "lora"):
        print(compare(work, folder, learns, options), flush=True)
    print()


def run_trl(folder, learns, mode, device):
    """In a process of its own, and without TRL's default of gradient checkpointing, which would slow it."""
    import datasets
    import peft
    import torch
    import transformers
    import trl

    seconds = []

    class Timer(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            self.start = time.perf_counter()

        def on_step_end(self, *_, **__):
            if device == "gpu":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - self.start)

    def load():
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    with tempfile.TemporaryDirectory() as output:
        arguments = trl.DPOConfig(
            output,
            per_device_train_batch_size=len(LENGTHS),
            max_steps=WARM_UP + STEPS,
            optim="adamw_torch_fused",
            gradient_checkpointing=False,
            torch_compile=mode == "compiled",
            use_cpu=device == "cpu",
            bf16=False,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        models = {"peft_config": peft.LoraConfig(**LORA)} if learns == "lora" else {"ref_model": load()}
        data = datasets.Dataset.from_list(pairs())
        trl.DPOTrainer(load(), args=arguments, train_dataset=data, callbacks=[Timer()], **models).train()
    print(json.dumps(seconds))


if __name__ == "__main__":
    run_trl(*sys.argv[1:])
