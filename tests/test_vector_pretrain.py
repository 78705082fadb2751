"""The whole job on vectors, and CPC on sequences."""

import numpy as np
import pandas as pd
import pytest
import torch

import contraray
from contraray.workflows.embed import embed
from runs import first_batch, job_for, pretrain, published, vectors_in
from text_files import SMALL, pyfunc_of

pytestmark = pytest.mark.integration


def test_vectors_are_learned_and_read_by_their_columns_names(files, digits, tmp_path):
    result = pretrain(files["vector"], "rows", train__max_steps=100, **SMALL)
    assert (
        result.metrics["knn"] > 0.8
        and result.metrics["view_retrieval"] > result.metrics["view_retrieval_untrained"]
    )
    model, frame = contraray.load("rows"), pd.read_csv(files["vector"]).iloc[:, ::-1]
    frame.to_csv(tmp_path / "turned.csv", sep=";", decimal=",", float_format="%.1f")
    embed("rows", tmp_path / "turned.csv", tmp_path / "out.parquet")
    rows = digits[0][:600].reshape(-1, 64)
    for found in (
        model.embed(rows),
        np.concatenate([model.embed(row) for row in rows]),
        pyfunc_of(result).predict(frame),
        [*vectors_in(tmp_path / "out.parquet").values()],
    ):
        np.testing.assert_allclose(found, [*published(result, tmp_path).values()], atol=1e-4)
    with pytest.raises(contraray.InputError, match=r"63 feature.* takes 64"):
        model.embed(rows[:, 1:])


def test_an_array_with_negative_numbers_is_vectors_and_a_bad_row_is_listed(tmp_path):
    values = np.random.default_rng(0).normal(size=(50, 64))
    values[7, 3] = np.nan
    np.savez(tmp_path / "a.npz", embeddings=values, labels=np.arange(50) % 2)
    job = job_for(tmp_path / "a.npz")
    assert job.config.modality == "vector"
    assert job.shards.skipped() == [
        {"id": "embeddings:7", "reason": "its feature 3 is missing, infinite or not a number"}
    ]


def test_cpc_predicts_from_the_past_alone(files):
    job = job_for(files["waves"], "cpc", **SMALL)
    batch, encoder = first_batch(job), job.method().towers["vector"].encoder.eval()
    (view,) = batch.views
    predictions, futures, owners = encoder.past_and_future(view, batch.seeds)
    latents, length = encoder.latents(view), int(view["host_starts"][1])
    states = encoder.gru(latents[:length])[0]
    assert (owners == 0).sum() == length - 1
    skips = []
    for step in range(length - 1):
        (later,) = (latents == futures[step]).all(1).nonzero()[:, 0].tolist()
        skips.append(later - step - 1)
        torch.testing.assert_close(
            predictions[step], encoder.predictors(states[step]).view(4, -1)[skips[-1]]
        )
    assert set(skips) == {0, 1, 2, 3}


@pytest.mark.parametrize(("data", "score"), [("waves", "linear"), ("text", "linear_10")])
def test_cpc_beats_its_untrained_encoder(files, data, score):
    result = pretrain(
        files[data], f"cpc-{data}", "cpc", train__max_steps=150, data__holdout=0.3, **SMALL
    )
    assert result.metrics[score] > result.metrics[f"{score}_untrained"]
