"""Link prediction on edges that were held out before pretraining. An edge's score is the dot
product of its ends' embeddings for users and items, and their cosine otherwise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from torch import Tensor

from contraray.contrast.products import dot_products
from contraray.evaluation.scores import KINDS, Score, for_each_kind
from contraray.modalities.graph.adjacency import pairs_of
from contraray.modalities.node.store import Store
from contraray.ragged import spread
from contraray.randomness import generator

TOP = 20
_MOST_EDGES = 10_000
_MOST_USERS = 2000
_ITEMS_AT_ONCE = 8192

Embed = Callable[[str, NDArray[np.int64]], Tensor]
"""From a kind of features and some nodes, to their vectors."""


def link_scores(
    store: Store, held_out: NDArray[Any], embed: Embed, seed: int, kinds: Sequence[str] = KINDS
) -> list[Score]:
    if not len(held_out):
        return []
    random = generator(seed, "links")
    held_out = held_out.astype(np.int64)
    if store.users:
        return [_recall(store, embed, held_out, random, kinds)]
    real = random.permutation(held_out)[:_MOST_EDGES]
    drawn = random.integers(len(store), size=(2 * len(real), 2))
    fake = drawn[~_are_linked(store, held_out, drawn)][: len(real)]
    if not len(fake):
        return []
    pairs = np.concatenate([real, fake])

    def area(kind: str) -> tuple[float]:
        cosines = F.cosine_similarity(embed(kind, pairs[:, 0]), embed(kind, pairs[:, 1]))
        return (roc_auc_score(np.arange(len(pairs)) < len(real), cosines.numpy()),)

    title = f"AUC of {len(real):,} held-out edges"
    return [Score("link_auc", title, for_each_kind(area, kinds)[0], judged=True)]


def _neighbours(store: Store, nodes: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]]:
    owners, places = spread(store.counts[nodes])
    return owners, store.neighbours[store.offsets[nodes][owners] + places]


def _are_linked(store: Store, held_out: NDArray[Any], pairs: NDArray[Any]) -> NDArray[np.bool_]:
    owners, neighbours = _neighbours(store, pairs[:, 0])
    linked = np.isin(pairs_of(*pairs.T), pairs_of(*held_out.T))
    linked[owners[neighbours == pairs[owners, 1]]] = True
    return linked | (pairs[:, 0] == pairs[:, 1])


def _recall(
    store: Store,
    embed: Embed,
    held_out: NDArray[np.int64],
    random: np.random.Generator,
    kinds: Sequence[str],
) -> Score:
    """Each user ranks every item that they have no training edge to."""
    users = np.sort(random.permutation(np.unique(held_out[:, 0]))[:_MOST_USERS])
    wanted = held_out[np.isin(held_out[:, 0], users)]
    wanted_by = users.searchsorted(wanted[:, 0])
    seen_by, seen = _neighbours(store, users)

    def recall(score: Callable[[NDArray[np.int64]], Tensor]) -> float:
        best, items = torch.empty(len(users), 0), torch.empty(len(users), 0, dtype=torch.long)
        for first in range(store.users, len(store), _ITEMS_AT_ONCE):
            run = np.arange(first, min(first + _ITEMS_AT_ONCE, len(store)))
            scores, here = score(run), (seen >= first) & (seen <= run[-1])
            scores[seen_by[here], seen[here] - first] = -torch.inf
            scores = torch.cat([best, scores], dim=1)
            best, places = scores.topk(min(TOP, scores.shape[1]))
            items = torch.cat([items, torch.tensor(run).expand(len(users), -1)], 1).gather(
                1, places
            )
        found = (items.numpy()[wanted_by] == wanted[:, 1:]).any(1)
        return float(np.mean(np.bincount(wanted_by, found) / np.bincount(wanted_by)))

    def by_embedding(kind: str) -> tuple[float]:
        queries = embed(kind, users)
        return (recall(lambda run: dot_products(queries, embed(kind, run))),)

    popular = recall(lambda run: torch.tensor(store.counts[run]).float().repeat(len(users), 1))
    title = f"Recall@{TOP} of {len(users):,} users (popularity: {popular:.1%})"
    (values,) = for_each_kind(by_embedding, kinds)
    return Score(f"recall_at_{TOP}", title, values, judged=True, rivals={"popularity": popular})
