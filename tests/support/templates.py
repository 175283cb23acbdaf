"""Pieces of Jinja and the text that each gives, with `messages` as one user's "q"."""

import json
import subprocess

from support.tenter import HOST
from support.text import ADDED, CHATML, TOKENS, bpe, tokenizer_folder

NONE = "messages | selectattr('role', 'equalto', 'tool')"
TEXTS = {
    "{{ [messages[0].role] == ['user'] }} {{ [[1], 2] != [[1], 2] }} {{ [1] == [2] }}": "True False False",
    "{{ [1] in [[1]] }} {{ {'a': {'b': 1} } == {'a': {'b': 1} } }} {{ {'a': x} == {} }}": "True True False",
    "{{ (1, 2) == [1, 2] }} {{ range(1) == [0] }} {{ (1, 2)[1:] == (2,) }}": "False False True",
    "{{ 1 < 5 < 3 }} {{ 3 > 2 > 1 }} {{ 2 == 2 == 2 }}": "False True True",
    "{{ 1 < 2 in [2] }} {{ (1 < 5) < 3 }} {{ {'a': 1}.get(x, 2) }}": "True True 2",
    "{{ '' | default('a', boolean=false) }},{{ '' | default('b', boolean=true) }}": ",b",
    "{{ x | default(default_value='c') }} {{ [1, 2] | join(d='-') }} {{ 'aba' | trim(chars='a') }}": "c 1-2 b",
    "{{ ' a '.strip(none) }},{{ ' a '.lstrip(none) }},{{ ' a ' | trim(none) }},{{ ' a '.strip('') }}": "a,a ,a, a ",
    "{% for a in [1] %}{% for b in [2] %}{{ loop.depth }}{{ loop.depth0 }}{% endfor %}{% endfor %}": "10",
    "{% for a in [1] %}{{ loop is mapping }} {{ loop is iterable }}{% endfor %}": "False True",
    f"{{{{ 'true' if {NONE} }}}} {{{{ 'true' if {NONE} | list else 'false' }}}}": "true false",
    "{{ not namespace() }} {{ namespace() is mapping }} {{ namespace() == namespace() }}": "False False False",
    "{% set a = {'b': 1} %}{% set n = namespace(a) %}{% set n.b = 2 %}{{ a.b }}": "1",
    "{{ 'a' in {'a': x} }} {{ {'a': x}.get('a', 1) }}": "True ",
    "{% set a = 1 %}{% generation %}{% set a = 2 %}{% endgeneration %}{{ a }}": "1",
    "a\rb{# c +#}\nd{% if true +%}\ne{% endif %}": "a\nb\nd\ne",
    "a\u00a0{{- 1 -}}\x1cb\n\f{% if true %}c{% endif %}": "a1b\nc",
}
# With what the refusal names.
REFUSED = {
    "{{ 1.5 }}": "not implemented",
    "{{ messages.0.role }}": "not implemented",
    "{{ {1: 'a'}[1] }}": "a key that is not a string",
    "{{ {'a': 1} | first }}": "anything but a list",
    "{{ messages[0].items is defined }}": '"items"',
    "{{ raise_exception is defined }}": '"raise_exception"',
    "{{ [{'a': {'b': 1} }] | selectattr('a.b', 'eq', 1) | list | length }}": '"selectattr"',
    f"{{% set a = {NONE} %}}{{{{ a | join }}}}{{{{ a | join }}}}": "selectattr or rejectattr twice",
    "{% set n = namespace() %}{% for a in [1, 2] if not n.x %}{% set n.x = 1 %}{{ a }}{% endfor %}": "own condition",
    "{{ [1] | join(attribute='a') }}": '"join"',
    "{{ 'a' in none }}": '"in"',
    "{{ messages['a':] | length }}": '"[:]"',
}


def rendered(work, source):
    """The exit status, and what `source` gives or else the message."""
    folder = tokenizer_folder(work, bpe(TOKENS, [], ADDED), chat_template=source + "<s>" + CHATML)
    (folder / "prompt").write_text("q")
    done = subprocess.run([HOST, "tokenize", folder, folder / "prompt", "--chat"], capture_output=True, timeout=900)
    if done.returncode:
        return done.returncode, done.stderr.decode()
    ids = json.loads(done.stdout)
    return 0, "".join(TOKENS[i] for i in ids[: ids.index(len(TOKENS))])
