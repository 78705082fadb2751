"""Scores of pairs: finding each side from the other, and agreeing with given similarities."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from scipy.stats import spearmanr

from contraray.evaluation.features import Describer, Features
from contraray.evaluation.scores import Score
from contraray.evaluation.vectors import Vectors, cosines, paired_cosines
from contraray.reading.cells import as_numbers
from contraray.storage import scratch_folder

TOPS = (1, 10)
_QUERIES_AT_ONCE = 1024
_MOST_LABEL_TEXTS = 1000


def ranks(
    queries: Vectors, keys: Vectors, asking: NDArray[Any], offered: NDArray[Any]
) -> NDArray[Any]:
    """The rank, from 1, of each query's best partner among the distinct keys.

    `asking` and `offered` are each pair's two hashes. A query's partners are those of any pair that
    has its content. A tie counts against it.
    """
    _, firsts, key_of = np.unique(offered, return_index=True, return_inverse=True)
    _, query_of = np.unique(asking, return_inverse=True)
    keys, found = keys[firsts], []
    for start in range(0, len(asking), _QUERIES_AT_ONCE):
        run = slice(start, start + _QUERIES_AT_ONCE)
        is_partner = np.zeros((len(query_of[run]), len(firsts)), bool)
        rows, pairs = np.nonzero(query_of[run, None] == query_of)
        is_partner[rows, key_of[pairs]] = True
        similarity = cosines(queries[run], keys).numpy()
        best = np.where(is_partner, similarity, -np.inf).max(1, keepdims=True)
        found.append(1 + (~(similarity < best) & ~is_partner).sum(1))
    return np.concatenate(found)


def retrieval_scores(
    sides: list[Features], contents: NDArray[Any], kinds: list[str]
) -> list[Score]:
    scores = []
    for name, (a, b) in {"left_to_right": (0, 1), "right_to_left": (1, 0)}.items():
        found = {
            k: ranks(sides[a].vectors[k], sides[b].vectors[k], contents[:, a], contents[:, b])
            for k in kinds
        }
        count = len(np.unique(contents[:, b]))
        way = f"{name.replace('_', ' ')}, among {count:,}"
        for top in (top for top in TOPS if top < count):
            values = {kind: float(np.mean(each <= top)) for kind, each in found.items()}
            scores.append(Score(f"recall_at_{top}_{name}", f"recall@{top}, {way}", values))
        values = {kind: float(np.mean(1 / each)) for kind, each in found.items()}
        scores.append(Score(f"mrr_{name}", f"MRR, {way}", values, is_share=False, judged=True))
    return scores


def given_similarities(records: pa.Table) -> NDArray[np.float32] | None:
    """The labels as numbers, if they all are and they take more than two values."""
    numbers = as_numbers(records["label"])
    if numbers is None or np.isnan(numbers).any() or len(np.unique(numbers)) < 3:
        return None
    return numbers[:, 0]


def spearman(sides: list[Features], given: NDArray[Any], kinds: list[str]) -> Score:
    found = {kind: paired_cosines(*(side.vectors[kind] for side in sides)) for kind in kinds}
    values = {
        kind: float(spearmanr(each.numpy(), given).statistic) if each.std() > 0 else 0.0
        for kind, each in found.items()
    }
    return Score("spearman", "Spearman correlation with the given scores", values, judged=True)


def label_text_scores(items: Features, texts: Describer, prompt: str) -> list[Score]:
    """Each item takes the label whose text is nearest. Labels that are numbers say nothing."""
    items = items.labelled()
    names = sorted(set(items.records["label"].to_pylist()))
    if not 1 < len(names) <= _MOST_LABEL_TEXTS or as_numbers(items.records["label"]) is not None:
        return []
    with scratch_folder() as folder:
        prompts = [prompt.replace("{}", name) for name in names]
        records = pa.concat_tables(texts.modality.pack(prompts, folder))
    (truth,) = items.classes()
    values = {
        kind: (cosines(items.vectors[kind], torch.from_numpy(embedder(records))).argmax(1) == truth)
        .double()
        .mean()
        .item()
        for kind, embedder in texts.embedders.items()
    }
    return [
        Score(
            "label_texts",
            f"accuracy by the nearest of {len(names)} label texts",
            values,
            judged=True,
        )
    ]
