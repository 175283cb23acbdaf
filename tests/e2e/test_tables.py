"""The dataset csv, and a dataset's type from its extension."""

import csv
import gzip
import io
import json

import pytest

from support.text import chat, file_run, first_batch, jsonl_run, letters, rows_seen

ROWS = [["prompt", "completion"], ['say "a, b"; c', "x\ny"], ["é\\", " z\t"], ["", "w"]]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def test_tables_as_spreadsheets_save_them_give_the_rows_of_jsonl(work):
    saved = {
        ".csv": table(ROWS, lineterminator="\n").rstrip("\n"),
        "-excel.CSV": table(ROWS, lineterminator="\n", delimiter=";").replace("\n", "\r\n").encode("utf-8-sig"),
        "-unicode.tsv": table(ROWS, delimiter="\t").encode("utf-16"),
        "-hint.csv": "sep=|\n" + table(ROWS, delimiter="|"),
        "-mac.csv": table(ROWS, lineterminator="\r", quoting=csv.QUOTE_ALL),
        "-pandas.csv": table([[i or "", *row] for i, row in enumerate(ROWS)]),
        "-untidy.csv": ",,\n\n"
        + table([["Prompt ", "COMPLETION", ""], *ROWS[1:3], [], ["", "", ""], [*ROWS[3], "", ""]]),
        "-joined.csv": table(ROWS[:2]) + "\ufeff" + table([ROWS[0], *ROWS[2:]]),
        ".csv.gz": gzip.compress(table(ROWS).encode("utf-8-sig")),
    }
    paths = [file_run(work, "bytes", suffix, content)["train_dataset"]["path"] for suffix, content in saved.items()]
    wanted = rows_seen(work, jsonl_run(work, "bytes", [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]))
    assert rows_seen(work, file_run(work, "bytes", ".csv", "", path=paths)) == wanted * len(saved)


def test_a_cell_may_spell_a_list_and_an_empty_one_is_absent(work):
    folder, messages = letters(work), chat("q", "x")["messages"]
    records = [
        {"messages": messages},
        {"text": "[1]"},
        {"input_ids": [5, 6]},
        {"prompt": messages[:1], "completion": "x"},
    ]
    names = ["messages", "text", "input_ids", "prompt", "completion"]
    cells = [[record.get(name, "") for name in names] for record in records]
    content = table([names, *([json.dumps(c) if isinstance(c, list) else c for c in row] for row in cells)])
    assert rows_seen(work, file_run(work, folder, ".csv", content)) == rows_seen(work, jsonl_run(work, folder, records))


@pytest.mark.parametrize(
    ("labels", "wanted"), [(["10", "2"], "[10, 2]"), (["1", "0.5"], "[1.0, 0.5]"), ("ba", "[1, 0]")]
)
def test_a_label_is_the_number_that_it_spells_or_else_a_name(work, labels, wanted):
    content = table([["text", "label"], *(["x", label] for label in labels)])
    assert repr(first_batch(work, file_run(work, "bytes", ".csv", content))["labels"].tolist()) == wanted


def test_a_title_and_quotes_that_are_plain_text_need_their_options(work):
    content = 'My data\ntext\tid\n"a" b\t1\n'
    assert "skip_rows" in work.refusal(file_run(work, "bytes", ".tsv", content))
    assert "quoting: false" in work.refusal(file_run(work, "bytes", ".tsv", content, skip_rows=1))
    (row,) = rows_seen(work, file_run(work, "bytes", ".tsv", content, skip_rows=1, quoting=False))
    assert bytes(row["input_ids"]) == b'"a" b'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text\n"a\nb"\nc, d\n', ".csv:4: this row has 2 cells, and the header on line 1 names 1"),
        ("prompt,completion\na\n", ".csv:2: this row has 1 cells"),
        ('text\nab\n"cd\nef\n', ".csv:3: a cell starts with a quote and does not end with one"),
        ("text\ncafé\n".encode("cp1252"), ".csv:2: this is not UTF-8 text"),
        ("messages\n\"[{'role': 'user'}]\"\n", "write it with json.dumps"),
        ("question,answer\nq,x\n", "columns: {prompt: question, completion: answer}"),
        ("text,text\na,b\n", 'names "text" twice'),
    ],
    ids=range(7),
)
def test_a_bad_table_is_named(work, content, message):
    assert message in work.refusal(file_run(work, "bytes", ".csv", content))


def test_an_extension_that_says_nothing_needs_a_type(work):
    assert "needs a type" in work.refusal(file_run(work, "bytes", ".dat", "text\nab\n"))


def test_parquet_without_duckdb_says_how_to_get_it(work, tmp_path):
    missing = {"TENTER_DUCKDB": str(tmp_path / "libduckdb.so")}
    assert "micromamba create" in work.refusal(file_run(work, "bytes", ".parquet", b"PAR1...PAR1"), env=missing)
    assert "is not a Parquet file" in work.refusal(file_run(work, "bytes", ".parquet", "text\nab\n"))


def test_a_label_with_a_decimal_comma_is_refused(work):
    settings = file_run(work, "bytes", ".csv", "text;label\nab;0,5\n") | {"model": {"model_type": "printer"}}
    assert ".csv:2: the label is 0,5; a number takes a decimal point" in work.refusal(settings)
