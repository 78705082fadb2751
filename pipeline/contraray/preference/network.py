"""The `contrastive` scorer's network, its triplet loss and its training.

`f(x) = x + relu(x·A + b)·B`, with `B` zero at first. So an untrained network scores as the baseline
does, and a few judgements can only bend that ranking, never replace it with noise.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from contraray.config.rerank import Rerank
from contraray.preference.candidates import Vectors, unit
from contraray.randomness import generator

_MOMENTUM = 0.9
_ROWS_AT_ONCE = 1024
_blas = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """How BLAS splits a product among threads changes its last bits, and these are too small to
    gain from more."""
    with _blas().limit(limits=1, user_api="blas"):
        yield


class Network(NamedTuple):
    inner: Vectors
    bias: Vectors
    outer: Vectors

    @staticmethod
    def untrained(size: int, settings: Rerank) -> "Network":
        width, random = settings.width, generator(settings.seed, "preference network")
        inner = random.standard_normal((size, width), np.float32) / np.float32(width**0.5)
        return Network(inner, np.zeros(width, np.float32), np.zeros((width, size), np.float32))

    def layers(self, vectors: Vectors) -> tuple[np.ndarray, np.ndarray]:
        hidden = np.maximum(vectors @ self.inner + self.bias, 0)
        return hidden, vectors + hidden @ self.outer

    def similarities(self, vectors: Vectors, user: Vectors) -> Vectors:
        """`s(f(p), f(u))` for each row `p`."""
        target = unit(self.layers(user)[1])
        chunks = (vectors[at : at + _ROWS_AT_ONCE] for at in range(0, len(vectors), _ROWS_AT_ONCE))
        return np.concatenate([unit(self.layers(chunk)[1]) @ target for chunk in chunks])


class Triplets(NamedTuple):
    """Every (user, liked, disliked) combination, for each of some users."""

    vectors: Vectors
    """`[users, 1 + likes + dislikes, size]`: each user's own vector, then the items'."""
    likes: int


def gradient(network: Network, triplets: Triplets, settings: Rerank) -> Network:
    """Of the mean of `max(0, c(u, disliked) − c(u, liked) + margin)`, where the closeness `c` is
    the cosine of the network's outputs or, for the Euclidean loss, minus their distance."""
    shape = triplets.vectors.shape
    inputs = triplets.vectors.reshape(-1, shape[2])
    hidden, outputs = network.layers(inputs)
    lengths = np.linalg.norm(outputs, axis=1).clip(1e-6).reshape(*shape[:2], 1)
    units = outputs.reshape(shape) / lengths
    users, items = units[:, :1], units[:, 1:]
    cosines = (items @ users.mT)[..., 0]

    if settings.loss == "cosine":
        slopes = _hinge_slopes(cosines, triplets.likes, settings.margin)
    else:
        distances = np.sqrt((2 - 2 * cosines).clip(1e-6))
        slopes = _hinge_slopes(-distances, triplets.likes, settings.margin) / distances
    by_unit = np.concatenate([slopes[:, None] @ items, slopes[..., None] * users], axis=1)
    along = (by_unit * units).sum(2, keepdims=True)
    by_output = ((by_unit - along * units) / lengths).reshape(outputs.shape)
    by_hidden = by_output @ network.outer.T * (hidden > 0)
    return Network(inputs.T @ by_hidden, by_hidden.sum(0), hidden.T @ by_output)


def _hinge_slopes(closeness: Vectors, likes: int, margin: float) -> Vectors:
    """An item's slope is the number of its triplets that break the margin. One sort counts them,
    where comparing each like with each dislike would take the square of the feedback."""
    users, items = closeness.shape
    order = np.argsort(closeness - margin * (np.arange(items) < likes), axis=1, kind="stable")
    is_like = order < likes
    likes_below, dislikes_above = is_like.cumsum(1), items - likes - (~is_like).cumsum(1)
    slopes = np.empty_like(closeness)
    np.put_along_axis(slopes, order, np.where(is_like, -dislikes_above, likes_below), axis=1)
    return slopes / (users * likes * (items - likes))


@one_thread()
def trained(start: Network, batches: Iterable[Triplets], lr: float, settings: Rerank) -> Network:
    """One step of SGD with momentum for each batch. Unlike Adam's, the effect of its steps on unit
    vectors doesn't grow with their size, so one rate suits any encoder."""
    network = Network(*(weights.copy() for weights in start))
    velocities = [np.zeros_like(weights) for weights in start]
    for batch in batches:
        slopes = gradient(network, batch, settings)
        for weights, velocity, slope in zip(network, velocities, slopes, strict=True):
            velocity *= _MOMENTUM
            velocity += slope
            weights -= lr * velocity
    return network
