"""The manual's table of models and tasks is true of the plugins that were built."""

import re

from support.samples import GPT2, text_run
from support.tenter import BUILD, ROOT, host


def documented():
    """The plugin and the tasks of each model type."""
    text = (ROOT / "docs/models.md").read_text().partition("## Which model has which task")[2].partition("\n## ")[0]
    header, _, *rows = (line.split("|")[1:-1] for line in text.splitlines() if line.startswith("|"))
    return {
        model_type: (
            plugin.strip(" `"),
            {h.strip(" `") for h, cell in zip(header[2:], cells, strict=True) if cell.strip()},
        )
        for types, plugin, *cells in rows
        for model_type in re.findall("`(.*?)`", types)
    }


def built():
    found = {}
    for source in (ROOT / "plugins").glob("*/*.c"):
        name = source.parent.name
        shown = host("plugin", "show", BUILD / f"plugins/{name}.so").stdout if source.stem == name else ""
        if "\n  model/1\n" not in shown:
            continue
        tasks = set(re.findall(r"^  (\S+): ", shown.partition("\ntasks")[2].partition("\n\n")[0], re.MULTILINE))
        others = re.search(r"also serves the model types (\S+)", shown)
        found |= dict.fromkeys([name, *(others[1].split("|") if others else [])], (name, tasks or {"causal-lm"}))
    return found


def test_the_table_has_each_model_type_with_its_tasks():
    assert documented() == built()


def test_an_unknown_family_is_refused_with_those_that_there_are(work):
    message = work.refusal(text_run(work, model=GPT2 | {"model_type": "deberta"}))
    assert set(documented()) <= set(message.partition("the model types are:")[2].split())
    assert "docs/models.md" in message
