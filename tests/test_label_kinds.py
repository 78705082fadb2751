"""What a run scores when its labels are not a few classes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import r2_score

import contraray
from contraray.evaluation.evaluate import evaluate
from contraray.evaluation.targets import Targets, has_label, usual_task
from contraray.evaluation.validation import validation_score
from contraray.model import Model
from contraray.towers import untrained_towers
from graphs import communities, molecules, write_lines
from labelled import digit_rows, encoder_of
from runs import job_for, pretrain

pytestmark = pytest.mark.integration


def scored(data, **settings):
    """The scores, and what a search would go by, of an encoder that was not trained."""
    job = job_for(data, encoder__options__width=32, **settings)
    towers = untrained_towers(job.config, job.shards.manifest.preprocessing)
    parts = Model(towers, job.config.model_dump(mode="json"), "cpu"), job.shards, job.config
    return evaluate(*parts).metrics, *validation_score(*parts)


def with_ink():
    rows = digit_rows()
    return rows.assign(label=rows.p20 + 0.5 * rows.p28 + 1000)


def test_a_quantity_gets_r2_in_the_run_and_its_report(tmp_path):
    with_ink().to_csv(tmp_path / "ink.csv", index=False)
    result = pretrain(tmp_path / "ink.csv", "ink", encoder__options__width=32)
    assert result.metrics["linear_r2_raw"] > 0.999 > result.metrics["linear_r2"] > 0.2
    assert "knn" not in result.metrics and "classes" not in json.dumps(result.table)
    assert contraray.probe("ink", tmp_path / "ink.csv").metrics == pytest.approx(result.metrics)
    assert " to 1,024<" in Path(result.report).read_text("utf-8")


def test_a_missing_number_is_no_label(tmp_path):
    rows = with_ink()
    rows.loc[::7, "label"] = np.nan
    found = []
    for number, missing in enumerate(["", "NA", "?"]):
        rows.to_csv(file := tmp_path / f"{number}.csv", index=False, na_rep=missing)
        asked = contraray.probe(encoder_of("vector"), file, budgets="all").metrics
        found.append((asked, *scored(file)))
    assert found[0] == found[1] == found[2] and found[0][0]["linear_all_raw"] > 0.999
    assert found[0][2].startswith("the kNN R²") and 0.1 < found[0][3] < 1


def test_tags_of_texts_get_f1():
    random, colours = np.random.default_rng(0), ["red", "green", "blue", "white", "black"]
    tags = [random.permutation(colours)[:2] for _ in range(400)]
    texts = [f"a {a} and {b} flag, number {n}" for n, (a, b) in enumerate(tags)]
    metrics, measure, _ = scored(pd.DataFrame({"text": texts, "label": map("|".join, tags)}))
    assert metrics["linear_f1_micro_raw"] == 1 and "micro F1" in measure


def test_a_quantity_of_graphs_or_nodes_gets_r2(tmp_path):
    graphs = [
        each | {"label": len(each["node_labels"]) + number / 1e4}
        for number, each in enumerate(molecules(150)[1:-1])
    ]
    metrics, _, score = scored(write_lines(tmp_path / "sizes.jsonl", graphs))
    assert metrics["linear_r2_raw"] > 0.99 and score > 0.5 and "svm" not in metrics
    graph = communities()
    nodes = graph["nodes"].select_dtypes("float")
    graph["nodes"] = graph["nodes"].assign(label=100 * nodes.iloc[:, 0])
    metrics, _, score = scored(graph, node__hops=0)
    assert metrics["linear_r2_raw"] > 0.99 and score > 0.99


def test_very_many_classes_get_only_knn_and_ids_get_no_probe():
    centres = np.random.default_rng(0).normal(size=(600, 8)).repeat(6, axis=0)
    rows = pd.DataFrame(centres + np.random.default_rng(1).normal(0, 0.01, centres.shape))
    rows = rows.add_prefix("x").assign(label=[f"person {n // 6}" for n in range(len(rows))])
    metrics, *_ = scored(rows)
    assert metrics["knn_raw"] > 0.95 and "linear" not in metrics
    metrics, measure, _ = scored(rows.assign(label=[f"photo {n}" for n in range(len(rows))]))
    assert "knn" not in metrics and "neighbourhoods" in measure


def test_a_split_with_no_known_label_does_not_make_a_quantity_classes():
    rows = with_ink().assign(split=["train"] * 500 + ["test"] * 100)
    rows["label"] = rows.label.astype(str).where(rows.split == "train", "?")
    assert not {"knn", "linear"} & scored(rows)[0].keys()
    found = contraray.probe(encoder_of("vector"), rows, budgets="all")
    assert found.table[0][0].startswith("R²") and found.metrics["linear_all_raw"] > 0.999


def test_none_may_be_a_class_among_numbers():
    labels = pa.table({"label": ["None", "1", "NA", None, "2"]})
    assert has_label(labels).tolist() == [True, True, False, False, True]


def test_prices_are_a_quantity_and_an_unclear_comma_is_refused():
    prices = [f"{1001 + 37 * n:,}" for n in range(30)]
    assert Targets.of([f"${each}" for each in prices]).values[:2, 0].tolist() == [1001, 1038]
    assert usual_task(prices) is None
    with pytest.raises(contraray.InputError, match='"1,001", the comma may mark'):
        Targets.of(prices)


def test_a_constant_quantity_has_an_r2_of_zero_as_in_scikit_learn():
    truth, outputs = Targets.of(["1.5", "1.5"]), torch.tensor([[1.0], [2.0]])
    assert truth.score(outputs) == r2_score(truth.values, outputs) == 0
