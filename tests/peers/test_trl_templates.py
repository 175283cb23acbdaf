"""Every chat template in the trl package, against transformers' apply_chat_template."""

import datetime
import importlib.util
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import tokenizers
import transformers

from support.tenter import HOST

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
TEMPLATES = {path.stem: path.read_text() for path in sorted(FOLDER.glob("*.jinja"))}
DATE = datetime.date(2025, 3, 9)
MARKER = r"<[^<>\s]{1,40}>|\[/?[A-Z_]+\]"

PROPERTIES = {
    "city": {"type": "string", "description": 'Where <b>it\'s</b> "warm" & é', "enum": ["a", "b"]},
    "days": {"type": "array", "items": {"type": "number"}, "description": "When", "default": [0.5]},
    "more": {"type": "object", "description": "How", "properties": {"exact": {"type": "boolean", "nullable": True}}},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Looks\nup", "parameters": PARAMETERS}}]


def said(role, content, **more):
    return {"role": role, "content": content} | more


def call(number, city):
    arguments = {"city": city, "days": [1, 2.5e-7], "more": {"exact": True, "unit": None}}
    return {"id": f"callid00{number}", "type": "function", "function": {"name": "weather", "arguments": arguments}}


def result(number):
    return said("tool", f"given{number}", name="weather", tool_call_id=f"callid00{number}")


def thought(word):
    return dict.fromkeys(["reasoning_content", "reasoning", "thinking"], f"\n{word}\n")


# A word that starts with "own" is the assistant's, and one that starts with "given" is not.
TURNS = [
    said("user", " given1 猫?\n"),
    said("assistant", "own1 <b>"),
    said("user", "given2"),
    said("assistant", "\nown2 "),
]
WITH_CALLS = [
    said("user", "given3"),
    said("assistant", "", tool_calls=[call(4, "own3 é")]),
    result(4),
    said("assistant", "own4"),
]
CHATS = {
    "one turn": {"messages": TURNS[:2]},
    "two turns": {"messages": [said("system", "given0"), *TURNS]},
    "reasoning": {
        "messages": [TURNS[0], TURNS[1] | thought("own5"), TURNS[2], TURNS[3] | thought("own6")],
        "chat_template_kwargs": {"enable_thinking": True},
    },
    "inline reasoning": {
        "messages": [TURNS[0], said("assistant", "<think>\nown5\n</think>\n\nown1"), *TURNS[2:]],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    "a tool": {"messages": [*WITH_CALLS, *TURNS[:2]], "tools": TOOLS},
    "two calls": {
        "messages": [
            said("system", "given0"),
            TURNS[0],
            said("assistant", "", tool_calls=[call(5, "own7"), call(6, "own8")]) | thought("own9"),
            result(5),
            result(6),
            TURNS[3],
        ],
        "tools": TOOLS,
    },
}


def byte_tokenizer(markers):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    library = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    library.decoder = tokenizers.decoders.ByteLevel()
    library.add_tokens(sorted(markers))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=library, bos_token="<s>", eos_token="</s>")


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """With each marker that a template spells out, or puts together from a role, as a token."""
    markers = {marker for source in TEMPLATES.values() for marker in re.findall(MARKER, source)}
    theirs = byte_tokenizer(markers | {f"<|{role}|>" for role in ("system", "user", "assistant", "tool")})
    theirs.name_or_path = str(tmp_path_factory.mktemp("tokenizer"))
    theirs.save_pretrained(theirs.name_or_path)
    return theirs


def applied(tokenizer, source, record, **options):
    variables = record.get("chat_template_kwargs", {}) | {"strftime_now": DATE.strftime}
    return tokenizer.apply_chat_template(
        record["messages"], record.get("tools"), chat_template=source, **variables, **options
    )


def with_text_arguments(record):
    def change(entry):
        return entry | {"arguments": json.dumps(entry["arguments"])} if "arguments" in entry else entry

    return json.loads(json.dumps(record), object_hook=change)


def with_parts(record):
    return record | {
        "messages": [m | {"content": [{"type": "text", "text": m["content"]}]} for m in record["messages"]]
    }


def text_of(tokenizer, source, record):
    try:
        return applied(tokenizer, source, record, tokenize=False)
    except Exception:  # any of Python's, from a template's own operations
        return ""


def accepted_forms(tokenizer, source):
    """Each chat that the template takes, in the form in which it does."""
    wants_parts = "own1" not in text_of(tokenizer, source, CHATS["one turn"])
    chats = {key: with_parts(record) if wants_parts else record for key, record in CHATS.items()}
    forms = {key: (record, with_text_arguments(record)) for key, record in chats.items()}
    first = {
        key: next((form for form in pair if text_of(tokenizer, source, form)), None) for key, pair in forms.items()
    }
    return {key: form for key, form in first.items() if form}


def ours(tokenizer, source, records):
    """The run of `host tokenize`. It gets tool calls as OpenAI's files have them."""
    folder = Path(tokenizer.name_or_path)
    (folder / "chat_template.jinja").write_text(source)
    dated = [
        r | {"chat_template_kwargs": r.get("chat_template_kwargs", {}) | {"strftime_now": str(DATE)}} for r in records
    ]
    (folder / "chats").write_text("".join(json.dumps(with_text_arguments(record)) + "\n" for record in dated))
    return subprocess.run(
        [HOST, "tokenize", folder, folder / "chats", "--messages"], capture_output=True, text=True, timeout=900
    )


def own_words(tokenizer, row):
    """Those among the targets, which must have no one else's."""
    learnt = tokenizer.decode([label for label in row["labels"] if label != -100])
    assert "given" not in learnt and "Looks" not in learnt
    return re.findall(r"own\d", learnt)


def check_marks(tokenizer, source, form, row):
    """The targets are what is marked, but for white space and what the generation prompt has."""
    marks = applied(tokenizer, source, form, return_assistant_tokens_mask=True)["assistant_masks"]
    more = [label for mark, label in zip(marks, row["labels"], strict=True) if label != -100 and not mark]
    assert re.fullmatch(r"(\s|</?think>|<\|channel>thought|<channel\|>)*", tokenizer.decode(more))
    rest = [token for token, label, mark in zip(*row.values(), marks, strict=True) if mark and label == -100]
    assert re.fullmatch(r"(\s|<assistant>(</?think>)?|<\|start\|>assistant)*", tokenizer.decode(rest))


def check_bounds(tokenizer, source, form, row):
    """A lone answer runs from the generation prompt, or a <think> in it, to the end of all that the model writes."""
    asked = form | {"messages": form["messages"][:1]}
    prompt = applied(tokenizer, source, asked, add_generation_prompt=True, return_dict=False)
    ids, learnt = row["input_ids"], [at for at, label in enumerate(row["labels"]) if label != -100]
    shared = len(os.path.commonprefix([prompt, ids]))
    assert learnt == list(range(learnt[0], learnt[-1] + 1)) and learnt[0] <= shared
    assert re.fullmatch(r"(\s|</?think>)*", tokenizer.decode(ids[learnt[0] : shared]))
    rest = tokenizer.decode(ids[learnt[-1] + 1 :]).strip()
    assert rest == "</s>" or tokenizer.decode(prompt).strip().endswith(rest)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_chat_gets_apply_chat_templates_ids_and_the_assistants_turns_as_targets(tokenizer, name):
    source = TEMPLATES[name]
    forms, has_marks = accepted_forms(tokenizer, source), re.search(r"\{%-?\s*generation", source)
    done = ours(tokenizer, source, [CHATS[key] for key in forms])
    assert done.returncode == 0, done.stderr
    rows = dict(zip(forms, map(json.loads, done.stdout.splitlines()), strict=True))
    for key, row in rows.items():
        assert row["input_ids"] == applied(tokenizer, source, forms[key], return_dict=False), key
        words = own_words(tokenizer, row)
        if has_marks:
            check_marks(tokenizer, source, forms[key], row)
        else:
            assert words == re.findall(r"own\d", tokenizer.decode(row["input_ids"])), key
    if not has_marks:
        check_bounds(tokenizer, source, forms["one turn"], rows["one turn"])
    assert "one turn" in rows
    for key in CHATS.keys() - forms.keys():
        assert ours(tokenizer, source, [CHATS[key]]).returncode == 2, key
