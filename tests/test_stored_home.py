"""A home that release 0.4.0 wrote works in every later release. Never regenerate the fixtures.

Each test gets its own copy. `EXPECTED` holds what 0.4.0 returned for the same calls.
"""

import collections
import datetime
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

import contraray
from stored_fixtures import (
    FIXTURE_DIRECTORY,
    TOLERANCE,
    assert_embeddings_match,
    extract_home,
    install_user_encoders,
    read_json,
)
from support import command

pytestmark = pytest.mark.integration

EXPECTED = read_json(FIXTURE_DIRECTORY / "expected.json")

# A data fingerprint hashes absolute paths. 0.4.0 read the data through this link, so the stored
# fingerprints are valid in any working directory that contains `data`.
requires_procfs = pytest.mark.skipif(
    not Path("/proc/self/cwd").exists(), reason="the stored data paths start with /proc/self/cwd"
)


@pytest.fixture(autouse=True)
def stored_home(tmp_path, monkeypatch):
    home = extract_home(tmp_path)
    monkeypatch.setenv("CONTRARAY_HOME", str(home))
    monkeypatch.chdir(tmp_path)
    # MLflow caches each run's artifact directory by run ID, and all copies have the same IDs.
    monkeypatch.setattr(
        "mlflow.tracking._tracking_service.utils._artifact_repos_cache", collections.OrderedDict()
    )
    with install_user_encoders(tmp_path):
        yield home


@pytest.fixture
def mlflow_client(stored_home):
    from mlflow import MlflowClient

    uri = f"sqlite:///{stored_home / 'mlflow.db'}"
    return MlflowClient(uri, uri)


@pytest.fixture
def optimizer_steps():
    """Count the steps of each optimizer class.

    Training is deterministic, so a run that restarted from step 0 would reach the same weights as
    one that resumed. Only the number of steps distinguishes them.
    """
    counts = collections.Counter()
    with register_optimizer_step_post_hook(lambda optimizer, *_: counts.update([type(optimizer)])):
        yield counts


def assert_contains(actual, expected, path="value"):
    """Compare JSON values. `actual` may have extra keys, and floats may differ by rounding."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path} has no key {key!r}"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=TOLERANCE["atol"]), path
    else:
        assert actual == expected, path


def parse_timestamp(version):
    """Return `version` with a `created` value that compares equal in any time zone."""
    return version | {"created": datetime.datetime.fromisoformat(version["created"])}


def assert_parquet_matches(actual_file, expected_file):
    actual, expected = pq.read_table(actual_file), pq.read_table(expected_file)
    assert actual.select(expected.column_names).schema == expected.schema
    assert_contains(actual.schema.metadata, expected.schema.metadata)
    assert_contains(actual.to_pydict(), expected.to_pydict())


def override_settings(call, settings):
    return call | {"settings": call["settings"] | settings}


# The registry


def test_models_list_returns_stored_versions_and_aliases():
    versions = command("models", "list")["versions"]
    assert_contains(
        [parse_timestamp(version) for version in versions],
        [parse_timestamp(version) for version in EXPECTED["versions"]],
    )


@pytest.mark.parametrize("model_uri", EXPECTED["details"])
def test_models_show_returns_stored_tags_scores_and_settings(model_uri):
    details = command("models", "show", model_uri)
    assert_contains(parse_timestamp(details), parse_timestamp(EXPECTED["details"][model_uri]))


@pytest.mark.parametrize(
    "reference, version",
    [
        ("vectors@champion", "vectors/1"),
        ("vectors@staging", "vectors/2"),
        ("vectors", "vectors/2"),
        ("models:/vectors/1", "vectors/1"),
        ("notes", "notes"),
        ("classifier", "classifier"),
        ("tuned", "tuned"),
    ],
)
def test_load_resolves_stored_reference(reference, version):
    assert_embeddings_match(contraray.load(reference), EXPECTED["embeddings"][version])


def test_pulled_pyfunc_reproduces_embeddings():
    import mlflow.pyfunc

    command("models", "pull", "vectors@champion", "--output", "pulled")
    tower = EXPECTED["embeddings"]["vectors/1"]["left"]
    embeddings = mlflow.pyfunc.load_model("pulled").predict(np.array(tower["items"]))
    np.testing.assert_allclose(embeddings, tower["embeddings"], **TOLERANCE)


# Embeddings and predictions


def test_models_pull_fetches_published_and_logged_embeddings():
    pulled = command("models", "pull", "vectors/1", "--output", "pulled", "--embeddings")
    assert len(pulled["embeddings"]) == 2
    expected = pq.read_table("outputs/embeddings.parquet").to_pydict()
    for file in pulled["embeddings"]:
        assert_contains(pq.read_table(file).to_pydict(), expected)


def test_embed_reproduces_stored_parquet_file():
    contraray.embed("vectors@champion", "data/vectors.parquet", "new.parquet", in_process=True)
    assert_parquet_matches("new.parquet", "outputs/embeddings.parquet")


def test_predict_reproduces_stored_parquet_file():
    command("predict", "classifier", "data/vectors.parquet", "--output", "new.parquet")
    assert_parquet_matches("new.parquet", "outputs/predictions.parquet")


@pytest.mark.parametrize("name", EXPECTED["searches"])
def test_search_reproduces_neighbors_in_stored_embeddings(name):
    search = EXPECTED["searches"][name]
    assert_contains(command("search", *search["arguments"], "-k", 4), search["output"])


def test_search_rejects_stored_embeddings_of_another_version():
    with pytest.raises(contraray.InputError, match="vectors/1"):
        command("search", "vectors/2", "r3", "--among", "outputs/embeddings.parquet")


def test_probe_reproduces_scores_of_stored_embeddings():
    scores = contraray.probe("outputs/embeddings.parquet", in_process=True)
    assert_contains(scores.metrics, EXPECTED["probe"])


# The re-ranker: version 1 was registered after two rounds of feedback, and the file has three.


@pytest.mark.parametrize("reference, key", [("reading", "saved"), ("reading/1", "registered")])
def test_rerank_show_reproduces_stored_ranking(reference, key):
    rows = command("rerank", "show", reference, "--top", 0)["rows"]
    assert_contains(rows, EXPECTED["reranker"][key])


@pytest.mark.parametrize("reference, round_count", [("reading", 3), ("reading/1", 2)])
def test_stored_reranker_keeps_feedback(reference, round_count):
    assert contraray.Reranker.load(reference).rounds == EXPECTED["reranker"]["rounds"][:round_count]


def test_rerank_feedback_continues_stored_rounds():
    arguments = ["--like", "t9", "--dislike", "t2", "--top", 0]
    rows = command("rerank", "feedback", "reading", *arguments)["rows"]
    assert_contains(rows, EXPECTED["reranker"]["after_feedback"])


def test_rerank_undo_restores_registered_ranking():
    rows = command("rerank", "undo", "reading", "--top", 0)["rows"]
    assert_contains(rows, EXPECTED["reranker"]["registered"])


def test_pulled_reranker_pyfunc_reproduces_ranking():
    import mlflow.pyfunc

    command("models", "pull", "reading/1", "--output", "pulled")
    expected = [
        {"id": row["id"], "score": row["score"]} for row in EXPECTED["reranker"]["registered"]
    ]
    ranking = mlflow.pyfunc.load_model("pulled").predict(sorted(row["id"] for row in expected))
    assert_contains(ranking.to_dict("records"), expected)


# Runs


@requires_procfs
@pytest.mark.parametrize("model_uri", EXPECTED["finished_runs"])
def test_pretrain_returns_finished_run_without_training(model_uri, optimizer_steps):
    run = EXPECTED["finished_runs"][model_uri]
    result = contraray.pretrain(**run["call"], in_process=True)
    assert not optimizer_steps
    for field in ("model_uri", "run_id", "steps", "final_loss", "metrics", "health"):
        assert getattr(result, field) == run["result"][field]
    assert Path(result.report).is_file()
    assert Path(result.checkpoint).is_file()


@requires_procfs
def test_pretrain_adds_version_that_competes_with_stored_champion():
    stored_call = EXPECTED["finished_runs"]["models:/vectors/1"]["call"]
    result = contraray.pretrain(
        **override_settings(stored_call, {"train.seed": 2}), in_process=True
    )
    versions = command("models", "list", "vectors")["versions"]
    assert [version["model_uri"] for version in versions] == [
        f"models:/vectors/{number}" for number in (1, 2, 3)
    ]
    assert versions[2]["run_id"] == result.run_id
    assert versions[2]["data_fingerprint"] == versions[0]["data_fingerprint"]
    # Whichever wins, the note has both validation scores only if the champion could be loaded.
    (note,) = [note for note in result.notes if "champion" in note]
    assert len(re.findall(r"\d\.\d+", note)) == 2
    assert_embeddings_match(contraray.load("vectors/1"), EXPECTED["embeddings"]["vectors/1"])


@requires_procfs
@pytest.mark.parametrize("name", EXPECTED["unfinished_runs"])
def test_pretrain_resumes_unfinished_run(name, optimizer_steps, mlflow_client):
    run = EXPECTED["unfinished_runs"][name]
    result = contraray.pretrain(**run["call"], in_process=True)
    assert set(optimizer_steps.values()) == {run["steps"] - run["stored_step"]}
    assert result.steps == run["steps"]
    assert result.run_id == run["run_id"]
    assert mlflow_client.get_run(run["run_id"]).info.status == "FINISHED"
    assert result.final_loss == pytest.approx(run["loss"], abs=TOLERANCE["atol"])
    assert_embeddings_match(contraray.load(result.model_uri), run["towers"])


@requires_procfs
def test_pretrain_resumes_unfinished_run_after_cache_clear(optimizer_steps, stored_home):
    run = EXPECTED["unfinished_runs"]["bank"]
    assert list(stored_home.glob("cache/*/manifest.json"))
    command("cache", "clear")
    assert not list(stored_home.glob("cache/*/manifest.json"))
    result = contraray.pretrain(**run["call"], in_process=True)
    assert set(optimizer_steps.values()) == {run["steps"] - run["stored_step"]}
    assert_embeddings_match(contraray.load(result.model_uri), run["towers"])


@requires_procfs
def test_pretrain_rejects_changed_settings_of_unfinished_run():
    call = override_settings(EXPECTED["unfinished_runs"]["queue"]["call"], {"train.seed": 1})
    with pytest.raises(contraray.InputError, match=r"train\.seed"):
        contraray.pretrain(**call, in_process=True)


# Searches


@requires_procfs
def test_tune_returns_finished_search_without_training(optimizer_steps):
    search = EXPECTED["finished_search"]
    result = contraray.tune(**search["call"], in_process=True)
    assert not optimizer_steps
    for field in ("search_id", "model_uri", "run_id", "best", "trials"):
        assert_contains(getattr(result, field), search["result"][field], field)


@requires_procfs
def test_tune_adds_trials_to_finished_search(mlflow_client):
    search = EXPECTED["finished_search"]
    call = override_settings(search["call"], {"search.trials": 5})
    result = contraray.tune(**call, in_process=True)
    assert result.search_id == search["result"]["search_id"]
    trials = {trial["number"]: trial for trial in result.trials}
    assert sorted(trials) == [0, 1, 2, 3, 4]
    assert {trial["status"] for trial in trials.values()} <= {"finished", "stopped"}
    # A trial that ran again would have another duration.
    for stored_trial in search["result"]["trials"]:
        assert_contains(trials[stored_trial["number"]], stored_trial)
    experiment_id = mlflow_client.get_run(result.search_id).info.experiment_id
    query = f"tags.`mlflow.parentRunId` = '{result.search_id}'"
    assert len(mlflow_client.search_runs([experiment_id], query)) == 5


@requires_procfs
def test_tune_resumes_unfinished_trial(optimizer_steps):
    search = EXPECTED["unfinished_search"]
    result = contraray.tune(**search["call"], in_process=True)
    assert set(optimizer_steps.values()) == {search["steps"] - search["stored_step"]}
    assert result.search_id == search["search_id"]
    assert result.best == search["best"]
    assert_embeddings_match(contraray.load(result.model_uri), search["towers"])
