"""Times the first and the second start on a large file of chats, beside `datasets.map` on the same cores."""

import json
import os
import random
import subprocess
import sys
import time
from importlib.metadata import version
from pydoc_data.topics import topics

from support.families import folder_of
from support.tenter import HOST
from support.text import FROM_DATA, chat

SEQ_LEN = 1024
# It finds no assistant's turns, and is not charged for its imports, so it has less to do than Tenter.
MAP = f"""
import sys, time, datasets, transformers
file, folder, cache, cores = sys.argv[1:]
datasets.disable_progress_bars()
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
def encode(rows):
    encoded = tokenizer.apply_chat_template(rows["messages"], truncation=True, max_length={SEQ_LEN})
    return {{"input_ids": encoded["input_ids"]}}
start = time.perf_counter()
rows = datasets.load_dataset("json", data_files=file, split="train", cache_dir=cache)
loaded = time.perf_counter()
rows.map(encode, batched=True, num_proc=int(cores), remove_columns=rows.column_names)
print(loaded - start, time.perf_counter() - loaded)
"""


def write_chats(path, megabytes):
    """Of one to three exchanges, from the paragraphs of Python's manual."""
    paragraphs = [part for topic in topics.values() for part in topic.split("\n\n") if len(part) > 80]
    draw, count = random.Random(0), 0
    with path.open("w") as file:
        while file.tell() < megabytes * 1e6:
            file.write(json.dumps(chat(*draw.choices(paragraphs, k=2 * draw.randint(1, 3)))) + "\n")
            count += 1
    return count


def time_start(work, settings):
    """The seconds and the peak MiB of a whole run of one step."""
    run_file = work.run_file(settings | {"output_dir": str(work.path("-out"))})
    script = "import os, resource, sys; os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]) and sys.exit(1); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"  # a child's peak starts from its parent's
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-S", "-c", script, HOST, "train", run_file], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, int(done.stdout) / 1024


def compare_corpus(work, megabytes):
    folder, cores = folder_of("smollm2", work.folder), len(os.sched_getaffinity(0))
    model = FROM_DATA | {"n_positions": SEQ_LEN, "n_layer": 1}
    settings = {
        "model": model,
        "tokenizer": str(folder),
        "max_steps": 1,
        "batch_size": 1,
        "cache_dir": str(work.path()),
    }
    print(f"SmolLM2's tokenizer and template, {cores} cores; datasets {version('datasets')}\n")
    print("| corpus | chats | first start, s | second, s | first, MiB | second, MiB |\n|---|---|---|---|---|---|")
    for size in (megabytes / 10, megabytes):
        file = work.path(".jsonl")
        count = write_chats(file, size)
        settings["train_dataset"] = {"path": str(file), "seq_len": SEQ_LEN}
        (first, first_peak), (second, second_peak) = (time_start(work, settings) for _ in range(2))
        print(
            f"| {size:g} MB | {count} | {first:.2f} | {second:.2f} | {first_peak:.0f} | {second_peak:.0f} |", flush=True
        )
    command = [sys.executable, "-c", MAP, file, folder, work.path(), str(cores)]
    output = subprocess.check_output(command, env=os.environ | {"TOKENIZERS_PARALLELISM": "false"}, text=True)
    loading, mapping = map(float, output.split()[-2:])
    print(f"\n`datasets.map` takes {mapping:.1f} s, which is {mapping / first:.1f} x the first start,", end=" ")
    print(f"after {loading:.1f} s in `load_dataset`.")
