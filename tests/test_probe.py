"""`probe`: budgets, targets, label files, several models, damage, and stored embeddings."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC
from typer.testing import CliRunner

import contraray
from contraray.cli.app import app
from contraray.config.settings import Config
from contraray.evaluation import predictors
from contraray.evaluation.targets import Budget, Targets, task_of
from contraray.modalities.graph import perturbation as graph_flips
from contraray.modalities.node import perturbation as node_flips
from contraray.workflows.embed import embed
from contraray.workflows.probe import probe
from graphs import molecules, write_lines, write_tables
from labelled import SMALL, data_of, digit_rows, encoder_of, trained

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    """Data as small as this must not start Ray, though no test here passes `in_process`."""
    monkeypatch.setattr("contraray.cluster.runtime.OnRay", None)


def probed(kind, **asked):
    return probe(encoder_of(kind), data_of(kind), **asked)


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5), st.integers(1, 99), st.integers(0, 3))
def test_a_budget_takes_its_part_of_every_class_and_holds_smaller_budgets(sizes, number, draw):
    targets = Targets.of([f"c{n}" for n, size in enumerate(sizes) for _ in range(size)])
    counted, share, more = (
        Budget.of(each).rows(targets, 0, draw) for each in (number, f"{number}%", number + 1)
    )
    assert targets[counted].values.bincount().tolist() == [min(number, size) for size in sizes]
    found = targets[share].values.bincount().numpy()
    assert (found >= 1).all() and (abs(found - np.multiply(sizes, number / 100)) < 1).all()
    assert set(counted) <= set(more) and len(set(more)) == len(more)


def test_labels_say_what_they_are():
    assert task_of(["3", "7"] * 5) == task_of(["a", "1.5"]) == "classes"
    assert task_of([str(n % 100) for n in range(500)]) == "classes"
    assert task_of([str(18 + n % 70) for n in range(500)]) == "quantity"
    assert task_of(["0.5", "2"]) == task_of(list(map(str, range(30)))) == "quantity"
    assert Targets.of(["b|a", "a"]).values.tolist() == [[1, 1], [1, 0]]


def test_label_noise_makes_exactly_that_share_wrong():
    targets = Targets.of(list("abcd") * 50)
    noisy = targets.with_noise(0.3, np.random.default_rng(0))
    assert (noisy.values != targets.values).sum() == 60


def test_predictors_and_scores_agree_with_scikit_learn():
    rows = digit_rows(400)
    features, labels = torch.tensor(rows.iloc[:, :64].to_numpy("f4")), rows.label.to_numpy()
    known, asked, config = features[:300], features[300:], Config()
    scaled = ((features - known.mean(0)) / known.var(0, correction=0).sum().sqrt()).numpy()
    for names in (labels, labels % 2):
        targets = Targets.of(list(map(str, names)))[:300]
        peer = LogisticRegression(C=30, max_iter=300).fit(scaled[:300], names[:300])
        found = predictors.linear(known, targets, config)(asked).softmax(1)
        np.testing.assert_allclose(found, peer.predict_proba(scaled[300:]), atol=0.02)
        found = predictors.support_vectors(known, targets, config)(asked).argmax(1).tolist()
        peers = [SVC(C=c, gamma=1).fit(scaled[:300], names[:300]) for c in (1, 10, 100)]
        assert found in [each.predict(scaled[300:]).tolist() for each in peers]

    ink = Targets.of(list(map(str, features[:, :20].sum(1).tolist())), "quantity")
    peer = KNeighborsRegressor(20, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.1))
    expected = peer.fit(known, ink.values[:300]).predict(asked)
    unit = scipy.sparse.csr_array(torch.nn.functional.normalize(features).numpy())
    for each in (features, unit):
        found = predictors.knn(each[:300], ink[:300], config)(each[300:])
        np.testing.assert_allclose(found, expected, rtol=1e-3)
    assert ink[300:].score(found) == pytest.approx(metrics.r2_score(ink.values[300:], found))
    tags = Targets.of([f"{n % 2}|x{n // 5}" for n in labels])
    for fit in predictors.PROBES.values():
        found = fit(known, tags[:300], config)(asked)
        expected = metrics.f1_score(tags.values[300:], found > 0, average="micro")
        assert tags[300:].score(found) == pytest.approx(expected) and expected > 0.75


def test_the_command_gives_each_probe_and_budget_with_its_spread():
    flags = "--probe knn --probe linear --budget 2 --budget 50% --budget all --label-noise 0.6"
    words = ["probe", encoder_of("vector"), str(data_of("vector")), "--json", *flags.split()]
    answer = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)
    found = answer["metrics"]
    for name in ("knn", "linear"):
        assert found[f"{name}_2"] < found[f"{name}_50%"] and found[f"{name}_all_raw"] > 0.85
        assert found[f"{name}_2_label_noise=0.6"] < found[f"{name}_2"] - 0.15
    figures = {(f["budget"], f["condition"], f["encoder"]): f for f in answer["figures"]}
    few, everything = figures["2", "", "trained"], figures["all", "", "trained"]
    assert few["labels"] == 20 and few["deviation"] == pytest.approx(np.std(few["values"], ddof=1))
    assert few["deviation"] > 0 and everything["deviation"] is None
    assert answer["table"][0][1:] == ["trained", "untrained", "standardised features"]


def test_numbers_are_probed_as_a_quantity(tmp_path):
    rows = digit_rows()
    rows.assign(label=rows.p20 + 0.5 * rows.p28 + 1000).to_csv(tmp_path / "ink.csv", index=False)
    found = probe(encoder_of("vector"), tmp_path / "ink.csv", budgets="all")
    assert found.metrics["linear_all_raw"] > 0.999 > found.metrics["linear_all"] > 0.3
    assert found.table[0][0].startswith("R²") and "did not beat raw on: " in found.notes[-1]


@pytest.mark.parametrize("header", [["id", "label"], ["ID", "Digit"], False])
def test_labels_from_a_file_score_as_the_same_labels_in_the_data(tmp_path, header):
    rows = digit_rows()
    rows.assign(label="wrong").to_csv(tmp_path / "rows.csv", index=False)
    labels = pd.concat([rows[["id", "label"]], pd.DataFrame({"id": ["gone"], "label": [1]})])
    labels[::-1].to_csv(tmp_path / "labels.csv", sep=";", index=False, header=header)
    found = probe(encoder_of("vector"), tmp_path / "rows.csv", labels=tmp_path / "labels.csv")
    assert found.metrics == probed("vector", budgets="all").metrics
    assert '1 id(s) in labels.csv match no record, such as "gone".' in found.notes


def test_a_label_file_may_name_images_without_their_source(digits, tmp_path):
    for name, rows in {"a": slice(100), "b": slice(100, 160)}.items():
        np.savez(tmp_path / f"{name}.npz", images=digits[0][rows])
    data, file = (encoder_of("image"), tmp_path / "a.npz", tmp_path / "b.npz"), tmp_path / "l.csv"
    ids = [*(f"images:{n}" for n in range(60, 100)), *(f"b.npz/images:{n}" for n in range(60))]
    pd.DataFrame({"id": ids, "label": digits[1][60:160]}).to_csv(file)
    found = probe(*data, labels=file)
    assert found.table[0][0] == "accuracy on 60 test records"
    assert found.figures[0]["labels"] == 40 and found.metrics["linear_all_raw"] > 0.6
    file.write_text("id,label\nimages:1,x\n")
    with pytest.raises(contraray.InputError, match=r'could be "a.npz/images:1" or "b.npz'):
        probe(*data, labels=file)


def test_models_that_read_differently_meet_the_same_records_and_labels():
    other = trained(data_of("image"), "smaller", steps=5, **SMALL["image"], image__size=4)
    asked = {"budgets": 5, "probes": "linear"}
    both, alone = probed("image", beside=other, **asked), probed("image", **asked)
    assert both.table[0][1:3] == [encoder_of("image"), other]
    assert alone.metrics.items() <= both.metrics.items()
    assert 0.4 < both.metrics[f"linear_5_{other}"] != both.metrics["linear_5"]


@pytest.mark.parametrize(
    ("kind", "names"),
    [("image", "noise erase"), ("vector", "noise mask"), ("text", "drop_words")],
)
def test_damage_costs_nothing_at_zero_and_much_in_plenty(kind, names):
    perturb = {name: [0, 0.9] for name in names.split()}
    found = probed(kind, probes="linear", budgets=3, draws=1, perturb=perturb).metrics
    for name in names.split():
        for whose in ("", "_raw"):
            assert found[f"linear_3_{name}=0{whose}"] == found[f"linear_3{whose}"]
        assert found[f"linear_3_{name}=0.9"] < found["linear_3"] - 0.02


@pytest.mark.parametrize("kind", ["graph", "node"])
def test_an_adversarys_flips_cost_more_than_as_many_random_ones(kind, monkeypatch):
    module, counts, flipped = (
        {"graph": graph_flips, "node": node_flips}[kind],
        [],
        graph_flips.flipped,
    )

    def counting(edges, flips):
        after = flipped(edges, flips)
        before, now = ({*zip(*each[:2], strict=True)} for each in (edges, after))
        counts.append(len(before ^ now) / len(before))
        return after

    monkeypatch.setattr(module, "flipped", counting)
    perturb = {name: [0, 0.1] for name in module.PERTURBATIONS}
    found = probed(kind, probes="linear", draws=1, perturb=perturb).metrics
    for whose in ("", "_untrained", "_raw"):
        clean = found[f"linear_all{whose}"]
        assert [found[f"linear_all_{name}=0{whose}"] for name in perturb] == [clean, clean]
        chance, chosen = (found[f"linear_all_{name}=0.1{whose}"] for name in perturb)
        assert chosen < chance - 0.04
    assert 0.08 < max(counts) < 0.12


def test_flipped_graphs_embed_as_the_same_graphs_read_from_a_file(tmp_path, monkeypatch):
    """With every edge removed, which also changes the degree features."""
    monkeypatch.setattr(graph_flips, "_proposed", lambda g, *_: graph_flips.pairs_of(*g.edges[:2]))
    bare = [g | {"edges": [], "edge_attr": [], "edge_weight": []} for g in molecules(120)]
    asked = (encoder_of("graph"), data_of("graph"))
    flipped = probe(*asked, data_of("graph"), perturb="random_edges=1", draws=1).metrics
    read = probe(*asked, write_lines(tmp_path / "bare.jsonl", bare), budgets="all").metrics
    assert {k: flipped[k.replace("all", "all_random_edges=1")] for k in read} == read


def test_a_flipped_graph_of_nodes_keeps_its_edges_features(tmp_path):
    tables = {name: pd.read_csv(data_of("node") / f"{name}.csv") for name in ("nodes", "edges")}
    tables["edges"]["length"] = np.arange(len(tables["edges"])) % 7
    data = write_tables(tmp_path, tables)
    model = trained(data, "gin", steps=3, encoder__name="gin", **{"encoder.options.width": 8})
    found = probe(model, data, perturb={"random_edges": [0, 1]}, draws=1).metrics
    assert found["knn_all_random_edges=0"] == found["knn_all"] > found["knn_all_random_edges=1"]


def test_stored_embeddings_score_as_the_model_does(tmp_path):
    rows, model = digit_rows(), encoder_of("vector")
    for name, part in {"train": rows[:400], "test": rows[400:]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
        embed(model, tmp_path / f"{name}.csv", tmp_path / f"{name}.parquet")
    expected = probe(model, tmp_path / "train.csv", tmp_path / "test.csv", probes="knn").metrics
    table = pq.read_table(tmp_path / "train.parquet")
    embed(model, tmp_path / "train.csv", tmp_path / "parts")
    for stored in ("train.parquet", "parts"):
        found = probe(tmp_path / stored, test=tmp_path / "test.parquet").metrics
        assert found["knn_all"] == expected["knn_all"] > 0.5 > found["knn_all_guessing"]

    pq.write_table(table.take(np.arange(400)[::-1]).drop_columns("label"), tmp_path / "b.parquet")
    rows[["id", "label"]].to_csv(tmp_path / "labels.csv", index=False)
    found = probe(tmp_path / "b.parquet", labels=tmp_path / "labels.csv", beside=tmp_path / "parts")
    assert found.table[0][0] == "accuracy on random fifths of 400 records"
    assert all(row[1] == row[2] != row[3] for row in found.table[1:])
    embed(encoder_of("image"), data_of("image"), tmp_path / "other.parquet")
    with pytest.raises(contraray.InputError, match="come from different models"):
        probe(tmp_path / "parts", test=tmp_path / "other.parquet")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"budgets": "0"}, 'budget can\'t be "0"'),
        ({"budgets": "150%"}, 'budget can\'t be "150%"'),
        ({"probes": "svn"}, 'Did you mean "svm"'),
        ({"label_noise": 2}, "label_noise.0 can't be 2"),
        ({"perturb": "noise"}, "NAME=AMOUNT"),
        ({"perturb": "drop_words=0.1"}, "of vector data. Use: noise, mask"),
        ({"labels": "id,label\nx,1\ny,2\n"}, 'No id in .* look like "x".* like "row '),
        ({"labels": "id,label\nrow 1,1\nrow 1,2\n"}, 'gives "row 1" two labels'),
        ({"labels": "id,label\nrow 1,1\nrow 2,2\n"}, "2 labelled record"),
        ({"labels": "id,age,height\nrow 1,1,2\n"}, "no column of labels. It has: id, age"),
        ({"beside": "text"}, "encodes text data"),
    ],
)
def test_a_bad_question_names_its_cause(tmp_path, asked, message):
    if "labels" in asked:
        (tmp_path / "labels.csv").write_text(asked["labels"])
        asked = {"labels": tmp_path / "labels.csv"}
    if "beside" in asked:
        asked = {"beside": encoder_of(asked["beside"])}
    with pytest.raises(contraray.InputError, match=message):
        probed("vector", **asked)


def test_what_is_no_embeddings_is_refused():
    with pytest.raises(contraray.InputError, match='no column "embedding"'):
        probe(data_of("vector"))
    with pytest.raises(contraray.InputError, match="no stored embeddings"):
        probe(encoder_of("vector"))
