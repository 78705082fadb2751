"""A table with names of its own, through every command that follows training."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import contraray
from contraray.cli.app import app
from contraray.environment import home
from contraray.workflows.search import search
from labelled import digit_rows
from reading import records_in
from runs import pretrain
from texts import titles

pytestmark = pytest.mark.integration

OVERLAP = "not those that pretraining kept apart"


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    rows = pd.DataFrame(titles(300)).rename(columns={"text": "Headline", "label": "Section"})
    rows = rows[["Headline", "Section"]].assign(
        Summary=rows.Headline[::-1].to_numpy(), Ref=[f"{n:04}" for n in range(len(rows))]
    )
    rows.to_csv(file := tmp_path_factory.mktemp("news") / "news.csv", index=False)
    told = {"text": "Headline+Summary", "label": "Section", "id": "Ref"}
    settings = {f"data.{job}_column": name for job, name in told.items()}
    return file, rows, pretrain(file, "own-news", encoder__options__width=16, **settings)


def test_a_model_reads_the_columns_that_it_was_told_of(news, tmp_path):
    file, rows, result = news
    model = contraray.load("own-news")
    contraray.embed(model, file, tmp_path / "a.parquet")
    found = pd.read_parquet(tmp_path / "a.parquet")
    assert found.id.tolist() == rows.Ref.tolist() and found.label.tolist() == rows.Section.tolist()
    expected = model.embed((rows.Headline + " " + rows.Summary).tolist())
    assert found.embedding[7] == pytest.approx(expected[7], abs=1e-5)
    scores = contraray.probe(model, file)
    assert scores.metrics == pytest.approx(result.metrics) and OVERLAP not in str(scores.notes)


def test_a_table_without_them_is_read_by_its_own_names(news, tmp_path):
    pd.DataFrame({"text": ["one", "two"], "Ref": ["a", "b"]}).to_csv(
        tmp_path / "b.csv", index=False
    )
    contraray.embed("own-news", tmp_path / "b.csv", tmp_path / "b.parquet")
    assert pd.read_parquet(tmp_path / "b.parquet").id.tolist() == ["a", "b"]


@pytest.mark.parametrize("asked", [{}, {"budgets": 2}])
def test_a_probe_says_when_pretraining_may_have_seen_what_it_scores(news, asked):
    scores = contraray.probe(
        "own-news", news[0], settings={"data.text_column": "Headline"}, **asked
    )
    assert OVERLAP in str(scores.notes)


def test_a_search_among_data_shows_its_texts(news):
    file, rows, _ = news
    text = f"{rows.Headline[5]} {rows.Summary[5]}"
    found = search("own-news", text, [str(file)], k=2)["results"]
    assert {"id": "0005", "text": text}.items() <= min(
        found, key=lambda x: x["id"] != "0005"
    ).items()


@pytest.mark.parametrize("name", ["customer_id", "PassengerId", "Patient No.", "客户编号"])
def test_a_column_that_is_named_as_ids_is_no_feature(name):
    rows = digit_rows(20)
    assert records_in(rows.assign(**{name: range(20)}))["values"] == records_in(rows)["values"]


def test_an_unknown_model_is_explained(news, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in (tmp_path / "photos", home() / "runs" / "stopped"):
        folder.mkdir()
    causes = {"photos/": "before DATA", "stopped": "unfinished", "own-nws": 'mean "own-news"'}
    for name, cause in (causes | {"zzz": r'no model "zzz"\.$'}).items():
        with pytest.raises(contraray.InputError, match=cause):
            contraray.load(name)


def test_the_version_is_shown():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"contraray {contraray.__version__}\n"


def test_a_test_table_without_them_is_read_too(news):
    file, rows, _ = news
    scores = contraray.probe("own-news", file, test=rows.drop(columns="Ref")[:50])
    assert "50 test records" in scores.table[0][0]


def test_python_and_the_pyfunc_read_them_too(news):
    model, rows = contraray.load("own-news"), news[1][:9].assign(text="something else")
    expected = model.embed((rows.Headline + " " + rows.Summary).tolist())
    for found in (model.embed(rows), model.predict(rows), model.embed(rows.to_dict("list"))):
        np.testing.assert_array_equal(found, expected)


def test_data_keeps_them_where_only_the_test_table_lacks_them(news, capsys):
    rows = news[1].assign(text=news[1].Ref)
    test = pd.DataFrame({"text": rows.Headline + " " + rows.Summary, "label": rows.Section})
    found, expected = (contraray.probe("own-news", rows, test=each) for each in (test, rows))
    assert found.metrics == expected.metrics
    assert 'trained on the column "Headline+Summary"' in capsys.readouterr().err


def test_a_sides_column_goes_through_its_own_tower(news, tmp_path):
    sides = {"data.left_column": "Headline", "data.right_column": "Summary", "pair.shared": False}
    result = pretrain(news[0], "own-towers", encoder__options__width=16, **sides)
    model = contraray.load(result.model_uri)
    for side, column in (("left", "Headline"), ("right", "Summary")):
        rows = news[1][["Ref", column]][:9]
        expected = model.side(side).embed(rows[column].tolist())
        contraray.embed(model, rows, file := tmp_path / "a.parquet")
        for found in (np.stack(pd.read_parquet(file).embedding), model.embed(rows)):
            np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_pair_model_reads_its_two_columns(news):
    sides = {"data.left_column": "Headline", "data.right_column": "Summary"}
    result = pretrain(news[0], "own-pairs", encoder__options__width=16, **sides)
    assert (
        "mrr_left_to_right" in result.metrics.keys() & contraray.probe("own-pairs", news[0]).metrics
    )


def test_a_text_is_not_shown_for_an_id_that_repeats(news):
    rows = pd.DataFrame({"id": ["a", "a", "b"], "text": ["one", "two", "three"]})
    found = search("own-news", "one", rows)["results"]
    assert {(each["id"], each.get("text")) for each in found} == {("a", None), ("b", "three")}


def test_a_column_that_only_sounds_like_ids_is_a_feature():
    rows = pd.DataFrame({"smoker_No": [0, 1, 1], "conc_NO": [0.5, 0.25, 2]})
    assert records_in(rows)["values"] == rows.to_numpy().tolist()
