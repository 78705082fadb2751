"""`finetune` and `predict`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import contraray
from contraray.cli.app import app
from contraray.finetuning import trial
from contraray.registry import versions
from contraray.workflows.finetune import finetune
from contraray.workflows.predict import predict, predict_into
from contraray.workflows.probe import probe
from graphs import write_lines
from labelled import KINDS, SMALL, data_of, digit_rows, encoder_of, trained
from runs import pretrain
from text_files import pyfunc_of
from texts import tiny_transformer, titles, translations

pytestmark = pytest.mark.integration

SHORT = {"train.max_steps": 20, "finetune.scratch_steps": 1, "cluster.device": "cpu"}


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("split"), digit_rows()
    rows[:400].to_csv(folder / "train.csv", index=False)
    rows[400:].to_csv(folder / "test.csv", index=False)
    return folder / "train.csv", folder / "test.csv"


def test_the_registered_model_predicts_what_was_scored_and_names_its_parent(split, tmp_path):
    source = pretrain(data_of("vector"), "rows", **SMALL["vector"])
    flags = "--budget 10 --seeds 2 --set train.max_steps=40 --name digit --json"
    words = ["finetune", "rows", str(split[0]), "--test", str(split[1]), *flags.split()]
    answer = json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)
    tuned, scratch, frozen = (figure["values"] for figure in answer["figures"])
    assert answer["labels"] == 100 and answer["scratch_steps"] > answer["steps"] == 40
    assert min(*tuned, *scratch, *frozen) > 0.5 and len({*tuned}) == 2
    assert answer["metrics"]["accuracy_scratch_deviation"] == pytest.approx(np.std(scratch, ddof=1))
    assert (
        frozen == probe("rows", *split, budgets=10, draws=2, probes="linear").figures[0]["values"]
    )
    shown = versions.details("digit/1")
    assert shown["parent"] == source.model_uri
    means = {"trained": np.mean(tuned), "scratch": np.mean(scratch), "frozen": np.mean(frozen)}
    assert shown["scores"] == {"accuracy": means}

    test = pd.read_csv(split[1], dtype={"label": str})
    assert np.mean(predict("digit", test) == test.label) == tuned[0]
    predict_into("digit", split[1], tmp_path / "found.parquet")
    predict_into("digit", split[1], tmp_path / "found.CSV")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "found.CSV", dtype={"prediction": str, "label": str, "id": str}),
        pd.read_parquet(tmp_path / "found.parquet"),
        check_dtype=False,
    )
    found = pd.read_parquet(tmp_path / "found.parquet")
    assert found.id.tolist() == test.id.tolist()
    is_right = found.prediction == found.label
    assert is_right.mean() == tuned[0]
    assert found.confidence[is_right].mean() > found.confidence[~is_right].mean()
    before, after = (contraray.load(name).embed(test) for name in ("rows", "digit"))
    assert before.shape == after.shape and abs(before - after).max() > 0.01
    served = pyfunc_of(source.model_copy(update={"model_uri": answer["model_uri"]}))
    np.testing.assert_allclose(served.predict(test), after, atol=1e-4)
    with pytest.raises(contraray.InputError, match="rows has learned no labels"):
        predict("rows", test)

    published = probe("rows", probes="knn")  # With no data: the version's stored embeddings.
    assert published.metrics["knn_all"] == source.metrics["knn"]


@pytest.fixture
def kept(monkeypatch):
    """The models that would have been registered, which takes longer than to train them."""
    models = []

    def keep(name, outcome, *_):
        models.append(outcome.model)
        return "", ""

    monkeypatch.setattr("contraray.workflows.finetune._publish", keep)
    return models


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_encoder_learns_from_labels_and_opens_again(kind, kept, tmp_path):
    result = finetune(encoder_of(kind), data_of(kind), budget=20, seeds=1, settings=SHORT)
    assert min(result.metrics.values()) > 0.6 and result.health == "ok"
    kept[0].save(tmp_path)
    source, tuned = (contraray.load(each).module for each in (encoder_of(kind), tmp_path))
    pairs = zip(source.parameters(), tuned.parameters(), strict=True)
    assert not any(before.equal(after) for before, after in pairs)
    predict_into(str(tmp_path), data_of(kind), tmp_path / "found.parquet")
    found = pd.read_parquet(tmp_path / "found.parquet")
    assert (found.prediction == found.label).mean() > 0.6


def test_it_repeats_and_no_scored_label_changes_the_model(split, kept, tmp_path):
    test = pd.read_csv(split[1])
    test.assign(label=test.label.to_numpy()[::-1]).to_csv(tmp_path / "test.csv", index=False)
    results = [
        finetune(encoder_of("vector"), split[0], test=each, budget=5, seeds=1, settings=SHORT)
        for each in (split[1], tmp_path / "test.csv")
    ]
    first, second = (model.towers.state_dict() for model in kept)
    assert all(first[name].equal(second[name]) for name in first)
    assert results[0].metrics["accuracy"] > 0.5 > results[1].metrics["accuracy"]


def test_fine_tuning_starts_as_the_frozen_probe_and_scratch_knows_nothing(split, kept, monkeypatch):
    monkeypatch.setattr(trial, "train", lambda *_: trial.Progress())
    found = finetune(encoder_of("vector"), split[0], budget=10, seeds=1).metrics
    assert found["accuracy"] == found["accuracy_frozen"] > 0.5 > found["accuracy_scratch"]


def test_a_quantity_and_tags_from_a_label_file(kept, tmp_path):
    rows = digit_rows()
    tags = [f"half {n // 5}|{['even', 'odd'][n % 2]}" for n in rows.label]
    labels = pd.DataFrame({"id": rows.id, "ink": 5000 + 100 * rows.p20 + 0.5, "tags": tags})
    labels[:300].to_csv(tmp_path / "labels.csv", index=False)
    for column in ("ink", "tags"):
        settings = SHORT | {"data.label_column": column, "train.max_steps": 60}
        own = {"labels": tmp_path / "labels.csv", "seeds": 1, "settings": settings}
        assert min(finetune(encoder_of("vector"), data_of("vector"), **own).metrics.values()) > 0.4
    inks, found = (predict(model, rows[300:]) for model in kept)
    assert np.mean(abs(inks - labels.ink[300:])) < 0.7 * labels.ink.std()
    same = [{*a.split("|")} == {*b.split("|")} for a, b in zip(found, tags[300:], strict=True)]
    assert np.mean(same) > 0.4


def test_a_transformer_and_one_of_two_towers(kept, tmp_path):
    bert = trained(data_of("text"), "bert", steps=1, encoder__name=tiny_transformer(tmp_path / "b"))
    pairs = write_lines(tmp_path / "pairs.jsonl", translations(100))
    towers = trained(pairs, "towers", "clip", steps=2, encoder__head=[8], **SMALL["text"])
    for model, width in ((bert, 16), (towers, 32)):
        settings = SHORT | {"train.lr": 0.01, "train.micro_batch": 16, "train.max_steps": 5}
        finetune(model, data_of("text"), budget=10, seeds=1, settings=settings, tower="right")
        kept[-1].save(tmp_path / "tuned")
        texts = [row["text"] for row in titles(9, seed=1)]
        assert contraray.load(tmp_path / "tuned").embed(texts).shape == (9, width)
        assert predict(tmp_path / "tuned", texts) == predict(kept[-1], texts)


def test_a_stored_model_predicts_what_it_predicted(tmp_path):
    """Never regenerate these files."""
    folder = Path(__file__).with_name("stored") / "0.3" / "finetuned"
    digit_rows(20).to_csv(tmp_path / "rows.csv", index=False)
    predict_into(str(folder), tmp_path / "rows.csv", tmp_path / "found.parquet")
    found, expected = map(
        pd.read_parquet, [tmp_path / "found.parquet", folder / "expected.parquet"]
    )
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"seeds": 0}, "--seeds must be"),
        ({"name": "a/b"}, 'The name "a/b"'),
        ({"settings": {"encoder.name": "gru"}}, "comes from the model"),
        ({"settings": {"data.label_column": "p0"}}, 'Every label of rows.csv is "0'),
        ({"settings": {"data.label_column": "id"}, "task": "quantity"}, "is not a number"),
    ],
)
def test_a_bad_request_names_its_cause(asked, message):
    with pytest.raises(contraray.InputError, match=message):
        finetune(encoder_of("vector"), data_of("vector"), **asked)


def test_a_length_that_is_set_holds_for_training_from_scratch_too():
    asked = {"budget": 2, "seeds": 1, "settings": {"train.max_steps": 3}, "name": "brief"}
    result = finetune(encoder_of("image"), data_of("image"), **asked)
    assert (result.steps, result.scratch_steps) == (3, 6)
