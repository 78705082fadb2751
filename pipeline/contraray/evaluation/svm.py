"""The protocol for whole graphs: an RBF SVM whose `C` is chosen by inner cross-validation."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.svm import SVC
from torch import Tensor

from contraray.evaluation.probes import side_by_side

FOLDS = 10
MOST_GRAPHS = 5000
"""The kernel is held whole."""
_INNER_FOLDS = 3
_PENALTIES = (0.1, 1, 10, 100, 1000)
_MOST_ITERATIONS = 200_000
"""Where features can't tell the classes apart, a large `C` would take minutes, and lose."""

Rows = NDArray[np.int64]


def rbf_kernel(vectors: Tensor) -> NDArray[np.float64]:
    """`e^{−‖a − b‖²/v}`, with `v` the total variance, which uses no label."""
    centred = (vectors - vectors.mean(0)).double()
    lengths = centred.square().sum(1)
    squares = torch.addmm(lengths[:, None] + lengths, centred, centred.T, alpha=-2).clamp_(min=0)
    return squares.div_(-lengths.mean().clamp(min=1e-12)).exp_().numpy()


def cross_validated(kernel: NDArray[Any], labels: Rows, seed: int) -> NDArray[np.bool_]:
    """Whether each record is classed rightly by the folds that don't hold it."""
    folds = list(_folds(labels, FOLDS, seed))
    found = side_by_side(predict, ((kernel, labels, *fold, seed) for fold in folds))
    guesses = np.empty_like(labels)
    guesses[np.concatenate([asked for _, asked in folds])] = np.concatenate(found)
    return guesses == labels


def predict(kernel: NDArray[Any], labels: Rows, known: Rows, asked: Rows, seed: int) -> Rows:
    return _guesses(kernel, labels, known, asked, [best_penalty(kernel, labels, known, seed)])[0]


def best_penalty(kernel: NDArray[Any], labels: Rows, known: Rows, seed: int) -> float:
    right = np.zeros(len(_PENALTIES))
    for fitted, checked in _folds(labels[known], _INNER_FOLDS, seed):
        guesses = _guesses(kernel, labels, known[fitted], known[checked], _PENALTIES)
        right += (guesses == labels[known[checked]]).sum(1)
    return _PENALTIES[right.argmax()]


def machine(penalty: float) -> SVC:
    return SVC(C=penalty, kernel="precomputed", max_iter=_MOST_ITERATIONS)


def _guesses(
    kernel: NDArray[Any], labels: Rows, known: Rows, asked: Rows, penalties: Iterable[float]
) -> Rows:
    if len(np.unique(labels[known])) < 2:
        return np.array([np.full(len(asked), labels[known[0]]) for _ in penalties])
    among, towards = (kernel.take(rows, 0).take(known, 1) for rows in (known, asked))
    return np.array([machine(c).fit(among, labels[known]).predict(towards) for c in penalties])


def _folds(labels: Rows, count: int, seed: int) -> list[tuple[Rows, Rows]]:
    if len(labels) < 2:
        return []
    kind = StratifiedKFold if np.bincount(labels).max() >= count else KFold
    with warnings.catch_warnings(action="ignore"):  # Of classes smaller than the number of folds.
        return list(
            kind(min(count, len(labels)), shuffle=True, random_state=seed).split(labels, labels)
        )
