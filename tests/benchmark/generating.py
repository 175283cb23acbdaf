"""Times SmolLM2-135M's tokens after prompts of 962, for one prompt and for 16, beside transformers and llama.cpp."""

import json
import os
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmark.sides import KEEP_MEMORY, measure, on_gpu
from support.tenter import HOST

MODEL, LENGTH, TOKENS, BATCHES = "HuggingFaceTB/SmolLM2-135M-Instruct", 962, 48, [1, 16]
COLUMNS = ["type", "prompts", "Tenter, ms", "transformers, ms", "speed-up", "llama.cpp, ms", "speed-up"]
COLUMNS += ["prefill: Tenter, s", "transformers, s", "llama.cpp, s"]


def prompts(count):
    return np.random.default_rng(0).integers(100, 49000, size=(count, LENGTH)).tolist()


def endless_copy(work):
    """The model's folder, with no stop before the last token."""
    from support.hub import model_folder

    (folder := work.path()).mkdir()
    for file in model_folder(MODEL, weights=True).iterdir():
        if file.name != "generation_config.json":
            (folder / file.name).symlink_to(file)
    lengths = {"min_new_tokens": TOKENS + 1, "max_new_tokens": TOKENS + 1}
    (folder / "generation_config.json").write_text(json.dumps(lengths | {"eos_token_id": 2, "pad_token_id": 2}))
    return folder


# Each side gives the seconds of a pass that adds a token to every prompt, and those of the prefill.


def time_tenter(work, folder, dtype, count, options):
    (path := work.path(".jsonl")).write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in prompts(count)))
    flags = [f"--dtype={dtype}", f"--set=frozen_dtype={dtype}", f"--device={options.device}", f"--batch-size={count}"]
    said = measure([HOST, "generate", folder, "--prompts", path, *flags], {})[1]
    prefill, tokens, seconds = re.search(r"in ([\d.]+) s, decoding of (\d+) in ([\d.]+) s", said).groups()
    assert int(tokens) == count * TOKENS
    return float(seconds) / TOKENS, float(prefill)


def time_transformers(folder, dtype, count, mode, options):
    device = options.device if on_gpu(options) else "cpu"
    command = [sys.executable, "-m", "benchmark.generating", folder, dtype, str(count), mode, device]
    return json.loads(measure(command, KEEP_MEMORY)[0].splitlines()[-1])


def time_llama_cpp(program, file, count, flash_attention):
    """With its default cache, which is in fp16 whatever the weights are."""
    sizes = ["-c", count * (LENGTH + TOKENS + 1), "-npp", LENGTH, "-ntg", TOKENS, "-npl", count]
    threads = len(os.sched_getaffinity(0))
    flags = [*sizes, "-t", threads, "-fa", flash_attention, "--output-format", "jsonl"]
    printed, said, _ = measure([program, "-m", file, *map(str, flags)], {})
    result = json.loads(re.search(r'\{"n_kv_max.*\}', printed + said)[0])
    return result["t_tg"] / TOKENS, result["t_pp"]


def compare(work, folder, dtype, count, options):
    """A peer's figure is that of its faster mode."""
    sides = {("Tenter", ""): lambda: time_tenter(work, folder, dtype, count, options)}
    for mode in ["eager"] if options.no_compile else ["eager", "compiled"]:
        sides["transformers", mode] = lambda mode=mode: time_transformers(folder, dtype, count, mode, options)
    program = Path(options.llama_cpp or Path(sys.executable).parent) / "llama-batched-bench"
    if (options.llama_cpp or program.exists()) and not on_gpu(options):
        file = work.folder / f"{dtype}.gguf"
        if not file.exists():
            measure([HOST, "export", folder, file, f"--dtype={dtype}"], {})
        for mode in ["on", "off"] if options.llama_cpp else ["auto"]:
            sides["llama.cpp", mode] = lambda mode=mode: time_llama_cpp(program, file, count, mode)
    turns = [{side: run() for side, run in sides.items()} for _ in range(options.rounds)]

    def best(name, figure):
        medians = [statistics.median(turn[side][figure] for turn in turns) for side in sides if side[0] == name]
        return min(medians, default=float("nan"))

    ours, peers = best("Tenter", 0), [best("transformers", 0), best("llama.cpp", 0)]
    cells = [dtype, str(count), f"{ours * 1000:.1f}", *(f"{peer * 1000:.1f} | {peer / ours:.2f} x" for peer in peers)]
    cells += [f"{best(name, 1):.2f}" for name in ("Tenter", "transformers", "llama.cpp")]
    return f"| {' | '.join(cells)} |".replace("nan x", "").replace("nan", "not run")


def compare_generating(work, options):
    folder = endless_copy(work)
    print(f"{MODEL}: a pass that adds a token to each prompt of {LENGTH}, as the mean of {TOKENS}\n")
    if not options.llama_cpp:
        print(
            "conda-forge builds llama.cpp without AVX. For a fair figure, give --llama-cpp a build for this machine.\n"
        )
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    for dtype in dict.fromkeys(["fp32", options.dtype]):
        for count in BATCHES:
            print(compare(work, folder, dtype, count, options), flush=True)
    print()


def run_transformers(folder, dtype, count, mode, device):
    """In a process of its own. A compiled model decodes with a static cache, and its first call is not timed."""
    import torch
    import transformers

    kind = {"fp32": torch.float32, "bf16": torch.bfloat16}[dtype]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=kind).to(device)
    ids, times = torch.tensor(prompts(int(count)), device=device), []

    def note_time(_, scores):
        scores[0, 0].item()  # which waits for a GPU
        times.append(time.perf_counter())
        return scores

    settings = {"attention_mask": torch.ones_like(ids), "logits_processor": [note_time]}
    if mode == "compiled":
        compiling = transformers.CompileConfig()
        compiling._compile_all_devices = True  # or it would stay eager on a CPU
        settings |= {"cache_implementation": "static", "compile_config": compiling}
        model.generate(ids, **settings)
    times[:] = [time.perf_counter()]
    model.generate(ids, **settings)
    assert len(times) == TOKENS + 2
    print(json.dumps([(times[-1] - times[1]) / TOKENS, times[1] - times[0]]))


if __name__ == "__main__":
    run_transformers(*sys.argv[1:])
