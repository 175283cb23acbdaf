"""The dataset jsonl."""

import bz2
import gzip
import json

import numpy as np
import pytest

from support.compare import TOLERANCE, assert_same_run, assert_same_weights
from support.samples import GPT2
from support.tenter import peak_mib
from support.text import CHATML, INST, NAMES, chat, jsonl_run, letters, shown

LLAMA3 = (
    "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
    "{{ m.content | trim }}<|eot_id|>{% endfor %}"
)


def rows_of(work, *arguments, **options):
    return shown(work.spy(jsonl_run(work, *arguments, **options))[1][0])


def test_a_text_and_a_completion_carry_loss_with_their_end_and_a_prompt_does_not(work):
    records = [
        {"text": "xy"},
        {"text": "x</s>"},
        {"prompt": "q: ", "completion": "y"},
        {"prompt": "xa", "completion": "bc"},
    ]
    assert rows_of(work, letters(work), records) == ["<s>«xy</s>»", "<s>«x</s>»", "<s>q: «y</s>»", "<s>x«abc</s>»"]


def test_the_end_of_text_comes_from_the_config_when_the_tokenizer_names_none(work):
    folder = letters(work, eos_token=None)
    (folder / "config.json").write_text(json.dumps({"eos_token_id": [NAMES.index("<|eot_id|>"), 0]}))
    assert rows_of(work, folder, [{"text": "x"}]) == ["<s>«x<|eot_id|>»"]


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        (
            CHATML,
            "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n"
            "«x <|im_end|>»\n<|im_start|>user\nr<|im_end|>\n<|im_start|>assistant\n«y<|im_end|>»\n",
        ),
        (
            LLAMA3,
            "<s>[user]q<|eot_id|>[assistant]«x<|eot_id|>»[user]r<|eot_id|>[assistant]«y<|eot_id|>»".replace(
                "[", "<|start_header_id|>"
            ).replace("]", "<|end_header_id|>\n\n"),
        ),
        (INST, "<s>[INST] q [/INST]«x </s>»[INST] r [/INST]«y</s>»"),
    ],
    ids=["ChatML", "Llama 3", "INST"],
)
def test_a_chat_carries_loss_on_the_assistants_turns_and_their_ends(work, template, wanted):
    assert rows_of(work, letters(work, template), [chat("q", "x ", "r", "y")]) == [wanted]


def test_markers_that_messages_quote_do_not_move_the_loss(work):
    rows = rows_of(work, letters(work, INST), [chat("[/INST]?", "<s>x</s>!", "</s>", "[/INST]")])
    assert rows == ["<s>[INST] [/INST]? [/INST]«<s>x</s>!</s>»[INST] </s> [/INST]«[/INST]</s>»"]


def test_the_template_may_be_in_a_list_or_in_its_own_file_which_wins(work):
    folder = letters(work, [{"name": "tool_use", "template": CHATML}, {"name": "default", "template": INST}])
    assert rows_of(work, folder, [chat("q", "x")]) == ["<s>[INST] q [/INST]«x</s>»"]
    (folder / "chat_template.jinja").write_bytes(b"\xef\xbb\xbf!\r\n" + INST.encode() + b"\r\n")
    assert rows_of(work, folder, [chat("q", "x")]) == ["!\n<s>[INST] q [/INST]«x</s>»"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", "ends a turn with no token"),
        (CHATML + "{% include 'f' %}", "not implemented at \"include 'f'"),
        (CHATML + "{{ messages | pprint }}", '"pprint" is not implemented'),
        (INST, "it says: roles must alternate"),
        ("{% for a in range(9999) %}" * 3 + "{% endfor %}" * 3, "too many steps or too much memory"),
        ("{% set a = 'x' %}" + "{% set a = a + a %}" * 60, "too many steps or too much memory"),
        ("{{ " + "(" * 99999, "wrong or not implemented"),
        ("{{ 1" + "+1" * 9999 + " }}", "nested too deeply"),
    ],
    ids=range(9),
)
def test_a_template_that_cannot_serve_is_refused_but_only_for_chats(work, template, message):
    refusal = work.refusal(jsonl_run(work, letters(work, template), [{"text": "x"}, chat("q", "x", system="s")]))
    assert ".jsonl:2: " in refusal and message in refusal


def test_truncated_samples_and_those_left_with_no_target_are_counted(work):
    records = [{"text": "x"}, {"text": "uvwxyz"}, {"prompt": "uvwx", "completion": "y"}]
    run, (batch,) = work.spy(jsonl_run(work, letters(work), records, seq_len=4))
    assert shown(batch) == ["<s>«x</s>»", "<s>«uvw»", "<s>uvw"]
    warnings = [line for line in run.stderr.splitlines() if line.startswith("warning: train_dataset")]
    assert [(line.split(";")[0].split(": ")[-1], line[-8:]) for line in warnings] == [
        ("2 of 3 samples are truncated to seq_len", ".jsonl:2"),
        ("1 of 3 samples are left with no target", ".jsonl:3"),
    ]
    assert "has a target; raise seq_len" in work.refusal(jsonl_run(work, letters(work), records[2:], seq_len=4))


DOCUMENTS = [{"text": text} for text in ("x", "yz", "uvwxyz", "q", "rs")]


def test_each_micro_batch_is_padded_to_its_own_longest_which_changes_no_result(work):
    folder = letters(work)
    run, batches = work.spy(jsonl_run(work, folder, DOCUMENTS, {"micro_batch_size": 2}))
    assert [batch["input_ids"].shape for batch in batches] == [(2, 4), (2, 8), (1, 4)]
    assert_same_run(run, work.train(jsonl_run(work, folder, DOCUMENTS)))


def test_the_end_of_text_carries_loss_even_when_it_is_the_id_that_pads(work):
    (batch,) = work.spy(jsonl_run(work, letters(work, eos_token="∅"), DOCUMENTS[:2]))[1]
    assert batch["input_ids"][0, 2:].tolist() == [0, 0]
    assert batch["labels"][0].tolist() == [ord("x"), 0, -100, -100]


def test_a_batch_with_no_target_changes_no_weight(work):
    folder, records = letters(work), [chat("q", "x"), chat("unanswered")]
    one, two = (work.train(jsonl_run(work, folder, records, {"batch_size": 1, "max_steps": n})) for n in (1, 2))
    assert two.lines()[1]["skipped"]
    assert_same_weights(one.weights(), two.weights(), 0)


def test_packing_gives_the_unpacked_result(work):
    folder = letters(work)
    run, (batch,) = work.spy(jsonl_run(work, folder, DOCUMENTS, packing=True, seq_len=11))
    assert shown(batch) == ["<s>«x</s>»<s>«yz</s>»", "<s>«uvwxyz</s>»<s>«q</s>»", "<s>«rs</s>»"]
    assert batch["position_ids"][1].tolist() == [*range(8), *range(3)]
    assert_same_run(run, work.train(jsonl_run(work, folder, DOCUMENTS)))


def test_editing_a_packed_document_leaves_its_neighbours_logits_alone(work):
    folder = letters(work)
    one, other = (
        work.spy(jsonl_run(work, folder, [{"text": text}, {"text": "uvw"}], packing=True))[1][0]["logits"][0]
        for text in ("xy", "zq")
    )
    np.testing.assert_array_equal(one[4:], other[4:])
    assert np.abs(one[1:4] - other[1:4]).max() > TOLERANCE


def test_files_as_people_save_them_give_the_clean_files_samples(work, tmp_path):
    (tmp_path / "a.part").write_bytes(b'\xef\xbb\xbf{"text": "x", "id": 99999999999999999999}\r\n\r\n \t\n')
    (tmp_path / "b.part").write_bytes(b"")
    (tmp_path / "c.part").write_bytes(
        b'\n{"messages": null, "prompt": "p", "text": "y", "odd": "\\u0000"}\n{"text": "z"}'
    )
    rows = rows_of(work, letters(work), [], path=str(tmp_path / "*.part"), packing=True, seq_len=7)
    assert rows == ["<s>«x</s>»<s>«y</s>»", "<s>«z</s>»"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "x"', "this record is not valid JSON"),
        (b'{"text": "caf\xe9"}', "this record is not valid JSON: unable to decode byte 0xe9"),
        (b'{"text": "x", "text": "y"}', "this record is not valid JSON: duplicate object key"),
        (b'"x"', "a record must be a JSON object"),
        (b'{"messages": [{"role": "user", "content": "x"}], "functions": [{}]}', "functions are not implemented"),
        ('{"text": "x"}'.encode("utf-16"), "this is not UTF-8 text"),
        (b'{"body": "x"}', 'a record needs the string "text"'),
        (b'{"completion": "x"}', '"prompt" and "completion" must both be strings'),
        (b'{"messages": []}', '"messages" must be a list of one or more'),
        (b'{"messages": [{"role": "user"}]}', 'each message needs the strings "role" and "content"'),
        (b'{"messages": [{"role": "gpt", "content": "x"}]}', "a message's role must be system, user or assistant"),
        (b'{"messages": [{"role": "assistant", "function_call": {"name": "f"}}]}', "function_call is not implemented"),
    ],
)
def test_a_bad_line_is_named(work, line, message):
    assert f".jsonl:3: {message}" in work.refusal(jsonl_run(work, letters(work), b'{"text": "x"}\n\n' + line))


PEOPLE = [{"text": "x\ny", "more": [{"}": "]"}]}, {"text": "z"}, chat("q", "a")]
LINES = "".join(json.dumps(record) + "\n" for record in PEOPLE)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(PEOPLE).encode(),
        json.dumps(PEOPLE, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        "\n".join(json.dumps(record, indent=1) for record in PEOPLE).encode(),
        b"".join(json.dumps([record]).encode("utf-8-sig") for record in PEOPLE),
        LINES.encode("utf-16"),
        b"".join(gzip.compress(line.encode("utf-8-sig")) for line in LINES.splitlines(keepends=True)),
        ("\ufeff" + LINES.replace("\n", "\r\n")).encode("utf-16-be"),
    ],
    ids=["array", "indented array", "indented objects", "joined arrays", "UTF-16", "joined gzip", "big-endian UTF-16"],
)
@pytest.mark.parametrize("packing", [False, True])
def test_arrays_and_utf16_give_the_clean_files_samples(work, content, packing):
    folder = letters(work)
    assert rows_of(work, folder, content, packing=packing) == rows_of(work, folder, PEOPLE, packing=packing)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'[\n{"text": "x"},\n{"text": "y"}', ":3: the file ends inside an array"),
        (b'[\n{"text": "x"},\n{\n"text": y}]', ":3: this record is not valid JSON: invalid token near 'y', on line 4"),
        (b'{"text": "x"\n{"text": "y"}\n', ":1: this record is not valid JSON"),
        (b'{"text": ' + b"[" * 99999, ":1: this record is not valid JSON: maximum parsing depth"),
        (('{"text": "' + "猫" * 99 + '"}').encode("utf-16-le"), ":1: this is not UTF-8 text"),
        (gzip.compress(b'{"text": "x"}')[:-3], " is a gzip file that is truncated or damaged"),
        (bz2.compress(b"{}"), " is compressed; unpack it"),
        (b"version https://git-lfs.github.com/spec/v1\n", " is a Git LFS pointer"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(work, content, message):
    assert f".jsonl{message}" in work.refusal(jsonl_run(work, letters(work), content))


def test_a_file_that_changes_during_the_run_stops_it(work):
    settings = jsonl_run(work, letters(work), DOCUMENTS * 20, {"max_steps": 50, "batch_size": 1})
    path = settings["train_dataset"]["path"]
    assert f"{path} has changed since the run started" in work.refusal(settings, "--hook", f"spy:file={path}")


def test_memory_does_not_grow_with_the_file(work):
    folder = letters(work)
    small, large = (
        peak_mib(work, jsonl_run(work, folder, [{"text": "xab " * 1000}] * count, {"batch_size": 2}, seq_len=8))
        for count in (100, 3000)
    )
    assert large - small < 4  # the file has 12 MB


def test_jsonl_teaches_a_character_tokenizer(work):
    run, (batch,) = work.spy(jsonl_run(work, "chars", [{"text": "é\na"}, {"prompt": "b", "completion": "a"}]))
    assert (batch["input_ids"].tolist(), run.config()["vocab_size"]) == ([[3, 0, 1], [2, 1, 0]], 4)


def test_an_id_outside_the_models_vocabulary_is_named_with_its_line(work):
    settings = jsonl_run(work, "bytes", [{"text": "\1\2"}, {"text": "\1z"}], {"model": GPT2})
    assert f"token id 122 ({settings['train_dataset']['path']}:2) is outside" in work.refusal(settings)
