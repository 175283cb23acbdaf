"""An exported model stops at the tokens that it was taught to end with."""

import json

import pytest

from support.tenter import host
from support.text import ADDED, CHATML, INST, NAMES, TOKENS, bpe, chat, jsonl_run, letters, tokenizer_folder

END, TURN_END = NAMES.index("</s>"), NAMES.index("<|im_end|>")
CHATS, TEXTS = [chat("q", "x")], [{"text": "x"}]


def generation(folder):
    return json.loads((folder / "generation_config.json").read_text())


def base_model(work, content=None, **config):
    """With `content` as its generation_config.json, or with none."""
    folder = work.train(jsonl_run(work, letters(work), TEXTS)).output / "model"
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    (folder / "generation_config.json").unlink()
    if content:
        (folder / "generation_config.json").write_text(content)
    return folder


def tuned(work, folder, records):
    return work.train(jsonl_run(work, folder, records, {"model": {"path": str(folder)}})).output / "model"


@pytest.mark.parametrize(("records", "ids"), [(TEXTS, [END]), (CHATS, [END, TURN_END])], ids=["text", "chats"])
def test_a_model_from_scratch_stops_at_its_tokenizers_end_and_a_turns(work, records, ids):
    exported = work.train(jsonl_run(work, letters(work), records)).output / "model"
    assert generation(exported)["eos_token_id"] == ids


@pytest.mark.parametrize(
    ("old", "records", "new"),
    [(7, CHATS, [7, TURN_END]), ([7, 8], TEXTS, [7, 8, END]), (None, CHATS + TEXTS, [END, TURN_END])],
)
def test_a_base_model_keeps_its_settings_and_gains_what_it_is_taught(work, old, records, new):
    folder = base_model(work, json.dumps({"eos_token_id": old, "temperature": 0.7}))
    assert generation(tuned(work, folder, records)) == {"eos_token_id": new, "temperature": 0.7}


def test_a_base_model_without_the_file_keeps_the_ids_of_its_config(work):
    folder = base_model(work, bos_token_id=5, eos_token_id=7)
    assert generation(tuned(work, folder, CHATS)) == {"bos_token_id": 5, "eos_token_id": [7, TURN_END]}


def test_a_file_that_has_the_token_already_keeps_its_bytes(work):
    content = f'{{ "eos_token_id" :{TURN_END} }}'
    assert (tuned(work, base_model(work, content), CHATS) / "generation_config.json").read_text() == content


def test_checkpoints_their_exports_and_a_resumed_run_stop_there_too(work):
    settings = jsonl_run(work, letters(work), CHATS, {"output_dir": str(work.path()), "save_steps": 1})
    work.train(settings)
    run, exported = work.train(settings | {"max_steps": 2}, "--resume"), work.path()
    assert host("export", run.output, exported).returncode == 0
    for folder in (run.output / "model", run.output / "checkpoints" / run.checkpoints()[-1], exported):
        assert generation(folder)["eos_token_id"] == [END, TURN_END]


def without(work, token):
    return tokenizer_folder(work, bpe(TOKENS, [], [name for name in ADDED if name != token]), chat_template=CHATML)


def test_a_turn_whose_end_does_not_become_one_token_is_refused(work):
    prefix = {"type": "Prepend", "prepend": " "}
    normalized = bpe(TOKENS, [], [{"content": "</s>", "normalized": True}], normalizer=prefix)
    for folder, end in [
        (without(work, "<|im_end|>"), "<|im_end|>"),
        (letters(work, split_special_tokens=True), "<|im_end|>"),
        (tokenizer_folder(work, normalized, eos_token="</s>", chat_template=INST), "</s>"),
    ]:
        assert f"ends a turn with {end}, which does not become one token" in work.refusal(
            jsonl_run(work, folder, CHATS)
        )


def test_a_turn_whose_start_is_not_a_token_gets_a_warning(work):
    run = work.train(jsonl_run(work, without(work, "<|im_start|>"), CHATS))
    assert "writes <|im_start|>, which is not one of its tokens" in run.stderr
