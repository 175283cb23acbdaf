"""Templates against Jinja as transformers sets it up."""

import random

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from support.templates import TEXTS, rendered

ATOMS = ["0", "1", "2", "-1", "true", "false", "none", "''", "'a'", "' a '", "'role'", "x", "[]", "[1]", "(1,)", "{}"]
ATOMS += ["[1, 'a']", "{'a': 1}", "range(2)", "messages[:1]", "messages[0]", "n", "loop"]
SIGNS = ["==", "!=", "<", ">=", "in", "not in", "+", "-", "*", "%", "~", "and", "or"]
TESTS = ["defined", "none", "boolean", "number", "string", "mapping", "iterable", "sequence", "true", "not false"]
FORMS = [f"@ {sign} @" for sign in SIGNS] + [f"(@ is {test})" for test in TESTS]
FORMS += [f"(@) | {name}" for name in ("first", "last", "length", "list", "string", "trim", "join", "join(@)")]
FORMS += ["(@) | default(@)", "(@) | default(@, @)", "(@) | default(@, boolean=@)", "(@) | trim(@)", "(not @)"]
FORMS += ["(@) | selectattr('role', 'eq', @)", "(@) | rejectattr('a', 'eq', @)", "(@ if @ else @)", "(@ if @)"]
FORMS += ["(@)[@]", "(@)[@:@]", "(@)[::-1]", "(@).a", "(@).index", "(@).get(@)", "(@).get(@, @)", "(@).strip(@)"]
FORMS += ["(@).startswith(@)", "[@]", "(@, @)", "{'a': @ }", "range(@)", "namespace(a=@)", "(-(@))", "@ < @ <= @"]
SPACES = ["", " ", "\n", "\n ", " \n\t", "\r\n", "\r", "\f", "a", "\n\n"]


def theirs(source):
    return render_jinja_template([[{"role": "user", "content": "q"}]], chat_template=source + "<s>")[0][0][:-3]


def expression(draw, depth):
    if not depth:
        return draw.choice(ATOMS)
    first, *rest = draw.choice(FORMS).split("@")
    return first + "".join(expression(draw, draw.randrange(depth)) + part for part in rest)


def computing(draw):
    shown = draw.choice(["{{ @ }}", "{{ 1 if (@) else 0 }}", "{% for j in (@) %}{{ j is string }}{% endfor %}"])
    body = shown.replace("@", expression(draw, draw.randint(1, 3)))
    return "{% set n = namespace(a=1) %}{% for i in [1] %}" + body + "{% endfor %}"


def spacing(draw):
    tags = ["{%^ if true $%}", "{{^ 1 }}", "{#^ c $#}", "{{ 2 -}}", "{%^ endif $%}"]
    marked = [tag.replace("^", draw.choice(["", "-", "+"])).replace("$", draw.choice(["", "-", "+"])) for tag in tags]
    return "".join(draw.choice(SPACES) + draw.choice(SPACES) + tag for tag in [*marked, ""])


@pytest.mark.parametrize("source", TEXTS, ids=range(len(TEXTS)))
def test_the_texts_that_were_worked_out_on_paper_are_jinjas(source):
    assert theirs(source) == TEXTS[source]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(("make", "count", "fewest"), [(computing, 1500, 400), (spacing, 200, 200)])
def test_random_templates_give_jinjas_text_or_are_refused(work, make, count, fewest):
    draw, compared, wrong = random.Random(0), 0, []
    for source in (make(draw) for _ in range(count)):
        status, ours = rendered(work, source)
        assert status in (0, 2), (source, ours)
        if status:
            continue
        compared += 1
        try:
            right = theirs(source)
        except Exception as error:  # any of Python's, from a template's own operations
            right = error
        wrong += [(source, ours, right)] * (ours != right)
    assert not wrong
    assert compared >= fewest
