"""Each form of record gives the tokens and labels that its description says."""

import json
import random

import pytest

from support.compare import assert_same_run
from support.plugins import compile_plugin
from support.tenter import ROOT
from support.text import NAMES, chat, file_run, first_batch, jsonl_run, letters, rows_seen, shown

ASKED = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n"
BEGIN = NAMES.index("<s>")


def turns(*pairs):
    return [{"from": who, "value": text} for who, text in pairs]


def test_alpaca_and_sharegpt_give_the_rows_of_their_equivalent_chats(work):
    weighted = chat("q", "x", "r", "y")
    weighted["messages"][1]["weight"] = 0
    sharegpt = turns(("human", "q"), ("gpt", "x"), ("human", "r"), ("gpt", "y"))
    equivalents = [
        ({"instruction": "q", "input": "", "output": "x"}, chat("q", "x")),
        ({"instruction": "q", "input": "i", "output": "x", "system": "s"}, chat("q\ni", "x", system="s")),
        ({"instruction": "r", "output": "y", "history": [["q", "x"]]}, chat("q", "x", "r", "y")),
        ({"conversations": sharegpt, "system": "s"}, chat("q", "x", "r", "y", system="s")),
        ({"conversations": json.dumps(turns(("system", "s")) + sharegpt[:2])}, chat("q", "x", system="s")),
        ({"conversations": [sharegpt[0] | {"weight": None}, sharegpt[1] | {"weight": 0.0}, *sharegpt[2:]]}, weighted),
        (
            {
                "messages": [
                    m | {"content": [{"type": "text", "text": m["content"]}]} for m in chat("q", "x")["messages"]
                ]
            },
            chat("q", "x"),
        ),
    ]
    rows = rows_seen(work, jsonl_run(work, letters(work), [record for pair in equivalents for record in pair]))
    assert len(rows) == 2 * len(equivalents) and rows[::2] == rows[1::2]


def test_tools_and_sharegpts_function_calls_reach_the_template(work):
    template = (
        "{% for t in tools or [] %}{{ t.name }};{% endfor %}{% for m in messages %}"
        "<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}"
        "{{ c.function.name }}({{ c.function.arguments.n }}){% endfor %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    call = json.dumps({"name": "f", "arguments": {"n": 1}})
    record = {"conversations": turns(("human", "q"), ("function_call", call), ("observation", "2"), ("gpt", "x"))}
    batch = first_batch(work, jsonl_run(work, letters(work, template), [record | {"tools": '[{"name": "f"}]'}]))
    assert shown(batch) == [
        "f;<|im_start|>user\nq<|im_end|><|im_start|>assistant\n«f(1)<|im_end|>»<|im_start|>tool\n2<|im_end|>"
        "<|im_start|>assistant\n«x<|im_end|>»"
    ]


def test_with_messages_as_the_prompt_all_that_follows_it_is_the_target(work):
    *prompt, answer = chat("q", "x", "r", "y")["messages"]
    records = [{"prompt": prompt, "completion": [answer]}, {"prompt": prompt, "completion": "y"}]
    wanted = ASKED + "x<|im_end|>\n<|im_start|>user\nr<|im_end|>\n<|im_start|>assistant\n«y<|im_end|>\n»"
    assert shown(first_batch(work, jsonl_run(work, letters(work), records))) == [wanted] * 2


def test_ids_follow_transformers_conventions_and_need_no_tokenizer(work):
    records = [
        {"input_ids": [5, 6, 7], "text": "unused"},
        {"input_ids": [5, 6, 7, 8], "labels": [5, -100, 7, 9]},
        {"input_ids": [0, 5, 6, 0], "labels": [-100, 5, 6, -100], "attention_mask": [0, 1, 1, 0]},
        {"input_ids": [5, 6, 7], "completion_mask": [0, 0, 1]},
    ]
    settings = jsonl_run(work, "", records, {"tokenizer": None})
    run, (batch,) = work.spy(settings)
    assert batch["input_ids"].tolist() == [[5, 6, 7, 0], [5, 6, 7, 8], [5, 6, 0, 0], [5, 6, 7, 0]]
    assert batch["labels"][:, :3].tolist() == [[6, 7, -100], [-100, 7, 9], [6, -100, -100], [-100, 7, -100]]
    assert run.config()["vocab_size"] == 10 and not (run.output / "model" / "tokenizer.json").exists()
    work.train(settings | {"model": {"path": str(run.output / "model")}})
    text = jsonl_run(work, "", [{"text": "x"}], {"tokenizer": None, "model": {"path": str(run.output / "model")}})
    assert "has no tokenizer.json" in work.refusal(text)


@pytest.mark.parametrize(
    ("labels", "model", "wanted", "classes"),
    [
        (["pos", "neg", "pos"], {}, [1, 0, 1], 2),
        (["pos", "neg", "pos"], {"id2label": {"0": "pos", "1": "other", "2": "neg"}}, [0, 2, 0], 3),
        ([4, 0, 1], {}, [4, 0, 1], 5),
        ([1, -0.5, 2.25], {}, [1.0, -0.5, 2.25], 1),
    ],
)
def test_labelled_text_has_one_label_a_sample(work, labels, model, wanted, classes):
    batch = first_batch(
        work, jsonl_run(work, letters(work), [{"text": "x", "label": label} for label in labels]), **model
    )
    assert (repr(batch["labels"].tolist()), batch["classes"]) == (repr(wanted), classes)
    assert batch["input_ids"].tolist() == [[BEGIN, ord("x")]] * 3


@pytest.mark.parametrize(("tags", "wanted"), [([2, 0, 1], [2, 0, 1]), (["O", "B", "O"], [1, 0, 1])])
def test_a_words_tag_is_on_its_first_piece(work, tags, wanted):
    batch = first_batch(work, jsonl_run(work, letters(work), [{"tokens": ["xy", "ab", "z"], "ner_tags": tags}]))
    assert [NAMES[i] for i in batch["input_ids"][0]] == ["<s>", "x", "y", "ab", "z"]
    assert batch["labels"].tolist() == [[-100, wanted[0], -100, *wanted[1:]]]


def test_a_pair_is_one_sample_of_two_rows(work):
    (asked, good), (_, bad) = chat("q", "x")["messages"], chat("q", "yz")["messages"]
    records = [
        {"prompt": "q ", "chosen": "x", "rejected": "yz</s>"},
        {"chosen": "q x", "rejected": "q yz"},
        {"prompt": [asked], "chosen": [good], "rejected": [bad]},
        {"prompt": "q", "chosen": [asked, good], "rejected": [asked, bad]},
    ]
    batch = first_batch(work, jsonl_run(work, letters(work), records))
    assert {field.shape[:2] for field in batch.values()} == {(4, 2)}
    chats = [f"{ASKED}«x<|im_end|>\n»", f"{ASKED}«yz<|im_end|>\n»"]
    assert [shown({name: field[i] for name, field in batch.items()}) for i in range(4)] == [
        ["<s>q «x</s>»", "<s>q «yz</s>»"],
        ["<s>q« x</s>»", "<s>q« yz</s>»"],
        chats,
        chats,
    ]


def test_columns_rename_fields_and_choose_the_form(work):
    records = [{"text": "q", "answer": "x", "messages": chat("r", "y")["messages"]}]
    settings = jsonl_run(work, letters(work), records, columns={"prompt": "text", "completion": "answer"})
    assert shown(first_batch(work, settings)) == ["<s>q«x</s>»"]


PAIR = {"prompt": "q", "chosen": "x", "rejected": "y"}


@pytest.mark.parametrize(
    ("records", "options", "messages"),
    [
        (
            [{"id": 1, "question": "q", "answer": "x"}],
            {},
            [":1: ", '"id", "question", "answer"', "columns: {prompt: question, completion: answer}"],
        ),
        ([{"turns": chat("q", "x")["messages"]}], {}, ["columns: {messages: turns}"]),
        ([{"body": "x"}], {"columns": {"body": "text"}}, ['no form of record has a field "body"']),
        ([{"instruction": "q", "output": "x"}], {"columns": {"input": "contxt"}}, ['has a field "contxt"']),
        ([{"input_ids": [1, 2], "labels": 1}], {}, [":1: ", "no classifier"]),
        ([{"tokens": ["x"], "ner_tags": [1]}], {}, ["no classifier"]),
        ([PAIR], {}, ["preference pairs", "columns: {completion: chosen}"]),
        ([{"prompt": "q", "completion": chat("q", "x")["messages"]}], {}, ["the completion repeats the prompt"]),
        ([PAIR], {"packing": True}, ["cannot be packed"]),
        ([PAIR, {"text": "x"}], {}, [":2: ", "must be of one kind"]),
        ([{"question": "q", "chosen": "x", "rejected": "y"}], {}, ["columns: {prompt: question}"]),
        ([{"input_ids": [1, 2], "labels": [1]}], {}, ['"labels" has 1 values']),
        ([{"input_ids": [1, 2, 3], "position_ids": [0, 1, 0]}], {}, ["ignore_fields: [position_ids]"]),
        ([{"conversations": turns(("narrator", "x"))}], {}, ['from "narrator"']),
        ([{"text": "x"}], {"packing_strategy": "bfd"}, ["without packing: true"]),
    ],
    ids=range(15),
)
def test_what_cannot_be_trained_on_as_it_is_meant_is_refused(work, records, options, messages):
    refusal = work.refusal(jsonl_run(work, letters(work), records, **options))
    assert all(message in refusal for message in messages), refusal


def best_fit_decreasing(lengths, room):
    bins = []
    for length in sorted(lengths, reverse=True):
        fitting = [held for held in bins if sum(held) + length <= room]
        if not fitting:
            bins.append([])
        max(fitting or bins[-1:], key=sum).append(length)
    return bins


def test_best_fit_fills_samples_as_the_textbook_does_and_changes_no_result(work):
    lengths = random.Random(0).choices(range(2, 100), k=60)
    records = [{"text": chr(ord("A") + i) * length} for i, length in enumerate(lengths)]
    run, batches = work.spy(jsonl_run(work, "bytes", records, packing=True, packing_strategy="bfd", seq_len=130))
    filled = [total for batch in batches for total in batch["attention_mask"].sum(axis=1)]
    assert sorted(filled) == sorted(map(sum, best_fit_decreasing(lengths, 130)))
    assert_same_run(run, work.train(jsonl_run(work, "bytes", records)))


def test_a_dataset_of_the_first_release_that_tokenizes_for_itself_trains_alike(work, tmp_path):
    plugin = compile_plugin(
        "own_tokens.c", tmp_path / "plugins" / "own-tokens.so", headers=ROOT / "tests/abi/frozen/1.0"
    )
    folder, content, settings = letters(work), "xab\r\ny".encode("utf-16"), {"plugin_dirs": str(plugin.parent)}
    for tokenizer, as_chat in [(folder, False), (folder, True), ("chars", False)]:
        own = file_run(work, tokenizer, ".txt", content, settings, type="own-tokens", as_chat=as_chat)
        record = chat("q", "xab\ny") if as_chat else {"text": "xab\ny"}
        assert_same_run(work.train(own), work.train(jsonl_run(work, tokenizer, [record])))


@pytest.mark.parametrize(
    ("label", "message"), [("a", ":2: some labels are names"), (-1, ":2: a class cannot be negative")]
)
def test_a_bad_class_is_refused_unless_the_model_is_a_language_model(work, label, message):
    settings = jsonl_run(work, letters(work), [{"text": "xy", "label": 1}, {"text": "yx", "label": label}])
    assert message in work.refusal(settings | {"model": {"model_type": "printer"}})
    plain = jsonl_run(work, letters(work), [{"text": "xy"}, {"text": "yx"}])
    assert work.train(settings).column("loss") == work.train(plain).column("loss")
