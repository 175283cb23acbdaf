"""The files beside tokenizer.json, and whether a tokenizer fits its model."""

import json

import pytest

from support.text import (
    ADDED,
    BEGIN,
    FROM_DATA,
    NAMES,
    TOKENS,
    bpe,
    jsonl_run,
    letters,
    rows_seen,
    tokenize,
    tokenizer_folder,
)

TEXTS = [{"text": "x"}]


def test_the_configs_tokens_are_added_in_the_order_of_their_ids_and_its_flags_win(work):
    decoder = {"1000": {"content": "<b>"}, "999": {"content": "<a>"}, "129": {"content": "<s>", "rstrip": True}}
    folder = letters(work, added_tokens_decoder=decoder, pad_token="<pad>", additional_special_tokens=["<c>"])
    first = len(NAMES)
    assert tokenize(work, folder, "<a><b><pad><c><s>  x") == [*range(first, first + 4), NAMES.index("<s>"), ord("x")]


@pytest.mark.parametrize(
    ("config", "wanted"),
    [({}, "▁a<s>a"), ({"legacy": True}, "▁a<s>▁a"), ({"legacy": True, "add_prefix_space": False}, "a<s>a")],
)
def test_llamas_class_puts_a_space_where_its_config_says(work, config, wanted):
    tokenizer = bpe(["▁", "a"], [], ["<s>"], normalizer={"type": "Prepend", "prepend": "▁"})
    folder = tokenizer_folder(work, tokenizer, tokenizer_class="LlamaTokenizerFast", **config)
    assert "".join(["▁", "a", "<s>"][i] for i in tokenize(work, folder, "a<s>a")) == wanted


def test_a_flag_in_quotes_is_refused_with_its_file(work):
    message = tokenize(work, letters(work, legacy="false"), "x", status=2)
    assert "tokenizer_config.json: legacy must be true or false" in message


def test_a_text_that_spells_out_the_tokens_around_it_gets_each_once(work):
    around = {
        "single": [*BEGIN["single"], {"SpecialToken": {"id": "</s>"}}],
        "special_tokens": BEGIN["special_tokens"] | {"</s>": {"ids": [NAMES.index("</s>")]}},
    }
    records = [{"text": "x"}, {"text": "<s>x"}, {"text": "<s>x</s>"}, {"prompt": "<s>", "completion": "x"}]
    for folder in (letters(work), tokenizer_folder(work, bpe(TOKENS, [], ADDED, post_processor=BEGIN | around))):
        rows = rows_seen(work, jsonl_run(work, folder, records))
        assert ["".join(NAMES[i] for i in row["input_ids"]) for row in rows] == ["<s>x</s>"] * 4


@pytest.mark.parametrize("limit", [int(1e30), 2**63, 2**63 - 1])
def test_a_model_max_length_of_any_size_is_read_and_exported_as_it_was(work, limit):
    run = work.train(jsonl_run(work, letters(work, model_max_length=limit), TEXTS))
    exported = json.loads((run.output / "model" / "tokenizer_config.json").read_text())["model_max_length"]
    assert (exported, type(exported)) == (limit, int)


def messages_of(work, model, tokenizer):
    return work.train(jsonl_run(work, tokenizer, TEXTS, {"model": {"path": str(model)}})).stderr


def test_a_tokenizer_with_other_ids_than_the_models_gets_a_warning_and_an_extended_one_none(work):
    model = work.train(jsonl_run(work, letters(work), TEXTS)).output / "model"
    stranger = tokenizer_folder(work, bpe([TOKENS[1], TOKENS[0], *TOKENS[2:]], [], ADDED))
    assert f"{stranger} is not that of the model {model}: 2 of {len(NAMES)} ids" in messages_of(work, model, stranger)
    assert "warning" not in messages_of(work, model, letters(work, pad_token="<pad>"))


def test_a_tokenizer_of_another_size_than_the_model_gets_a_warning(work):
    settings = {"model": FROM_DATA | {"vocab_size": 500}}
    model = work.train(jsonl_run(work, letters(work), TEXTS, settings)).output / "model"
    assert f"has {len(NAMES)} ids and the model {model} has 500" in messages_of(work, model, model)
