"""`pretrain --set encoder.start_from=MODEL`."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import contraray
from contraray.environment import home
from contraray.evaluation.features import starting_point
from contraray.modalities import reader_for
from contraray.model import Model
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from contraray.training.job import Job
from contraray.workflows.probe import probe
from graphs import communities, molecules, ratings, write_lines, write_tables
from labelled import KINDS, SMALL, data_of, digit_rows, encoder_of, trained
from runs import job_for, pretrain
from support import Silent, assert_identical
from texts import tiny_transformer, titles, translations

pytestmark = pytest.mark.integration


def first_weights(job):
    return Model(job.method().towers, job.config.model_dump(), "cpu")


def new_data(kind, folder):
    """Of other statistics than the parent's, and the same as items for `embed`."""
    if kind == "image":
        np.save(
            folder / "new.npy",
            items := np.random.default_rng(0).integers(99, size=(40, 12, 12, 3), dtype="u1"),
        )
        return folder / "new.npy", items
    if kind == "vector":
        (items := 3 * digit_rows(80).iloc[:, 63::-1] + 1).to_csv(folder / "new.csv", index=False)
        return folder / "new.csv", items
    if kind == "node":
        return write_tables(folder, items := communities(90, seed=1)), items
    items = molecules(40, seed=1) if kind == "graph" else titles(60, seed=1)
    file = write_lines(folder / "new.jsonl", items)
    return file, items if kind == "graph" else [row["text"] for row in items]


@pytest.mark.parametrize("kind", KINDS)
def test_training_starts_as_the_parent_whatever_the_new_data(kind, tmp_path):
    (data, items), parent = new_data(kind, tmp_path), contraray.load(encoder_of(kind))
    job = job_for(data, encoder__start_from=encoder_of(kind))
    start = first_weights(job)
    np.testing.assert_allclose(start.embed(items), parent.embed(items), atol=1e-4)
    assert_identical(start.tower.head.state_dict(), parent.tower.head.state_dict())
    assert job.shards.folder != job_for(data, **SMALL[kind]).shards.folder
    sent = pickle.loads(pickle.dumps(reader_for(job.config)))  # As Ray's tasks get it.
    assert sent.settings == reader_for(job.config).settings


def test_new_words_get_rows_and_count_as_nothing_in_the_baseline(tmp_path):
    rows = [row | {"text": row["text"] + f" quokka{n % 3}"} for n, row in enumerate(titles(60))]
    data, parent = write_lines(tmp_path / "new.jsonl", rows), contraray.load(encoder_of("text"))
    job, texts = job_for(data, encoder__start_from=encoder_of("text")), [r["text"] for r in rows]
    start = first_weights(job)
    old, new = (each.module.table.weight for each in (parent, start))
    assert len(new) > len(old) and new[: len(old)].equal(old) and new[len(old) :].any(1).all()
    baseline = starting_point(start, job.shards, job.config)
    np.testing.assert_allclose(baseline.embed(texts), parent.embed(texts), atol=2e-3)
    assert abs(start.embed(texts) - parent.embed(texts)).max() > 0.02


def test_known_ids_keep_their_vectors_among_new_ones(tmp_path):
    rated = ratings()
    (old := rated[rated.userId < 40]).to_csv(tmp_path / "old.csv", index=False)
    rated[rated.userId >= 20].to_csv(tmp_path / "new.csv", index=False)
    parent = trained(tmp_path / "old.csv", "ratings", steps=3)
    start = first_weights(job_for(tmp_path / "new.csv", encoder__start_from=parent))
    np.testing.assert_allclose(start.embed(old), contraray.load(parent).embed(old), atol=1e-5)
    assert len(start.embed(rated)) == 60 + rated.movieId.nunique()


def test_a_transformers_parent_needs_no_download(tmp_path):
    name, texts = tiny_transformer(tmp_path / "bert"), ["bread soup", "篮球"]
    parent = trained(data_of("text"), "simcse", steps=2, encoder__name=name, train__lr=0.01)
    shutil.rmtree(name)
    start = first_weights(job_for(data_of("text"), encoder__start_from=parent))
    np.testing.assert_allclose(start.embed(texts), contraray.load(parent).embed(texts), atol=1e-5)


def test_each_of_two_towers_starts_from_its_own_parent(tmp_path):
    rows = digit_rows(60).iloc[:, :64].to_numpy()
    pairs = [
        {"left": t["text"], "right": r.tolist()} for t, r in zip(titles(60), rows, strict=True)
    ]
    parents = {"encoder.start_from": encoder_of("text")}
    parents["pair.encoder.start_from"] = encoder_of("vector")
    job = job_for(write_lines(tmp_path / "mixed.jsonl", pairs), "clip", **parents)
    assert job.config.parents == list(parents.values())
    for kind, tower in job.method().towers.items():
        assert_identical(
            tower.encoder.state_dict(), contraray.load(encoder_of(kind)).module.state_dict()
        )
    data = write_lines(tmp_path / "pairs.jsonl", translations(60))
    both = trained(data, "both", "clip", steps=2, **SMALL["text"])
    towers = job_for(data, encoder__start_from=both).method().towers
    assert_identical(towers.state_dict(), contraray.load(both).towers.state_dict())


def test_a_run_resumes_exactly_with_the_parent_gone_and_in_another_home(tmp_path, monkeypatch):
    parent = shutil.copytree(encoder_of("vector"), tmp_path / "parent")
    job = job_for(data_of("vector"), encoder__start_from=str(parent), train__max_steps=20)
    shutil.rmtree(parent)
    monkeypatch.setenv("CONTRARAY_HOME", str(tmp_path / "a worker's"))
    states = []
    for name, stops in {"whole": [None], "broken": [10, None]}.items():
        run = Job(job.config, job.shards, Checkpoints(Location.of(tmp_path / name)))
        for stop in stops:
            run.run(Silent(stop))
        states.append(run.checkpoints.latest().under("method."))
    assert_identical(*states)


def test_the_parent_is_pinned_is_the_baseline_and_tells_runs_apart():
    data, asked = data_of("vector"), {"encoder__start_from": "parent", "train__batch_size": 64}
    first = pretrain(data, "parent", **SMALL["vector"])
    child = pretrain(data, "child", **asked)
    assert contraray.load("child").config.parents == [first.model_uri]
    assert child.table[0][2] == "parent"
    for name in ("knn", "linear", "view_retrieval"):
        assert child.metrics[f"{name}_untrained"] == first.metrics[name]
    assert pretrain(data, "child", **asked).model_uri == child.model_uri

    second = pretrain(data, "parent", train__seed=1, **SMALL["vector"])
    assert job_for(data, **asked).config.parents == [second.model_uri]
    assert pretrain(data, "child", **asked).model_uri == "models:/child/2"
    shutil.rmtree(home() / "parents")
    assert probe(child.model_uri, data).metrics["knn"] == child.metrics["knn"]


def test_what_cannot_start_from_a_parent_says_why(tmp_path):
    def refused(data, message, parent="vector", **settings):
        with pytest.raises(contraray.InputError, match=message):
            job_for(data, encoder__start_from=encoder_of(parent), **settings)

    pd.DataFrame(torch.rand(30, 5).numpy()).add_prefix("q").to_csv(tmp_path / "narrow.csv")
    refused(tmp_path / "narrow.csv", r"can't start from .* takes 64 feature.* here are 5")
    refused(data_of("text"), "encodes vector data, and this is text data")
    refused(data_of("vector"), "encoder.options can't change", **{"encoder.options.width": 8})
    refused(data_of("vector"), "is not the encoder that", encoder__start_hash="a" * 16)
    refused(data_of("image"), "image.size can't change", "image", image__size=16)
    graph = communities(words=True)
    graph["nodes"].columns = graph["nodes"].columns.str.replace("f", "word")
    refused(write_tables(tmp_path / "g", graph), "60 feature.* takes 6", "node")
    bare = write_lines(tmp_path / "a.jsonl", [{"edges": [[0, 1]], "num_nodes": 2}] * 4)
    refused(bare, "takes 2 feature.* each node", "graph")
    own = job_for(data_of("vector"), encoder__start_from=encoder_of("vector"), encoder__head=[7])
    assert first_weights(own).tower.projection_width == 7
