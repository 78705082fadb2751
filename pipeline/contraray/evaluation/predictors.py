"""Probes that are fitted once and asked many times, for any kind of target.

What they choose, they choose by cross-validation among the labels that they were given.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR
from torch import Tensor

from contraray.config.settings import Config
from contraray.evaluation import probes, svm
from contraray.evaluation.targets import Targets
from contraray.evaluation.vectors import Vectors
from contraray.randomness import generator

Predictor = Callable[[Vectors], Tensor]
"""From features to `[records, Targets.width]` outputs."""

_RIDGE_PENALTIES = np.logspace(-4, 3, 8)
_MOST_RIDGE_CHOICE_ROWS = 2000
_NEVER = -30.0
"""The logit of what no known record has."""
_FIXED_SVM_PENALTY = 10


def guessing(targets: Targets) -> Predictor:
    """The commonest class, the tags that most records have, or the mean."""
    if targets.task == "classes":
        row = targets.values.bincount(minlength=targets.width).float()
    else:
        row = targets.values.mean(0) - 0.5 * (targets.task == "tags")
    return lambda vectors: row.expand(vectors.shape[0], -1)


def knn(known: Vectors, targets: Targets, config: Config) -> Predictor:
    def predict(vectors: Vectors) -> Tensor:
        votes = probes.knn_votes(known, targets.values, vectors, config.evaluation.neighbours)
        return F.pad(votes, (0, targets.width - votes.shape[1])) - 0.5 * (targets.task == "tags")

    return predict


@dataclass(frozen=True)
class Linear:
    scaled: Callable[[Vectors], Any]
    weight: Tensor
    bias: Tensor

    def __call__(self, vectors: Vectors) -> Tensor:
        return torch.from_numpy(self.scaled(vectors) @ self.weight.numpy().T) + self.bias


def linear(known: Vectors, targets: Targets, config: Config) -> Linear:
    """Logistic regression, one for each tag; or ridge regression."""
    scaled = probes.scaling_for(known)
    features, truth = scaled(known), targets.values.numpy()
    weight = np.zeros((targets.width, features.shape[1]), np.float32)
    bias = np.full(targets.width, _NEVER, np.float32)
    if targets.task == "quantity":
        features, few = features.astype(np.float64), slice(_MOST_RIDGE_CHOICE_ROWS)
        penalty = RidgeCV(_RIDGE_PENALTIES).fit(features[few], truth[few]).alpha_
        fitted = Ridge(penalty).fit(features, truth)
        weight[:], bias[:] = fitted.coef_, fitted.intercept_
    elif targets.task == "tags":
        bias[truth.all(0)] = -_NEVER
        for tag in np.flatnonzero(np.ptp(truth, axis=0)):
            fitted = probes.logistic(features, truth[:, tag])
            weight[tag], bias[tag] = fitted.coef_[0], fitted.intercept_[0]
    elif targets.varies:
        fitted = probes.logistic(features, truth)
        bias[fitted.classes_] = 0
        with_weights = fitted.classes_[-len(fitted.coef_) :]  # Of two classes, only the second.
        weight[with_weights], bias[with_weights] = fitted.coef_, fitted.intercept_
    else:
        bias[truth[0]] = 0
    return Linear(scaled, torch.from_numpy(weight), torch.from_numpy(bias))


def support_vectors(known: Vectors, targets: Targets, config: Config) -> Predictor:
    """With an RBF kernel, on at most `svm.MOST_GRAPHS` of the labels."""
    seed = config.data.seed
    rows = np.sort(generator(seed, "svm").permutation(len(targets))[: svm.MOST_GRAPHS])
    known, targets = known[rows], targets[rows]
    if not targets.varies:
        return guessing(targets)
    scaled, truth = probes.scaling_for(known), targets.values.numpy()
    features = scaled(known)
    kernel = rbf_kernel(features, gamma=1).astype(np.float64)
    with warnings.catch_warnings(action="ignore"):  # Of its limit on iterations.
        decide = _machines(kernel, truth, targets, seed)
    return lambda vectors: torch.from_numpy(decide(rbf_kernel(scaled(vectors), features, gamma=1)))


def _machines(kernel: Any, truth: Any, targets: Targets, seed: int) -> Callable[[Any], Any]:
    if targets.task == "classes":
        penalty = svm.best_penalty(kernel, truth, np.arange(len(truth)), seed)
        one = svm.machine(penalty).fit(kernel, truth)
        return lambda towards: 1.0 * (one.predict(towards)[:, None] == np.arange(targets.width))
    if targets.task == "quantity":
        mean, deviation = truth.mean(), truth.std()
        one = SVR(kernel="precomputed", C=_FIXED_SVM_PENALTY)
        one.fit(kernel, (truth[:, 0] - mean) / deviation)
        return lambda towards: mean + deviation * one.predict(towards)[:, None]
    varying = np.flatnonzero(np.ptp(truth, axis=0))
    each = {tag: svm.machine(_FIXED_SVM_PENALTY).fit(kernel, truth[:, tag]) for tag in varying}

    def decide(towards: Any) -> Any:
        outputs = np.tile(truth[0] - 0.5, (len(towards), 1))
        for tag, machine in each.items():
            outputs[:, tag] = machine.decision_function(towards)
        return outputs

    return decide


PROBES: dict[str, Callable[[Vectors, Targets, Config], Predictor]] = {
    "knn": knn,
    "linear": linear,
    "svm": support_vectors,
}
