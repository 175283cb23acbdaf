"""A chat template's Jinja gives Python's text, or is refused."""

import pytest

from support.templates import REFUSED, TEXTS, rendered


@pytest.mark.parametrize("source", TEXTS, ids=range(len(TEXTS)))
def test_jinja_has_pythons_values(work, source):
    assert rendered(work, source) == (0, TEXTS[source])


@pytest.mark.parametrize("source", REFUSED, ids=range(len(REFUSED)))
def test_jinja_that_would_give_other_text_is_refused_by_name(work, source):
    status, message = rendered(work, source)
    assert status == 2 and REFUSED[source] in message


def test_comparing_lists_of_any_depth_does_not_exhaust_the_stack(work):
    source = "{% set n = namespace() %}{% for i in range(10000) %}{% set n.a = [n.a] %}{% endfor %}{{ n.a == n.a }}"
    status, message = rendered(work, source)
    assert status == 2 and "nested too deeply" in message
