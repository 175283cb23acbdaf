"""Records and runs for dpo and grpo, on the tokenizer `letters`."""

import json

import pytest

from support.compare import TIMERS, TOLERANCE, assert_same_weights
from support.samples import LLAMA
from support.text import NAMES, chat, jsonl_run, letters

# In the first, "a" and "b" merge across the prompt's end on one side only.
PAIRS = [
    {"prompt": "say a", "chosen": "b", "rejected": "cd e"},
    {"prompt": "say a word:", "chosen": " one", "rejected": " only one, and some more"},
    {"prompt": "2+2=", "chosen": "4, of course", "rejected": "5"},
    {"prompt": "Why?", "chosen": " Because.", "rejected": " Because"},
    {"prompt": "x", "chosen": "yz", "rejected": "zy"},
    {"prompt": "The sky is", "chosen": " blue", "rejected": " green"},
    {"prompt": "The sea is", "chosen": " wet and wide", "rejected": " dry"},
]
PROMPTS = [{"prompt": pair["prompt"], "answer": pair["chosen"]} for pair in PAIRS]
CHAT_PROMPTS = [record | {"prompt": chat(record["prompt"])["messages"]} for record in PROMPTS]
# Wide enough for the head to run in chunks.
WIDE = LLAMA | {"vocab_size": 1030}
# A seventh of the tokens end a completion, so that lengths differ.
STOPS = [NAMES.index("</s>"), *range(100, 118)]
NARROW = LLAMA | {"vocab_size": len(NAMES), "eos_token_id": STOPS}


def preference_run(work, records, **settings):
    settings = {"batch_size": 4, "max_steps": 4, "learning_rate": 0.05} | settings
    run = jsonl_run(work, letters(work), records, settings)
    return {"eval_dataset": run["train_dataset"], "eval_steps": 2} | run


def dpo_run(work, dpo=None, records=PAIRS, **settings):
    return preference_run(work, records, **{"model": WIDE, "criterion": {"dpo": dpo or {}}} | settings)


def grpo_run(work, grpo=None, records=PROMPTS, **settings):
    schedule = {"grpo": {"num_generations": 3, "max_completion_length": 6} | (grpo or {})}
    return preference_run(work, records, **{"model": NARROW, "schedule": schedule, "hooks": ["judge"]} | settings)


def judged(file, training=True):
    """What the plugin `judge` has written."""
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    return [line for line in lines if line["training"] == training]


def assert_same(one, other, tolerance=TOLERANCE):
    """Rewards and losses are differences, which may be near zero."""
    for split in ("train", "eval"):
        for ours, theirs in zip(one.lines(split), other.lines(split), strict=True):
            assert ours.keys() == theirs.keys()
            for key in ours.keys() - {"split", *TIMERS}:
                assert ours[key] == pytest.approx(theirs[key], rel=tolerance, abs=tolerance / 20), key
    assert_same_weights(one.weights(), other.weights(), tolerance)
