"""The whole job on text, and its encoders."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import contraray
from contraray.networks.row_table import RowTable
from contraray.networks.sparse import Sparse
from contraray.training.sparse_rows import RowAdagrad
from contraray.workflows.embed import embed
from contraray.workflows.probe import probe
from graphs import write_lines
from runs import job_for, pretrain, published, vectors_in
from support import state_of, write
from text_files import SMALL, pyfunc_of
from texts import tiny_transformer, titles

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def text_run(files):
    return pretrain(files["text"], "titles", train__max_steps=100, data__holdout=0.3, **SMALL)


def test_topics_are_learned_and_shown_beside_tf_idf(text_run):
    metrics = text_run.metrics
    assert (
        metrics["linear_10"] > 0.97 > metrics["linear_10_untrained"]
        and metrics["linear_100_raw"] > 0.9
    )
    assert "linear_1000" in metrics and text_run.table[0][-1] == "TF-IDF"
    assert "篮球" in Path(text_run.report).read_text("utf-8")


def test_every_interface_gives_the_published_embeddings(text_run, files, tmp_path):
    texts, model = [row["text"] for row in titles(600)], contraray.load("titles")
    table = state_of(text_run.model_dump())["method.towers.text.encoder.table.weight"]
    assert torch.equal(model.module.table.weight, table)
    embed("titles", files["text"], tmp_path / "out.parquet")
    for found in (
        [*vectors_in(tmp_path / "out.parquet").values()],
        model.embed(texts),
        np.concatenate([model.embed(text) for text in texts]),
        pyfunc_of(text_run).predict(pd.DataFrame({"text": texts, "other": 1})),
    ):
        np.testing.assert_allclose(found, [*published(text_run, tmp_path).values()], atol=1e-4)


def test_unseen_words_and_the_ends_of_long_texts_count(text_run):
    model = contraray.load("titles")
    topics = model.embed(["篮球 比赛 教练", "股票 银行 投资", "bread soup onion"])
    unseen = model.embed(["篮球队员", "股债", "tomatoes buttery", "ж " * 100_000 + "soup " * 300])
    assert (unseen @ topics.T).argmax(1).tolist() == [0, 1, 2, 2]
    assert np.linalg.norm(model.embed("ж")) == pytest.approx(1)
    with pytest.raises(contraray.InputError, match="Item 1: it is empty"):
        model.embed(["a", " "])


def test_users_text_stays_text_in_the_report():
    rows = [{"text": f"<script>alert({n})</script> {{{{ 7 * 7 }}}}"} for n in range(40)]
    page = Path(pretrain(rows, "markup", **SMALL).report).read_text("utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page and "{{ 7 * 7 }}" in page


def test_the_dictionary_and_the_vocabularys_cap_travel_with_the_model(files, tmp_path):
    words = write(tmp_path / "words.txt", "篮球比赛 1000000\n".encode())
    synonyms = write(tmp_path / "synonyms.txt", "bread, loaf\n篮球 足球\n".encode())
    settings = {
        "text.dictionary": str(words),
        "text.synonyms": str(synonyms),
        "text.vocabulary": 50,
    }
    result = pretrain(files["text"], "dictionary", **SMALL | settings)
    words.unlink(), synonyms.unlink()
    model = contraray.load(result.model_uri)
    assert len(model.module.table.weight) == 51
    assert len(next(model.tower.modality.pack("篮球比赛", None))["sizes"][0].as_py()) == 1
    assert probe(result.model_uri, files["text"], in_process=True).metrics["linear_10"] > 0.4


@pytest.mark.parametrize("in_order", [True, False])
def test_a_table_gets_the_dense_gradient_and_adagrad_moves_only_its_rows(in_order):
    torch.manual_seed(0)
    table, dense = (
        RowTable(9, 4, 1.0),
        torch.tensor([[0, 2, 0, 0, 1, 0, 0, 0, 0], [0, 3.0] + [0] * 7]),
    )
    bags = Sparse(
        torch.tensor([0, 3, 4]), torch.tensor([4, 1, 1, 1]), torch.tensor([1.0, 1, 1, 3]), 9
    )
    table(bags, bags.columns).sin().sum().backward()
    (expected,) = torch.autograd.grad((dense @ table.weight).sin().sum(), table.weight)
    torch.testing.assert_close(table.weight.grad.to_dense(), expected)
    if not in_order:  # As a GPU leaves the gradients of several passes.
        rows, shares = torch.tensor([4, 1, 4]), torch.tensor([[0.25], [1], [0.75]])
        table.weight.grad = torch.sparse_coo_tensor(rows[None], shares * expected[rows], (9, 4))
    before = table.weight.detach().clone()
    RowAdagrad([{"params": [table.weight]}], 0.1).step()
    step = 0.1 * expected / expected.square().mean(1, keepdim=True).sqrt().clamp(min=1e-9)
    torch.testing.assert_close(table.weight.detach(), before - step)


@pytest.mark.parametrize(
    ("kind", "shares_rows"),
    [("bert", True), ("roberta", True), ("mpnet", None), ("deberta-v2", None)],
)
@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_a_packed_transformer_is_the_padded_one(kind, shares_rows, pooling, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    folder = tiny_transformer(tmp_path, kind)
    texts = [" ".join(row["text"].split()[: 1 + n % 7]) for n, row in enumerate(titles(40))]
    job = job_for(texts, "simcse", encoder={"name": folder, "options": {"pooling": pooling}})
    model = contraray.model.Model(job.method().towers, {})
    assert shares_rows is None or model.module.first_position is not None
    padded = AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    hidden = AutoModel.from_pretrained(folder)(padded.input_ids, padded.attention_mask)[0]
    weights = F.normalize(padded.attention_mask.float(), p=1)[..., None]
    expected = hidden[:, 0] if pooling == "cls" else (hidden * weights).sum(1)
    np.testing.assert_allclose(model.embed(texts), expected.detach(), atol=1e-4)


def test_simcse_spends_little_on_padding_and_needs_no_hub_once_trained(files, tmp_path):
    folder = tiny_transformer(tmp_path / "bert")
    result = pretrain(files["text"], "simcse", "simcse", encoder__name=folder)
    shutil.rmtree(folder)
    model, sizes = contraray.load(result.model_uri), []
    model.module.model.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0]))
    found = model.embed([row["text"] for row in titles(600)])
    np.testing.assert_allclose(found, [*published(result, tmp_path).values()], atol=1e-4)
    assert torch.cat([each.flatten() for each in sizes]).eq(0).float().mean() < 0.12
    halves = ["bread " * 60, "soup " * 60]
    np.testing.assert_allclose(
        model.embed("".join(halves))[0], model.embed(halves).mean(0), atol=1e-4
    )


def test_scored_pairs_give_spearman(text_run, tmp_path):
    rows = titles(90, seed=1)
    pairs = [
        {
            "sentence1": a["text"],
            "sentence2": b["text"],
            "score": 4 * (a["label"] == b["label"]) + n / 99,
        }
        for n, (a, b) in enumerate(
            zip(rows, sorted(rows, key=lambda row: row["label"]), strict=True)
        )
    ]
    scores = probe("titles", write_lines(tmp_path / "a.jsonl", pairs), in_process=True)
    from scipy.stats import spearmanr

    left, right = (
        contraray.load("titles").embed([p[f"sentence{n}"] for p in pairs]) for n in (1, 2)
    )
    expected = spearmanr((left * right).sum(1), [p["score"] for p in pairs]).statistic
    assert scores.metrics["spearman"] == pytest.approx(expected, abs=1e-4) and expected > 0.5
    assert {"spearman_untrained", "spearman_raw"} <= scores.metrics.keys()
