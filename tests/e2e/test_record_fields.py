"""What a JSONL record holds beside its text is honoured, refused or warned of."""

import pytest

from support.text import CHATML, INST, NAMES, chat, jsonl_run, letters, rows_seen


def learnt(work, folder, record, **options):
    (row,) = rows_seen(work, jsonl_run(work, folder, [record], **options))
    return "".join(NAMES[label] for label in row["labels"] if label != -100)


def with_fields(record, *fields):
    """Each message gets its own."""
    return {"messages": [message | more for message, more in zip(record["messages"], fields, strict=True)]}


@pytest.mark.parametrize(("template", "end"), [(CHATML, "<|im_end|>"), (INST, "</s>")], ids=["ChatML", "INST"])
@pytest.mark.parametrize("weights", [(0, 1, None), (1.0, 0.0, 1), (True, None, False)])
def test_a_turn_of_weight_zero_is_context_and_no_target(work, template, end, weights):
    answers = ["x", "", f"z{end}!"]
    plain = chat(*(part for answer in answers for part in ("q", answer)))
    weighted = with_fields(plain, *({"weight": part} for weight in weights for part in (0, weight)))
    folder = letters(work, template)
    wanted = "".join(answer + end for answer, weight in zip(answers, weights, strict=True) if weight != 0)
    assert learnt(work, folder, weighted) == wanted
    one, other = rows_seen(work, jsonl_run(work, folder, [plain, weighted]))
    assert one["input_ids"] == other["input_ids"]


CHAT, PAIR = chat("q", "x"), {"prompt": "q", "completion": "x"}
MEANINGFUL = [
    ("weight", with_fields(CHAT, {}, {"weight": 0.5})),
    ("weight", with_fields(CHAT, {}, {"weight": "0"})),
    ("weight", with_fields(CHAT, {"weight": 1}, {})),
    ("function_call", with_fields(CHAT, {}, {"function_call": {"name": "f"}})),
    ("train", with_fields(CHAT, {}, {"train": False})),
    ("tools", PAIR | {"tools": '[{"name": "f"}]'}),
    ("loss_mask", {"text": "x", "loss_mask": [0, 1]}),
    ("system", CHAT | {"system": "Be brief."}),
    ("images", CHAT | {"images": ["cat.png"]}),
    ("label", PAIR | {"label": False}),
    ("weight", PAIR | {"weight": 0}),
]


@pytest.mark.parametrize(("name", "record"), MEANINGFUL, ids=[name for name, _ in MEANINGFUL])
def test_a_field_that_changes_the_meaning_is_refused_unless_the_run_ignores_it(work, name, record):
    folder = letters(work)
    refusal = work.refusal(jsonl_run(work, folder, [{"text": "x"}, record]))
    assert ".jsonl:2: " in refusal and f"ignore_fields: [{name}]" in refusal
    assert learnt(work, folder, record, ignore_fields=[name]) in ("x<|im_end|>", "x</s>")


def test_fields_that_are_empty_or_change_nothing_pass_without_a_word(work):
    records = [
        with_fields(CHAT, {"train": False, "name": None}, {"train": True, "tool_calls": [], "reasoning_content": ""}),
        chat("q", "x", system="s") | {"system": "s", "tools": "[]", "weight": 1.0, "chosen": "x", "source": "web"},
        PAIR | {"label": 0},
        {"text": "x", "label": False, "image": "cat.png"},
    ]
    assert "warning" not in work.train(jsonl_run(work, letters(work), records)).stderr


def test_another_field_of_a_message_is_named_in_a_warning(work):
    folder, records = letters(work), [CHAT, with_fields(CHAT, {"name": "Ann"}, {})]
    (warning,) = (
        line for line in work.train(jsonl_run(work, folder, records)).stderr.splitlines() if "warning" in line
    )
    assert '1 of 2 samples have a field in a message, such as "name"' in warning and warning.endswith(".jsonl:2")
    assert "warning" not in work.train(jsonl_run(work, folder, records, ignore_fields=["name"])).stderr


@pytest.mark.parametrize(
    ("escapes", "text"),
    [
        (r"a\ud83d b", "a\ufffd b"),
        (r"\uDE00\uD83D", "\ufffd\ufffd"),
        (r"\ud83d\ud83d\ude00\u0041", "\ufffd😀A"),
        (r"\\ud83d\ude00", "\\ud83d\ufffd"),
    ],
)
def test_half_of_a_surrogate_pair_becomes_the_replacement_character_with_a_warning(work, escapes, text):
    settings = jsonl_run(work, "bytes", f'{{"text": "\\ud83d\\ude00"}}\n{{"text": "{escapes}"}}'.encode())
    assert [bytes(row["input_ids"]).decode() for row in rows_seen(work, settings)] == ["😀", text]
    assert "1 of 2 samples have half of a surrogate pair" in work.train(settings).stderr


def test_a_surrogate_pair_stays_whole_wherever_the_readers_buffer_ends(work):
    records = [{"pad": "x" * (8160 + shift), "text": "😀😀"} for shift in range(24)]
    rows = rows_seen(work, jsonl_run(work, "bytes", records))
    assert [bytes(row["input_ids"]).decode() for row in rows] == ["😀😀"] * 24
