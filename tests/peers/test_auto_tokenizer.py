"""Folders whose other files change what tokenizer.json says, against AutoTokenizer."""

import json
import shutil

import pytest
import transformers

from support.families import folder_of, library_tokenizer
from support.text import CHATML, FROM_DATA, chat, decode, jsonl_run, rows_seen, stream_of, tokenize

TEXT = " One<s>two </s> three<|im_end|> four <a> <b>x<b>  <pad>\n<|endoftext|>five</s>"
LLAMA, QWEN, GPT2 = ({"tokenizer_class": f"{name}Tokenizer"} for name in ("Llama", "Qwen2", "GPT2"))
NAMES = "{{ bos_token }},{{ eos_token }},{{ unk_token }},{{ pad_token }},{{ sep_token }},{{ image_token }},{{ odd }}"
STRIPS = {"__type": "AddedToken", "content": "<pad>", "lstrip": True, "rstrip": True}
# A family, what its tokenizer_config.json gains, and other files.
CASES = {
    "llama": ("llama2", LLAMA, {}),
    "llama, legacy": ("llama2", LLAMA | {"legacy": True}, {}),
    "llama, no prefix": ("llama2", LLAMA | {"add_prefix_space": False}, {}),
    "llama, nulls": ("llama2", LLAMA | {"legacy": None, "add_prefix_space": None, "unk_token": None}, {}),
    "llama, named by the model": ("llama2", {}, {"config.json": {"model_type": "llama"} | LLAMA}),
    "llama, add_bos_token": ("llama2", LLAMA | {"add_bos_token": False, "add_eos_token": True}, {}),
    "no class": ("llama2", {"legacy": False, "add_prefix_space": False}, {"config.json": {"model_type": "llama"}}),
    "mistral": ("mistral", LLAMA | {"legacy": True}, {"config.json": {"model_type": "mistral"}}),
    "mixtral": ("mistral", LLAMA | {"legacy": True}, {"config.json": {"model_type": "mixtral"}}),
    "phi3": ("phi3", LLAMA | {"legacy": False}, {"config.json": {"model_type": "phi3"}}),
    "gemma": ("gemma", {"tokenizer_class": "GemmaTokenizer"}, {"config.json": {"model_type": "gemma2"}}),
    "bloom": ("bloom", {"tokenizer_class": "BloomTokenizerFast"}, {"config.json": {"model_type": "bloom"}}),
    "gpt2, prefix": ("gpt2", {"add_prefix_space": True, "additional_special_tokens": ["<|im_end|>"]}, {}),
    "qwen2, prefix": ("qwen2", QWEN | {"add_prefix_space": True}, {}),
    "generic, prefix": ("qwen2", {"add_prefix_space": True}, {}),
    "split": ("qwen2", {"split_special_tokens": True}, {}),
    "named": ("qwen2", {"image_token": "<b>", "pad_token": STRIPS, "sep_token": "<a>"}, {}),
    "named in a map": ("qwen2", QWEN | {"extra_special_tokens": {"odd": "<a>"}, "mask_token": "<b>"}, {}),
    "extra": ("llama2", LLAMA | {"extra_special_tokens": ["<b>", "<a>"], "pad_token": "<pad>"}, {}),
    "decoder": (
        "llama2",
        {
            "added_tokens_decoder": {
                "10000": {"content": "<a>", "single_word": True},
                "9999": {"content": "<b>", "special": True},
                "2": {"content": "</s>", "lstrip": True, "rstrip": True, "special": True},
            }
        },
        {"special_tokens_map.json": {"pad_token": "<pad>"}},
    ),
    "older files": (
        "llama2",
        {},
        {
            "special_tokens_map.json": {"eos_token": "<|im_end|>", "pad_token": {"content": "<pad>", "lstrip": True}},
            "added_tokens.json": {"<a>": 4001, "<b>": 4000},
        },
    ),
    "older list": ("qwen2", {}, {"special_tokens_map.json": {"additional_special_tokens": ["<b>", "<a>"]}}),
}


@pytest.fixture(params=CASES)
def folder(request, work, tmp_path_factory):
    family, config, files = CASES[request.param]
    folder = shutil.copytree(folder_of(family, tmp_path_factory.getbasetemp()), work.path())
    config = json.loads((folder / "tokenizer_config.json").read_text()) | config | {"chat_template": NAMES + CHATML}
    for name, content in (files | {"tokenizer_config.json": config}).items():
        (folder / name).write_text(json.dumps(content))
    return folder


def test_a_prompt_and_a_text_get_auto_tokenizers_ids(work, folder):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    wanted = theirs.apply_chat_template(chat(TEXT)["messages"], add_generation_prompt=True, return_dict=False)
    assert tokenize(work, folder, TEXT, "--chat") == wanted
    (row,) = rows_seen(work, jsonl_run(work, folder, [{"text": TEXT + "."}]))
    assert row["input_ids"] == [*theirs.encode(TEXT + "."), theirs.eos_token_id]
    ids = theirs.encode(" One  two 猫", add_special_tokens=False)
    assert decode(work, folder, ids) == theirs.decode(ids)


@pytest.mark.parametrize("folder", ["llama", "llama, legacy", "gpt2, prefix", "decoder"], indirect=True)
def test_a_chat_and_a_long_file_get_auto_tokenizers_ids(work, folder):
    theirs, record = transformers.AutoTokenizer.from_pretrained(folder), chat(TEXT, "Six.", "And?", " seven")
    (row,) = rows_seen(work, jsonl_run(work, folder, [record]))
    assert row["input_ids"] == theirs.apply_chat_template(record["messages"], return_dict=False)
    *learnt, rest = theirs.decode([label for label in row["labels"] if label != -100]).split("<|im_end|>")
    assert ([turn.strip() for turn in learnt], rest) == (["Six.", "seven"], "")
    wanted = theirs.encode(TEXT * 200, add_special_tokens=False)
    assert stream_of(work, folder, TEXT.encode() * 200, len(wanted), cached_tokens=0) == wanted


def test_smollm2s_digits_are_split_as_its_tokenizer_json_says(work):
    folder, text = folder_of("smollm2", work.folder), "Steps:\n\n1. Add  23."
    assert tokenize(work, folder, text) == library_tokenizer(folder).encode(text).ids


@pytest.mark.parametrize("model", [FROM_DATA, FROM_DATA | {"eos_token_id": 3}], ids=["no end", "another end"])
def test_transformers_stops_a_model_from_scratch_where_it_was_taught_to(work, model):
    records, settings = [chat("q", "xy")], {"max_steps": 150, "learning_rate": 0.02, "optim": "adamw"}
    folder = folder_of("llama2", work.folder)
    (folder / "chat_template.jinja").write_text(CHATML)
    run = work.train(jsonl_run(work, folder, records, settings | {"model": model | {"n_positions": 128}}))
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(run.output / "model")
    prompt = theirs.apply_chat_template(chat("q")["messages"], add_generation_prompt=True, return_tensors="pt")
    ids = transformers.AutoModelForCausalLM.from_pretrained(run.output / "model").generate(**prompt, max_new_tokens=9)
    assert theirs.decode(ids[0, prompt.input_ids.shape[1] :]) == "xy<|im_end|>"
