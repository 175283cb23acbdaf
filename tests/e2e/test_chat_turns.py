"""What a chat's template is given, and which of its tokens become targets."""

import json

import pytest

from support.templates import BYTES
from support.tenter import host
from support.text import ADDED, CHATML, INST, chat, tokenizer_folder

SHORT = {"<|im_start|>": "(", "<|im_end|>": ")"}
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>"
TWO = chat("q", "x", "r", "y")


def loop(body, after=PROMPT):
    return "{% for m in messages %}" + body + "{% endfor %}" + after


def folder_with(work, template, tokenizer=BYTES):
    return tokenizer_folder(work, tokenizer, chat_template=template, bos_token="<s>", eos_token="</s>")


def run(folder, *records):
    (folder / "chats").write_text("".join(json.dumps(record) + "\n" for record in records))
    return host("tokenize", folder, folder / "chats", "--messages")


def shown(folder, record):
    """The chat's text, with «» around the targets, and ChatML's markers as parentheses."""
    done = run(folder, record)
    assert done.returncode == 0, done.stderr
    row, text = json.loads(done.stdout), b""
    for token, label in zip(row["input_ids"], row["labels"], strict=True):
        assert label in (token, -100)
        piece = bytes([token]) if token < 256 else SHORT.get(ADDED[token - 256], ADDED[token - 256]).encode()
        text += piece if label == -100 else "«".encode() + piece + "»".encode()
    return text.replace("»«".encode(), b"").decode()


PLAIN = "(user\nq)(assistant\n«x)»(user\nr)(assistant\n«y)»"
LAYOUTS = {
    "a loop over indices": (
        "{% for i in range(messages | length) %}{% set m = messages[i] %}" + TURN + "{% endfor %}",
        PLAIN,
    ),
    "a macro with the loop": ("{% macro all() %}" + loop(TURN) + "{% endmacro %}{{ all() }}", PLAIN),
    "a text built in a variable": ("{% set all %}" + loop(TURN) + "{% endset %}{{ all | trim }}", PLAIN),
    "an end written with the next message": (
        loop("{{ '<|im_end|>' if not loop.first }}<|im_start|>{{ m.role }}\n{{ m.content }}", "<|im_end|>" + PROMPT),
        PLAIN,
    ),
    "an end of text after the chat": (
        loop(TURN, "{{ '(' if add_generation_prompt else eos_token }}").replace("'('", "'<|im_start|>assistant\n'"),
        PLAIN + "</s>",
    ),
    "an end of text after the last turn": (loop(TURN + "{{ eos_token if loop.last }}"), PLAIN + "</s>"),
    "an answer of the template's own": ("<|im_start|>assistant\n1<|im_end|>" + loop(TURN), "(assistant\n1)" + PLAIN),
    "thoughts only in the last turn": (
        loop(TURN.replace("{{ m.content", "{{ '<t></t>' if loop.last and m.role == 'assistant' }}{{ m.content")),
        PLAIN.replace("«y", "«<t></t>y"),
    ),
    "a note that moves to the last question": (
        loop(TURN.replace("{{ m.content", "{{ '!' if m.role == 'user' and loop.revindex < 3 }}{{ m.content")),
        PLAIN.replace("\nr)", "\n!r)"),
    ),
    "no end but the next header": (
        loop("{{ '<s>' if m.role == 'user' else '</s>' }}{{ m.content }}", "{{ '</s>' if add_generation_prompt }}"),
        "<s>q</s>«x<s>»r</s>«y»",
    ),
    "a space that the question brings": (
        loop("{{ '[INST]' + m.content + '[/INST] ' if m.role == 'user' else m.content + eos_token }}", ""),
        "[INST]q[/INST]« x</s>»[INST]r[/INST]« y</s>»",
    ),
    "marks around the whole turn": (
        loop(
            "{% if m.role == 'user' %}" + TURN + "{% else %}{% generation %}" + TURN + " {% endgeneration %}{% endif %}"
        ),
        PLAIN.replace("»", "» "),
    ),
    "marks around a part of it": (
        loop(
            TURN.replace(
                "{{ m.content }}",
                "{% if m.role == 'user' %}{{ m.content }}{% else %}="
                "{% generation %}{{ m.content }}{% endgeneration %}{% endif %}",
            )
        ),
        PLAIN.replace("«", "=«"),
    ),
    "contents only as parts": (loop(TURN.replace("m.content", "m.content[0].text")), PLAIN),
}


@pytest.mark.parametrize(("template", "wanted"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_assistants_turns_are_found_and_one_of_weight_0_is_no_target(work, template, wanted):
    folder = folder_with(work, template)
    assert shown(folder, TWO) == wanted
    weighted = {"messages": [m | {"weight": 0} if m["content"] == "x" else m for m in TWO["messages"]]}
    assert shown(folder, weighted) == wanted.replace("«", "", 1).replace("»", "", 1)


def test_a_tools_result_within_the_assistants_turn_is_no_target(work):
    results = "{% for r in messages[loop.index:loop.index + 1] if r.role == 'tool' %}[{{ r.content }}]{% endfor %}"
    template = loop("{% if m.role != 'tool' %}" + TURN.replace("<|im_end|>", results + "<|im_end|>") + "{% endif %}")
    record = {"messages": [*chat("q", "x")["messages"], {"role": "tool", "content": "1"}]}
    assert shown(folder_with(work, template), record) == "(user\nq)(assistant\n«x»[1]«)»"


def test_targets_stay_in_place_when_the_tokenizer_changes_the_text(work):
    normalizing = folder_with(work, loop(TURN), BYTES | {"normalizer": {"type": "NFKC"}})
    assert (
        shown(normalizing, chat("e\u0301ﬁ", "½", "\uff1e", "y"))
        == "(user\néfi)(assistant\n«1\u20442)»(user\n>)(assistant\n«y)»"
    )
    added = [token | {"lstrip": True, "rstrip": True} for token in BYTES["added_tokens"]]
    stripping = folder_with(work, loop(TURN + " \n"), BYTES | {"added_tokens": added})
    assert shown(stripping, chat("q  ", "x \n", "r", "y")) == PLAIN


def test_a_template_gets_tools_variables_joined_parts_and_parsed_arguments(work):
    template = "{{ tools | tojson }}{{ documents }}{{ mood }}" + loop(
        TURN.replace("}}<", "}}{{ m.name }}{{ m.tool_calls[0].function.arguments.a + 1 if m.tool_calls }}<")
    )
    asked = {"role": "user", "name": "N", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}
    answer = {"role": "assistant", "content": "", "tool_calls": [{"function": {"arguments": '{"a": 1.5}'}}]}
    record = {
        "messages": [asked, answer],
        "tools": '[{"b": 1}]',
        "documents": ["d"],
        "chat_template_kwargs": {"mood": 7},
    }
    assert shown(folder_with(work, template), record) == """[{"b": 1}]['d']7(user\nabN)(assistant\n«2.5)»"""
    as_text = loop(TURN.replace("}}<", "}}{{ '=' + m.tool_calls[0].function.arguments if m.tool_calls }}<"))
    assert shown(folder_with(work, as_text), {"messages": [asked, answer]}).endswith('«={"a": 1.5})»')


def test_a_chat_with_tools_gets_the_template_for_those(work):
    with_tools, wanted = TWO | {"tools": [{}]}, "{{ tools | length }}" + loop(TURN)
    listed = folder_with(work, [{"name": "default", "template": loop(TURN)}, {"name": "tool_use", "template": wanted}])
    in_files = folder_with(work, None)
    (in_files / "chat_template.jinja").write_text(loop(TURN))
    (in_files / "additional_chat_templates").mkdir()
    (in_files / "additional_chat_templates/tool_use.jinja").write_text(wanted)
    for folder in (listed, in_files):
        assert (shown(folder, TWO), shown(folder, with_tools)) == (PLAIN, "1" + PLAIN)


def test_the_date_is_the_templates_own_or_a_fixed_one_or_the_chats(work):
    dates = "{{ strftime_now('%Y') if strftime_now is defined else 'own' }} {{ strftime_now('%a %-d %B %y') }}"
    folder = folder_with(work, dates + loop(TURN))
    assert shown(folder, TWO) == "own Fri 26 July 24" + PLAIN
    assert (
        shown(folder, TWO | {"chat_template_kwargs": {"strftime_now": "2031-02-03"}})
        == "2031 Mon 3 February 31" + PLAIN
    )


def with_message(**members):
    return {"messages": [TWO["messages"][0], TWO["messages"][1] | members]}


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"messages": []}, '"messages" must be a list of one or more'),
        (with_message(role=None), 'message 2: it must be an object with a "role"'),
        (with_message(weight=0.5), "message 2: its weight must be 0 or 1"),
        (with_message(content=1), "message 2: its content must be a string or a list of parts"),
        (with_message(content=[{"type": "image"}]), 'message 2: it has a part of the type "image"'),
        (with_message(tool_calls=[{"function": {"arguments": "{"}}]), "message 2: a tool call's arguments cannot be"),
        (TWO | {"tools": {}}, '"tools" must be a list'),
        (TWO | {"chat_template_kwargs": {"messages": []}}, 'may not set "messages"'),
    ],
    ids=range(8),
)
def test_a_bad_chat_is_refused_with_its_line(work, record, words):
    done = run(folder_with(work, CHATML), TWO, record)
    assert done.returncode == 2 and "chats:2: " in done.stderr and words in done.stderr


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{% set all %}" + loop(TURN) + "{% endset %}{{ all }}.", "the assistant's turns cannot be found"),
        (loop("{% if m.content != 'x' %}" + TURN + "{% endif %}"), "does not give message 2 a turn of its own"),
        (loop("{{ m.role }}"), "does not write the messages' contents"),
    ],
    ids=range(3),
)
def test_a_template_whose_turns_cannot_be_told_is_refused(work, template, words):
    done = run(folder_with(work, template), TWO)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    ("template", "record", "words"),
    [
        (INST, TWO | {"tools": [{}]}, 'leaves out a chat\'s "tools"'),
        (
            loop("{% if m.role != 'gpt' %}" + TURN + "{% endif %}"),
            with_message(role="gpt", content="z"),
            'the role "gpt"',
        ),
        (LAYOUTS["no end but the next header"][0], TWO, "does not end a chat's last turn"),
    ],
    ids=range(3),
)
def test_what_a_template_leaves_out_gets_one_warning(work, template, record, words):
    done = run(folder_with(work, template), record, record)
    assert done.returncode == 0 and done.stderr.count(words) == 1
