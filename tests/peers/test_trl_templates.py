"""Every chat template in the trl package, against transformers' apply_chat_template."""

import datetime
import importlib.util
import json
import re
import subprocess
from pathlib import Path

import pytest
import tokenizers
import transformers

from support.tenter import HOST

# Importing trl would need all that it depends on.
FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
TEMPLATES = {path.stem: path.read_text() for path in sorted(FOLDER.glob("*.jinja"))}
DATE = datetime.date(2025, 3, 9)
MARKER = r"<[^<>\s]{1,40}>|\[/?[A-Z_]+\]"

PROPERTIES = {
    "city": {"type": "string", "description": "Where <b>it's</b> \"warm\" & é", "enum": ["a", "b"]},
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
TURNS = [said("user", " given1 猫?\n"), said("assistant", "own1 <b>"), said("user", "given2"), said("assistant", "\nown2 ")]
WITH_CALLS = [said("user", "given3"), said("assistant", "", tool_calls=[call(4, "own3 é")]), result(4), said("assistant", "own4")]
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
    return tokenizer.apply_chat_template(record["messages"], record.get("tools"), chat_template=source, **variables, **options)


def with_text_arguments(record):
    def change(entry):
        return entry | {"arguments": json.dumps(entry["arguments"])} if "arguments" in entry else entry

    return json.loads(json.dumps(record), object_hook=change)


def with_parts(record):
    return record | {"messages": [m | {"content": [{"type": "text", "text": m["content"]}]} for m in record["messages"]]}


def accepted_form(tokenizer, source, record):
    """The first form of the record whose contents the template writes, or None if it refuses all."""
    for form in (record, with_text_arguments(record), with_parts(record) if name_wants_parts(tokenizer, source) else record):
        try:
            if "given" in applied(tokenizer, source, form, tokenize=False):
                return form
        except Exception:  # any of Python's, from a template's own operations
            continue
    return None


def name_wants_parts(tokenizer, source):
    try:
        return "own1" not in applied(tokenizer, source, CHATS["one turn"], tokenize=False)
    except Exception:  # as above
        return True


def ours(tokenizer, source, records):
    """The run of `host tokenize`. It gets tool calls as OpenAI's files have them."""
    folder = Path(tokenizer.name_or_path)
    (folder / "chat_template.jinja").write_text(source)
    dated = [r | {"chat_template_kwargs": r.get("chat_template_kwargs", {}) | {"strftime_now": str(DATE)}} for r in records]
    (folder / "chats").write_text("".join(json.dumps(with_text_arguments(record)) + "\n" for record in dated))
    return subprocess.run([HOST, "tokenize", folder, folder / "chats", "--messages"], capture_output=True, text=True, timeout=900)


def check_targets(tokenizer, source, form, row):
    text = tokenizer.decode(row["input_ids"])
    learnt = tokenizer.decode([label for label in row["labels"] if label != -100])
    assert "given" not in learnt and "Looks" not in learnt
    assert re.findall(r"own\d", learnt) == re.findall(r"own\d", text)
    if not re.search(r"\{%-?\s*generation", source):
        return
    marks = applied(tokenizer, source, form, return_assistant_tokens_mask=True)["assistant_masks"]
    rest = zip(row["input_ids"], row["labels"], marks, strict=True)
    differing = [(token, mark) for token, label, mark in rest if mark != (label != -100)]
    print("DIFF", repr(tokenizer.decode([t for t, m in differing if m]).strip()), repr(tokenizer.decode([t for t, m in differing if not m])))


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_chat_gets_apply_chat_templates_ids_and_the_assistants_words_as_targets(tokenizer, name):
    source = TEMPLATES[name]
    forms = {key: accepted_form(tokenizer, source, record) for key, record in CHATS.items()}
    accepted = [key for key, form in forms.items() if form]
    assert "one turn" in accepted
    done = ours(tokenizer, source, [CHATS[key] for key in accepted])
    assert done.returncode == 0, done.stderr
    for key, line in zip(accepted, done.stdout.splitlines(), strict=True):
        row, wanted = json.loads(line), applied(tokenizer, source, forms[key], return_dict=False)
        assert tokenizer.decode(row["input_ids"]) == tokenizer.decode(wanted), key
        assert row["input_ids"] == wanted, key
        check_targets(tokenizer, source, forms[key], row)
    for key in forms.keys() - accepted:
        assert ours(tokenizer, source, [CHATS[key]]).returncode == 2, key
