"""Generated text is transformers', and so is what generation_config.json does to it."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from support import pytorch
from support.hub import model_folder
from support.samples import LLAMA, VOCABULARY
from support.tenter import host

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "What is the capital of France?",
    "Hi",
    "Name three fruits, and say in a few words which one you like best.",
]
PROMPTS = [[5, 9, 3], [7], [4, 4, 8, 15, 16, 22, 3, 9], [11, 6]]


def answers(work, folder, records, *flags):
    (path := work.path(".jsonl")).write_text("".join(f"{json.dumps(record)}\n" for record in records))
    done = host("generate", folder, "--prompts", path, *flags)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def completion_ids(model, ids, **settings):
    ids = torch.tensor([ids])
    return model.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0, ids.shape[1] :].tolist()


@pytest.mark.parametrize("name", ["openai-community/gpt2", SMOLLM2])
def test_greedy_text_is_transformers_alone_and_in_a_batch(work, name):
    folder = model_folder(name, weights=True)
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), pytorch.load(folder, dtype=torch.float32)
    texts, flags = QUESTIONS, ["--max-tokens=24"]
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": text}] for text in QUESTIONS]
        texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        flags += ["--chat"]
    ids = [completion_ids(model, tokenizer(text).input_ids, max_new_tokens=24) for text in texts]
    wanted = tokenizer.batch_decode(ids, skip_special_tokens=True)
    done = host("generate", folder, "--prompt", QUESTIONS[0], *flags)
    assert (done.returncode, done.stdout) == (0, f"{wanted[0]}\n")
    lines = answers(work, folder, [{"prompt": text} for text in QUESTIONS], *flags)
    assert [(line["completion_ids"], line["completion"]) for line in lines] == list(zip(ids, wanted, strict=True))
    assert [line["finish_reason"] == "stop" for line in lines] == [row[-1] == tokenizer.eos_token_id for row in ids]


def tiny_folder(work, **generation):
    """Its ids are the first of SmolLM2's."""
    folder = work.path()
    pytorch.new_model(LLAMA).save_pretrained(folder)
    for file in model_folder(SMOLLM2, weights=False).glob("tokenizer*"):
        shutil.copyfile(file, folder / file.name)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 2, "pad_token_id": 0} | generation))
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.6},
        {"no_repeat_ngram_size": 1},
        {"eos_token_id": [2, *range(10, 17)]},
        {"eos_token_id": [2, *range(10, 17)], "min_new_tokens": 5},
        {"eos_token_id": [2, *range(10, 17)], "min_length": 9},
        {"suppress_tokens": [*range(8, 14)], "begin_suppress_tokens": [*range(14, 22)]},
        {"max_new_tokens": None, "max_length": 11},
    ],
    ids=lambda settings: "+".join(settings),
)
def test_each_key_changes_greedy_text_as_in_transformers(work, settings):
    folder = tiny_folder(work, **{"max_new_tokens": 12} | settings)
    wanted = [completion_ids(pytorch.load(folder), ids) for ids in PROMPTS]
    plain = pytorch.load(tiny_folder(work, max_new_tokens=12))
    assert wanted != [completion_ids(plain, ids) for ids in PROMPTS]
    assert [line["completion_ids"] for line in answers(work, folder, [{"input_ids": ids} for ids in PROMPTS])] == wanted


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 1.7, "top_k": 6},
        {"temperature": 2.0, "top_p": 0.7, "repetition_penalty": 2.0},
        {"temperature": 3.0, "top_k": 9, "top_p": 0.6},
        {"min_p": 0.2},
    ],
    ids=lambda settings: "+".join(settings),
)
def test_draws_follow_transformers_distribution(work, settings):
    folder, count = tiny_folder(work, do_sample=True, max_new_tokens=1, **settings), 20000
    result = pytorch.load(folder).generate(torch.tensor(PROMPTS[2:3]), output_scores=True, return_dict_in_generate=True)
    wanted = result.scores[0][0].softmax(-1).numpy()
    lines = answers(work, folder, [{"input_ids": PROMPTS[2]}] * count, "--batch-size=1000")
    found = np.bincount([line["completion_ids"][0] for line in lines], minlength=VOCABULARY)
    assert np.count_nonzero(wanted) > 2
    assert np.all(np.abs(found - count * wanted) <= 4.5 * np.sqrt(count * wanted * (1 - wanted)))


def test_every_form_of_a_chat_is_the_same_prompt(work):
    folder, asked = model_folder(SMOLLM2, weights=True), {"role": "user", "content": QUESTIONS[0]}
    records = [
        {"prompt": [asked]},
        {"messages": [asked]},
        {"messages": [asked, {"role": "assistant", "content": "Lyon"}], "prompt": "unused"},
        {"conversations": [{"from": "human", "value": QUESTIONS[0]}, {"from": "gpt", "value": "Lyon"}]},
        {"instruction": QUESTIONS[0], "output": "Lyon"},
    ]
    for record, line in zip(records, answers(work, folder, records), strict=True):
        assert line.items() >= record.items() and line["completion"] == "The capital of France is Paris."
