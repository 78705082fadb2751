"""Tables as people save them: every row is read as it was typed, or is listed."""

import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contraray.errors import InputError
from contraray.reading import text_tables
from reading import as_csv, records_in, saved

pytestmark = pytest.mark.integration

GOOD = [
    ("the first one", "a"),
    ("a second one", "b"),
    ("and the third", "a"),
    ("the very last", "b"),
]
TEXTS, LABELS = map(list, zip(*GOOD, strict=True))
HEADER = ("text", "label")


def with_line(line, separator=",", header=(HEADER,)):
    lines = [separator.join(row) for row in (*header, *GOOD)]
    return "\n".join([*lines[:-2], line, *lines[-2:]])


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.csv", with_line("one, two,a"), 4),
        ("a.csv", "My export\n\n" + with_line("one; two;a", ";"), 6),
        ("a.tsv", with_line("one\ttwo\ta", "\t"), 4),
        ("a.txt", with_line("one\ttwo\ta", "\t", ()), 3),
    ],
)
def test_a_row_with_too_many_cells_is_listed_and_spoils_no_other(name, text, line, tmp_path):
    found = records_in(saved(tmp_path, name, text))
    assert (found["text"], found["label"]) == (TEXTS, LABELS)
    assert found["skipped"] == {f"line {line}": "it has more cells than the table's 2"}


@pytest.mark.parametrize(
    ("line", "separator", "text", "label"),
    [
        ("with no label", ",", "with no label", None),
        ('a 5" nail,a', ",", 'a 5" nail', "a"),
        ('"never closed,a', ",", '"never closed', "a"),
        ('"Go" she said,a', ",", '"Go" she said', "a"),
        (r'"he said \"no\", twice",a', ",", 'he said "no", twice', "a"),
        ('"never closed\ta', "\t", '"never closed', "a"),
        ('"two\nlines"\ta', "\t", "two\nlines", "a"),
        ('"a\ttab"\ta', "\t", "a\ttab", "a"),
    ],
)
def test_short_rows_and_odd_quotes_are_read_as_meant(line, separator, text, label, tmp_path):
    found = records_in(saved(tmp_path, "a.csv", with_line(line, separator)))
    assert found["text"] == [*TEXTS[:2], text, *TEXTS[2:]] and not found["skipped"]
    assert found["label"] == [*LABELS[:2], label, *LABELS[2:]]


@pytest.mark.parametrize("end", ["", '"closed, at last",b\n'])
def test_an_open_quote_among_quoted_cells_is_refused_and_takes_no_rows_with_it(end, tmp_path):
    text = "text,label\n" + '"one, two",a\n' * 9 + '"never closed,a\nswallowed,b\n' + end
    with pytest.raises(InputError, match=r"a.csv .* a quote on line 11 is not closed"):
        records_in(saved(tmp_path, "a.csv", text))


def test_what_comes_after_the_sample_is_read_too(tmp_path, monkeypatch):
    monkeypatch.setattr(text_tables, "_SAMPLE_LINES", 3)
    text = as_csv([HEADER, *GOOD, ("two\nlines", "a"), ("one", "too", "many")], delimiter="\t")
    found = records_in(saved(tmp_path, "a.tsv", text))
    assert found["text"] == [*TEXTS, "two\nlines"] and list(found["skipped"]) == ["line 7"]


def test_one_column_of_sentences_is_not_cut_at_their_commas(tmp_path):
    texts = ["Well, here it is", "no comma at all", "one, two, and three"]
    assert records_in(saved(tmp_path, "a.csv", "\n".join(["Text", *texts])))["text"] == texts


def test_a_stray_tab_in_the_first_line_does_not_turn_labels_into_text(tmp_path):
    text = "".join(f"{text}\t{label}\n" for text, label in [("a stray\ttab", "a"), *GOOD])
    found = records_in(saved(tmp_path, "a.txt", text))
    assert (found["text"], found["label"], list(found["skipped"])) == (TEXTS, LABELS, ["line 1"])


@pytest.mark.parametrize(
    "text", ["mass\n1,5\n2,5\n3,25\n4,5\n", "text,label\n" + "1,hello,a\n" * 4]
)
def test_a_first_line_with_too_few_cells_is_refused(text, tmp_path):
    with pytest.raises(InputError, match=r"a.csv .* its first line has fewer cells than the"):
        records_in(saved(tmp_path, "a.csv", text))


def test_a_chosen_separator_is_the_only_one_and_may_be_long(tmp_path):
    file = saved(tmp_path, "a.csv", "mass\n1,5\n2,25\n")
    assert records_in(file, data__separator="|")["values"] == [[1.5], [2.25]]
    file = saved(tmp_path, "b.txt", "text<SEP>label\none,\ttwo<SEP>a\n")
    assert records_in(file, data__separator="<SEP>")["text"] == ["one,\ttwo"]


@pytest.mark.parametrize("index", [False, True])
def test_the_numbers_that_pandas_heads_an_array_with_are_no_record(index, tmp_path):
    rows = [[0.5, 1, 2], [3, 4, 5]]
    file = saved(tmp_path, "a.csv", pd.DataFrame(rows).to_csv(index=index))
    assert records_in(file)["values"] == rows
    assert len(records_in(saved(tmp_path, "b.csv", "0,1,2\n3,4,5\n"))["id"]) == 2


def test_a_row_with_other_cells_and_no_text_is_listed(tmp_path):
    frame = pd.DataFrame({"stars": [1, 2, None], "text": ["fine", " ", None]})
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (tmp_path / "a.parquet", saved(tmp_path, "a.csv", frame.to_csv(index=False))):
        found = records_in(data)
        assert (found["text"], found["skipped"]) == (["fine"], {"1": "it is empty"})


def test_strings_in_json_keep_their_spelling(tmp_path):
    uuid = "550E8400-E29B-41D4-A716-446655440000"
    rows = [{"id": name, "text": "01-02-2020", "label": uuid} for name in (7, "007", "a")]
    found = records_in(saved(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows))))
    assert found["id"] == ["7", "007", "a"]
    assert (found["text"], found["label"]) == (["01-02-2020"] * 3, [uuid] * 3)


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_one_very_long_line_is_one_whole_text(name, tmp_path):
    long = ("x" * 999 + " ") * 3000  # Past the 2 MB that DuckDB allows by itself.
    lines = ["text,label", f"{long},a", "short,b"] if name == "a.csv" else [long, "short"]
    found = records_in(saved(tmp_path, name, "\n".join(lines)))
    assert list(map(len, found["sizes"])) == [3000, 1]


def test_a_bad_row_among_edges_is_refused_with_its_line(tmp_path):
    with pytest.raises(InputError, match=r"a.edges, line 4: it has more cells"):
        records_in(saved(tmp_path, "a.edges", "# ids\n1 2\n2 3\n3 4 5\n4 5\n"))


NUMBERS = [[1200.5, 1.5], [3, -0.25], [1250000, 2.125]]


@pytest.mark.parametrize(
    "text",
    [
        "mass;length\n1200,5;1,5\n3;-0,25\n1250000;2,125\n",
        "1200,5;1,5\n3,0;-0,25\n1250000,0;2,125\n",
        "mass;length\n1.200,5;1,5\n3;-0,25\n1.250.000;2,125\n",
        'mass,length\n"1,200.5",1.5\n+3,-.25\n"1,250,000",2.125\n',
        "mass\tlength\n1 200,5\t1,5\n３\t−0,25\n1\xa0250\xa0000\t2,125\n",
        'mass,length\n"$1,200.50",150%\n$3,(25%)\n"$1,250,000",212.5%\n',
        "mass;length\n1.200,5 €;150 %\n3 €;-€0,25\n1 250 000 €;212,5 %\n",
        "mass,length\n1200.5,1.5\n3,0.25-\n1250000,2.125\n",
        "Measured in May,\n,\nmass,length\n1200.5,1.5\n,\n3,-0.25\n1.25e6,2.125",
    ],
)
def test_numbers_are_read_in_any_usual_notation(text, tmp_path):
    found = records_in(saved(tmp_path, "a.csv", text))
    assert (found["values"], found["skipped"]) == (NUMBERS, {})


def test_a_comma_that_could_mean_two_things_is_refused(tmp_path):
    with pytest.raises(InputError, match=r'a.csv has "1,200" in "mass", where the comma may'):
        records_in(saved(tmp_path, "a.csv", 'mass,age\n"1,200",3\n900,4\n'))


def test_an_empty_row_moves_no_other_rows_number_and_an_index_is_no_feature():
    frame = pd.DataFrame({"a": [1, None, 3, 4], "b": [5, None, None, 8]})
    found = records_in(frame)
    assert (found["id"], list(found["skipped"])) == (["0", "3"], ["2"])
    assert records_in(frame.iloc[[3, 0, 2]])["values"] == [[4, 8], [1, 5]]


def test_tables_with_their_columns_in_other_orders_are_matched_by_name(tmp_path):
    files = [saved(tmp_path, "a.csv", "a,b\n1,2\n"), saved(tmp_path, "b.csv", "B,A\n4,3\n")]
    assert records_in(files)["values"] == [[1, 2], [3, 4]]
    with pytest.raises(InputError, match=r'c.csv has no column "b"'):
        records_in([*files, saved(tmp_path, "c.csv", "a,c\n1,2\n")])


@st.composite
def exports(draw, header, rows):
    """A table in some form that a spreadsheet or a script would give it."""
    header = [draw(st.sampled_from([str.upper, str.title, str]))(name) for name in header]
    titles = draw(st.sampled_from([[], [["An export"], []], [["An export", "", ""]]]))
    gap = draw(st.sampled_from([[], [[]], [["", "", ""]]]))
    return draw(st.sampled_from(["", "\ufeff"])) + as_csv(
        [*titles, header, rows[0], *gap, *rows[1:], *gap],
        delimiter=draw(st.sampled_from(",;\t")),
        lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )


cells = st.text("a文😀 ,;\t\"\n'|#", min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(max_examples=25)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.data())
def test_any_pairs_survive_any_export(tmp_path_factory, pairs, data):
    rows = [(f"00{n}", *pair) for n, pair in enumerate(pairs)]
    text = data.draw(exports(["id", "question", "answer"], rows))
    found = records_in(saved(tmp_path_factory.mktemp("pairs"), "a.csv", text))
    assert list(zip(found["id"], found["left.text"], found["right.text"], strict=True)) == rows


numbers = st.floats(-(2.0**40), 2.0**40, width=32) | st.just(np.nan)


@settings(max_examples=25)
@given(st.lists(st.tuples(numbers, numbers), max_size=4), st.sampled_from(".,"), st.data())
def test_any_numbers_survive_any_export_or_are_listed(tmp_path_factory, values, mark, data):
    values = {f"r{n}": list(row) for n, row in enumerate([(0.5, 2.0), *values])}
    rows = [(name, *(str(x).replace(".", mark) for x in row)) for name, row in values.items()]
    text = data.draw(exports(["id", "mass", "length"], rows))
    found = records_in(saved(tmp_path_factory.mktemp("rows"), "a.csv", text), modality="vector")
    good = {name: row for name, row in values.items() if not np.isnan(row).any()}
    assert dict(zip(found["id"], found["values"], strict=True)) == good
    assert found["skipped"].keys() == values.keys() - good.keys()


PROGRESS_BAR_SCRIPT = """
from contraray.reading.database import connect_duckdb

database = connect_duckdb()
for connection in (database, database.cursor()):
    print(connection.sql("SELECT current_setting('enable_progress_bar')").fetchall()[0][0])
"""


def test_duckdb_progress_bar_is_disabled_in_interactive_python():
    assert subprocess.check_output([sys.executable, "-c", PROGRESS_BAR_SCRIPT]) == b"False\nFalse\n"
