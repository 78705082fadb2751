"""Classifiers on frozen features. Their settings are fixed, so no label ever chooses one."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from joblib import Parallel, delayed
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController
from torch import Tensor

from contraray.evaluation.vectors import Vectors, cosines
from contraray.nearest import Index
from contraray.randomness import generator

KNN_TEMPERATURE = 0.1
LINEAR_DRAWS = 3
FEWEST_LABELS_A_CLASS = 5
_THREADS = ThreadpoolController()
_MOST_FITS_AT_ONCE = 5
_INVERSE_PENALTY = 30
_SIMILARITIES_AT_ONCE = 1 << 24


def knn_accuracy(known: Tensor, labels: Tensor, queries: Tensor, truth: Tensor, k: int) -> float:
    return (knn_votes(known, labels, queries, k).argmax(1) == truth).double().mean().item()


def knn_votes(known: Vectors, labels: Tensor, queries: Vectors, k: int) -> Tensor:
    """The `k` nearest by cosine vote, each with weight `e^{s/0.1}`: for their class numbers or,
    if `labels` has columns, for the weighted mean of their rows."""
    similarity, nearest = _nearest(known, queries, min(k, len(labels)))
    weights = (similarity / KNN_TEMPERATURE).exp()
    if labels.ndim == 1:
        ballot = weights.new_zeros(len(weights), int(labels.max()) + 1)
        return ballot.scatter_add_(1, labels[nearest], weights)
    shares = F.normalize(weights, p=1).to(labels.dtype)
    return F.embedding_bag(nearest, labels, per_sample_weights=shares, mode="sum")


def _nearest(known: Vectors, queries: Vectors, k: int) -> Iterable[Tensor]:
    if isinstance(known, Tensor):
        return map(torch.from_numpy, Index(known).search(queries, k))
    size = max(1, _SIMILARITIES_AT_ONCE // known.shape[0])
    runs = (queries[start : start + size] for start in range(0, queries.shape[0], size))
    return map(torch.cat, zip(*(cosines(run, known).topk(k) for run in runs), strict=True))


def label_draws(
    labels: NDArray[np.int64],
    share: float,
    seed: int,
    fewest: int = FEWEST_LABELS_A_CLASS,
    count: int = LINEAR_DRAWS,
) -> list[NDArray[np.int64]]:
    """Seeded samples of the rows, each with `share` of every class, or `fewest` if that is more."""
    classes = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
    sizes = [max(fewest, round(share * len(rows))) for rows in classes]
    draws = []
    takes_all = all(size >= len(rows) for size, rows in zip(sizes, classes, strict=True))
    for draw in range(1 if takes_all else count):
        random = generator(seed, "labels", draw)
        draws.append(
            np.concatenate([random.permutation(r)[:n] for r, n in zip(classes, sizes, strict=True)])
        )
    return draws


def spread_of(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Their centre, and their root mean square distance from it."""
    centre = vectors.mean(0)
    return centre, (vectors - centre).square().sum(1).mean().sqrt().clamp(min=1e-12)


def scaling_for(known: Vectors) -> Callable[[Vectors], Any]:
    """To features of mean length 1. Dense ones are centred first."""
    if isinstance(known, Tensor):
        centre, scale = spread_of(known)
        return lambda vectors: ((vectors - centre) / scale).numpy()
    used = np.unique(known.indices)
    return lambda vectors: vectors[:, used]


@contextlib.contextmanager
def fitting() -> Iterator[None]:
    """NumPy and SciPy each have their own BLAS threads, which spin while the other's work: L-BFGS
    is several times quicker with none. The warnings are of rare classes, or slow convergence."""
    with warnings.catch_warnings(action="ignore"), _THREADS.limit(limits=1, user_api="blas"):
        yield


def side_by_side(fit: Callable[..., Any], cases: Iterable[Sequence[Any]]) -> list[Any]:
    """Each fit has one thread, so its result doesn't depend on how many run at once."""
    with fitting():
        threads = Parallel(min(_MOST_FITS_AT_ONCE, torch.get_num_threads()), prefer="threads")
        return threads(delayed(fit)(*case) for case in cases)


def logistic(features: Any, labels: NDArray[Any]) -> LogisticRegression:
    with fitting():
        return LogisticRegression(C=_INVERSE_PENALTY, max_iter=300).fit(features, labels)


def linear_accuracy(known: Vectors, labels: Tensor, queries: Vectors, truth: Tensor) -> float:
    scaled = scaling_for(known)
    return float(logistic(scaled(known), labels.numpy()).score(scaled(queries), truth.numpy()))
