"""Templates against Jinja as transformers sets it up."""

import random
import re

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from support.templates import TEXTS, rendered

ATOMS = ["0", "1", "2", "-1", "true", "false", "none", "''", "'a'", "' a '", "'role'", "x", "[]", "[1]", "(1,)", "{}"]
ATOMS += ["[1, 'a']", "{'a': 1}", "range(2)", "messages[:1]", "messages[0]", "n", "loop"]
ATOMS += ["0.5", "1e22", "'B,a b'", "'é<ß\\n'", "['b', 'A', 'a']", "[2, 1, 2]", "{'b': [1.0], 'A': none}", "messages"]
SIGNS = ["==", "!=", "<", ">=", "in", "not in", "+", "-", "*", "%", "~", "and", "or", "/", "//", "**"]
TESTS = ["defined", "none", "boolean", "number", "string", "mapping", "iterable", "sequence", "true", "not false"]
TESTS += ["integer", "float", "callable", "odd", "sameas none", "in [1, 'a']", "divisibleby 2", "lt(1)"]
FORMS = [f"@ {sign} @" for sign in SIGNS] + [f"(@ is {test})" for test in TESTS]
FORMS += [f"(@) | {name}" for name in ("first", "last", "length", "list", "string", "trim", "join", "join(@)")]
FORMS += ["(@) | default(@)", "(@) | default(@, @)", "(@) | default(@, boolean=@)", "(@) | trim(@)", "(not @)"]
FORMS += ["(@) | selectattr('role', 'eq', @)", "(@) | rejectattr('a', 'eq', @)", "(@ if @ else @)", "(@ if @)"]
FORMS += ["(@)[@]", "(@)[@:@]", "(@)[::-1]", "(@).a", "(@).index", "(@).get(@)", "(@).get(@, @)", "(@).strip(@)"]
FORMS += ["(@).startswith(@)", "[@]", "(@, @)", "{'a': @ }", "range(@)", "namespace(a=@)", "(-(@))", "@ < @ <= @"]
FILTERS = """upper lower capitalize title safe e int float abs reverse sort unique min max sum items dictsort tojson
indent select reject('none') select('eq',@) map('upper') map(attribute=@) map(attribute='a',default=@) selectattr(@)
int(@) sort(@) sort(attribute=@) dictsort(@) dictsort(by='value') unique(@) replace(@,@) replace('a','',@)
indent(@,@,@) tojson(@,@) tojson(sort_keys=true) join(@,@)"""
METHODS = """split() split(@) split(@,@) rsplit(@,@) rsplit(none,1) splitlines() partition(@) rpartition(@) find(@)
rfind(@) count(@) replace(@,@) removeprefix(@) removesuffix(@) endswith(@) lstrip(@) rstrip() title() join(@)
format(@) keys() values() items() items real"""
FORMS += [f"(@) | {name}" for name in FILTERS.split()] + [f"(@).{name}" for name in METHODS.split()]
FORMS += ["(@)[@:@:@]", "(@)['keys']", "{@: @ }", "dict(@, a=@)", "range(@, @, @)", "'{}{{'.format(@)"]
TEXT_ATOMS = [
    "''",
    "'a'",
    "' a '",
    "'B,a b'",
    "'a\\r\\nb\\n\\n c'",
    "'é<ß Σ'",
    "','",
    "' 12 '",
    "'1e3'",
    "1",
    "-1",
    "none",
]
# @ is an expression, and $ is more statements.
STATEMENTS = [
    "{{ @ }}",
    "{{ a }}{{ b }}",
    "{% set a = @ %}",
    "{% set b = @ %}",
    "{% set n.a = @ %}",
    "{% set a, b = @, @ %}",
]
STATEMENTS += [
    "{{ f(@) }}",
    "{{ f(b=@) | length }}",
    "{% if @ %}{% break %}{% endif %}",
    "{% if @ %}{% continue %}{% endif %}",
]
BLOCKS = [
    "{% if @ %}${% elif @ %}${% else %}${% endif %}",
    "{% for a in [@, @] %}${% endfor %}",
    "{% set b %}${% endset %}",
]
BLOCKS += ["{% for b in [0, 1, 2] if @ %}${% else %}${% endfor %}", "{% macro f(a=@, b=a) %}${% endmacro %}"]
BLOCKS += [
    "{% with a = @, b = a %}${% endwith %}",
    "{% filter upper %}${% endfilter %}",
    "{% generation %}${% endgeneration %}",
]
SPACES = ["", " ", "\n", "\n ", " \n\t", "\r\n", "\r", "\f", "a", "\n\n"]


def theirs(source):
    return render_jinja_template([[{"role": "user", "content": "q"}]], chat_template=source + "<s>")[0][0][:-3]


def expression(draw, depth, atoms=ATOMS):
    if not depth:
        return draw.choice(atoms)
    first, *rest = draw.choice(FORMS).split("@")
    return first + "".join(expression(draw, draw.randrange(depth), atoms) + part for part in rest)


def computing(draw):
    shown = draw.choice(["{{ @ }}", "{{ 1 if (@) else 0 }}", "{% for j in (@) %}{{ [j] }}{% endfor %}"])
    body = shown.replace("@", expression(draw, draw.randint(1, 3), draw.choice([ATOMS, ATOMS, TEXT_ATOMS])))
    return "{% set n = namespace(a=1) %}{% for i in [1] %}" + body + "{% endfor %}"


def statements(draw, depth):
    def fill(hole):
        return (
            statements(draw, depth - 1) if hole[0] == "$" else draw.choice(["a", "b", "n.a", "0", "1", "'s'", "a ~ b"])
        )

    chosen = [draw.choice(BLOCKS if depth and draw.random() < 0.4 else STATEMENTS) for _ in range(draw.randint(1, 3))]
    return re.sub("[@$]", fill, "".join(chosen))


def scoping(draw):
    start = "{% set n = namespace(a=1) %}{% macro f(a, b=2) %}({{ a }}{{ b }}){% endmacro %}"
    return start + "{% for i in [1, 2] %}" + statements(draw, 3) + "{% endfor %}{{ a }}{{ b }}{{ n.a }}"


def spacing(draw):
    tags = ["{%^ if true $%}", "{{^ 1 }}", "{#^ c $#}", "{{ 2 -}}", "{%^ endif $%}"]
    marked = [tag.replace("^", draw.choice(["", "-", "+"])).replace("$", draw.choice(["", "-", "+"])) for tag in tags]
    return "".join(draw.choice(SPACES) + draw.choice(SPACES) + tag for tag in [*marked, ""])


@pytest.mark.parametrize("source", TEXTS, ids=range(len(TEXTS)))
def test_the_texts_that_were_worked_out_on_paper_are_jinjas(source):
    assert theirs(source) == TEXTS[source]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(
    ("make", "count", "fewest"), [(computing, 1500, 400), (scoping, 300, 150), (spacing, 200, 200)]
)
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
