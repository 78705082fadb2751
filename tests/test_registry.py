"""Listing, showing, promoting and pulling versions, and how `champion` moves."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import contraray
from contraray.registry.store import connect
from runs import pretrain, vectors_in
from support import TINY, command
from texts import translations

pytestmark = pytest.mark.integration


def champion(name):
    return connect().get_registered_model(name).aliases.get("champion")


@pytest.fixture(scope="module")
def versions(digits_file):
    """Hardly trained, well trained, hardly trained again, and collapsed."""
    changes = [
        TINY | {"train.max_steps": 1},
        TINY | {"train.max_steps": 60},
        TINY | {"train.max_steps": 2},
        {"encoder.name": "support:Constant"},
    ]
    return [(pretrain(digits_file, "ranked", **each), str(champion("ranked"))) for each in changes]


def test_champion_moves_only_to_a_healthy_version_that_validates_better(versions):
    assert [holder for _, holder in versions] == ["1", "2", "2", "2"]
    assert "new champion" in versions[1][0].notes[-1]
    assert "ranked/2 stays the champion" in versions[2][0].notes[-1]
    assert versions[3][0].health == "collapsed"
    assert contraray.load("ranked@champion").config.train.max_steps == 60


def test_champion_stays_if_the_data_differs_or_none_can_validate(digits_file):
    pretrain(digits_file, "moved", **TINY, train__max_steps=1)
    better = pretrain(digits_file, "moved", **TINY, train__max_steps=60, data__seed=1)
    assert str(champion("moved")) == "1" and "its data differs" in better.notes[-1]
    for steps in (1, 30):
        last = pretrain(translations(100), "memorised", train__max_steps=steps)
    assert str(champion("memorised")) == "1" and "no validation data" in last.notes[-1]


def test_champion_moves_on_another_registry_only_when_asked(
    versions, digits_file, home, tmp_path, monkeypatch
):
    shutil.copy(home / "mlflow.db", tmp_path / "remote.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/remote.db")
    pretrain(digits_file, "remote", **TINY)
    assert champion("remote") is None
    assert command("models", "promote", "remote/1")["was"] is None
    assert str(champion("remote")) == "1"


def test_promote_moves_any_alias_but_never_to_a_collapsed_version(versions):
    command("models", "promote", "ranked/1", "--alias", "staging")
    moved = command("models", "promote", "ranked/3", "--alias", "staging")
    assert moved == {"model_uri": "models:/ranked/3", "alias": "staging", "was": "models:/ranked/1"}
    for words, message in [
        (["ranked/4"], "collapsed"),
        (["ranked/1", "--alias", "v1"], "reserved"),
    ]:
        with pytest.raises(contraray.InputError, match=message):
            command("models", "promote", *words)


def test_list_and_show_give_what_the_run_found(versions, digits_file):
    listed = command("models", "list", "ranked")["versions"]
    assert [each["health"] for each in listed] == ["ok", "ok", "ok", "collapsed"]
    assert (
        listed[1]["aliases"] == ["champion"] and listed[1] in command("models", "list")["versions"]
    )
    shown, result = command("models", "show", "ranked@champion"), versions[1][0]
    assert shown["scores"]["knn"] == {
        "trained": result.metrics["knn"],
        "untrained": result.metrics["knn_untrained"],
        "raw": result.metrics["knn_raw"],
    }
    assert shown["config"]["train.max_steps"] == 60 and "8 px grey" in shown["input"]
    assert shown["data_fingerprint"] == command("prepare", digits_file)["cache"].split("/")[-1]
    text = command("models", "show", "ranked/2", as_json=False)
    assert "ranked/2 @champion" in text and f"{result.metrics['knn_raw']:.3f}" in text
    assert "ranked/4" in command("models", "list", as_json=False)
    with pytest.raises(contraray.InputError, match='Did you mean "ranked"'):
        command("models", "show", "rankd")


def test_pull_brings_the_model_and_its_embeddings_and_replaces_nothing(
    versions, digits, digits_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    logged = command("embed", "ranked/2", digits_file, "--output", "all.parquet", "--log")["logged"]
    assert command("models", "show", "ranked/2")["embeddings"]["embeddings.all"] == logged
    pulled = command("models", "pull", "ranked@champion", "--embeddings")
    assert sorted(pulled["embeddings"]) == ["ranked-2/all.parquet", "ranked-2/embeddings.parquet"]
    expected = contraray.load("ranked-2").embed(digits[0][:600])
    for file in pulled["embeddings"]:
        np.testing.assert_allclose([*vectors_in(file).values()], expected, atol=1e-4)
    with pytest.raises(contraray.InputError, match="ranked-2 exists"):
        command("models", "pull", "ranked/2")
    assert sorted(file.name for file in Path().iterdir()) == ["all.parquet", "ranked-2"]
