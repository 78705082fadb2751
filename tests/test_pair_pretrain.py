"""The whole job on pairs, in one tower or two."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import contraray
from contraray.evaluation.retrieval import ranks
from contraray.method import Step
from contraray.workflows.embed import embed
from contraray.workflows.probe import probe
from runs import first_batch, job_for, pretrain, published, vectors_in
from support import write
from text_files import SMALL, pyfunc_of
from texts import translations

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(("recipe", "towers"), [(None, ["text"]), ("clip", ["left", "right"])])
def test_pairs_find_each_other_in_one_tower_or_two(files, recipe, towers):
    result = pretrain(files["pairs"], f"pairs-{recipe}", recipe, train__max_steps=100, **SMALL)
    for way in ("left_to_right", "right_to_left"):
        assert (
            result.metrics[f"recall_at_1_{way}"] > 0.8
            and result.metrics[f"mrr_{way}_untrained"] < 0.3
        )
    model, pairs = contraray.load(result.model_uri), pd.DataFrame(translations(30, seed=5))
    assert list(model.towers) == towers
    _, found = model.side("left").search(
        pairs.question, model.side("right").embed(pairs.answer), k=2
    )
    assert np.mean(pairs.answer.to_numpy()[found[:, 0]] == pairs.answer) > 0.8


def test_images_and_captions_share_a_space_in_every_interface(files, tmp_path):
    settings = {
        "encoder.options.width": 8,
        "train.batch_size": 64,
        "evaluation.prompt": "the digit {}",
    }
    result = pretrain(files["captions"], "captions", "clip", train__max_steps=150, **settings)
    assert result.metrics["label_texts"] == result.metrics["recall_at_1_left_to_right"] > 0.8
    assert (
        "label_texts_raw" not in result.metrics and "the digit" in Path(result.report).read_text()
    )
    model, rows = contraray.load("captions"), pd.read_json(files["captions"], lines=True)
    images, texts = model.side("image").embed(rows.image), model.side("text").embed(rows.caption)
    np.testing.assert_allclose(images, [*published(result, tmp_path).values()], atol=1e-4)
    np.testing.assert_allclose(
        pyfunc_of(result).predict({"text": list(rows.caption)}), texts, atol=1e-4
    )
    embed(
        "captions",
        write(tmp_path / "a.txt", "\n".join(rows.caption).encode()),
        tmp_path / "out.parquet",
    )
    np.testing.assert_allclose([*vectors_in(tmp_path / "out.parquet").values()], texts, atol=1e-4)
    scores = probe("captions", files["captions"].parent / "digits", in_process=True).metrics
    assert scores["label_texts"] > 0.8 > scores["label_texts_untrained"] and "knn_raw" in scores


def test_graphs_pair_with_vectors(files):
    result = pretrain(
        files["graphs"], "graph-vector", train__max_steps=60, data__holdout=0.3, **SMALL
    )
    assert result.metrics["mrr_left_to_right"] > result.metrics["mrr_left_to_right_untrained"]
    assert list(contraray.load(result.model_uri).towers) == ["graph", "vector"]


@pytest.mark.parametrize("given", [False, True])
def test_hard_negatives_join_the_batchs_or_stand_alone(files, given):
    settings = {"objective.kind": "cosine-triplet", "negatives.views": "given"} if given else {}
    job = job_for(files["triplets"], negatives__both_directions=False, **SMALL | settings)
    method, batch = job.method(), first_batch(job)
    left, right, hard = (method.towers["text"](view).double() for view in batch.views)
    own, is_real = (left * right).sum(1), batch.views[2]["contents"] != batch.contents[:, 1]
    assert 0 < is_real.sum() < 64
    expected = ((left * hard).sum(1) - own + 1).relu()[is_real]
    if not given:
        others = (
            torch.cat([batch.contents[:, 1], batch.views[2]["contents"]]) != batch.contents[:, 1:]
        )
        terms = (left @ torch.cat([right, hard]).T / 0.05).exp() * others
        expected = (terms.sum(1) + (own / 0.05).exp()).log() - own / 0.05
    loss = method(batch, Step(0, 0))
    assert (loss.sum / loss.count).item() == pytest.approx(expected.mean().item(), rel=1e-4)


def test_a_rank_counts_distinct_keys_takes_any_partner_and_loses_ties():
    queries = torch.tensor([[1.0, 0], [1, 0], [0, 1], [-1, 0]])
    keys = torch.tensor([[0.0, 1], [1, 0], [0, 1], [0, -1]])
    assert ranks(queries, keys, np.array([5, 5, 6, 7]), np.array([1, 2, 1, 3])).tolist() == [
        1,
        1,
        1,
        2,
    ]
