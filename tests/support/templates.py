"""Pieces of Jinja and the text that each gives, with `messages` as one user's "q"."""

import json
import subprocess

from support.tenter import HOST
from support.text import ADDED, CHATML, bpe, tokenizer_folder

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
    "{{ 1.5 }} {{ 1e16 }} {{ 1e-5 }} {{ 100.0 }} {{ 1 / 3 }} {{ -7 // 2 }} {{ -7 % 3 }}": (
        "1.5 1e+16 1e-05 100.0 0.3333333333333333 -4 2"
    ),
    "{{ messages.0.role }} {{ {1: 'a'}[1] }} {{ {'a': 1} | first }} {{ messages[0]['items'] is defined }}": (
        "user a a True"
    ),
    "{{ [none, true, 'it\\'s', '\\n\\xa0é', (1,), {'a': []}] }}": (
        "[None, True, \"it's\", '\\n\\xa0é', (1,), {'a': []}]"
    ),
    "{{ {'b': ['é<\\x01', none], 'a': {} } | tojson }}": '{"b": ["é<\\u0001", null], "a": {}}',
    "{{ {'b': ['👍'], 'a': 1} | tojson(true, 1, sort_keys=true) }}": '{\n "a": 1,\n "b": [\n  "\\ud83d\\udc4d"\n ]\n}',
    "{{ '<' + '<' | safe }} {{ '<' ~ '<' | safe }}": "&lt;< <<",
    "{% macro f(n, s='-') %}{{ s ~ y ~ f(n - 1) if n }}{% endmacro %}{% set y = 0 %}{{ f(2, s='+') }}": "+0-0",
    "{% for a, b in {'x': 1, 2: 3}.items() %}{{ a }}{% break %}{% endfor %}{% for a in [] %}{% else %}!{% endfor %}": (
        "x!"
    ),
    "{% set a | upper %}straße{% endset %}{{ a }} {{ 'ΟΔΟΣ' | lower }} {{ 'a猫b'[1:][::-1] }}": "STRASSE οδος b猫",
    "{{ 'a  b c'.split(none, 1) }} {{ 'a,b,c'.rsplit(',', 1) }} {{ 'ab'.replace('', '-') }}": (
        "['a', 'b c'] ['a,b', 'c'] -a-b-"
    ),
    "{{ [{'a': {'b': 2} }, {'a': {'b': 1} }] | sort(attribute='a.b') | map(attribute='a.b') | join }}": "12",
    "{{ dict({'a': 1}, **{'b': 2}) }} {{ '{} {x}'.format(1, x=2) }} {{ false is sameas false }}": (
        "{'a': 1, 'b': 2} 1 2 True"
    ),
}
# With what the refusal names.
REFUSED = {
    "{% call f() %}{% endcall %}": 'line 1: its Jinja is wrong or not implemented at "call f()',
    "\n{{ 'a' | wordwrap }}": 'line 2: "wordwrap" is not implemented',
    "{{ '%s' % 'a' }}": '"%", on a string and a string',
    "{{ [].append(1) }}": '"append"',
    "{{ {}.keys() }}": "printing a mapping's view",
    "{{ 9223372036854775807 + 1 }}": '"+"',
    "{{ x.y }}": '"y" of an undefined value',
    f"{{% set a = {NONE} %}}{{{{ a | join }}}}{{{{ a | join }}}}": "selectattr twice",
    "{% set n = namespace() %}{% for a in [1, 2] if not n.x %}{% set n.x = 1 %}{{ a }}{% endfor %}": "own condition",
    "{{ 'a' in none }}": '"in"',
    "{{ messages['a':] | length }}": '"[:]"',
    "{{ strftime_now('%c') }}": 'the date format "%c"',
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "nested too deeply",
    "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}": "too many steps or too much memory",
    "{{ 'ab' * 9999999999999 }}": "too many steps or too much memory",
    "{% set a = [1] %}" + "{% set a = [a, a] %}" * 60 + "{{ a | tojson }}": "too many steps or too much memory",
}
BYTES = bpe([f"<0x{byte:02X}>" for byte in range(256)], [], ADDED, {"byte_fallback": True})


def rendered(work, source):
    """The exit status, and what `source` gives or else the message."""
    folder = work.folder / "rendered"
    if not folder.exists():
        tokenizer_folder(work, BYTES).rename(folder)
        (folder / "prompt").write_text("q")
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": source + "<s>" + CHATML}))
    done = subprocess.run([HOST, "tokenize", folder, folder / "prompt", "--chat"], capture_output=True, timeout=900)
    if done.returncode:
        return done.returncode, done.stderr.decode()
    ids = json.loads(done.stdout)
    return 0, bytes(ids[: ids.index(256)]).decode()
