"""Small graphs with flipped edges: each flip removes an edge, or joins two nodes that had none.

A graph gets flips in proportion to its edges. Its degree features follow them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contraray.batch import Inputs
from contraray.modalities.graph.adjacency import Edges, Pairs, pairs_of
from contraray.modalities.graph.encoding import DEGREE_WIDTH, degree_features
from contraray.modalities.graph.views import Packed, share_of
from contraray.modalities.perturbations import Subject, margins
from contraray.ragged import draws_for, offsets_of
from contraray.randomness import Keys, derive

_ROUNDS, _TRIES = 4, 8


def flipped(edges: Edges, flips: Pairs) -> Edges:
    """`edges` holds each once. New ones have a weight of 1, and features of zero."""
    present = pairs_of(edges.first, edges.second)
    new = np.setdiff1d(flips, present)
    return edges.take(~np.isin(present, flips)).plus(new >> 32, new & 0xFFFFFFFF)


def random_edges(subject: Subject, share: float) -> Iterator[Any]:
    for collated, keys in subject.runs():
        graphs = Packed.of(collated)
        flips = _proposed(graphs, share_of(graphs.edge_counts, share, keys, "flips"), keys)
        yield subject.describe(_view(subject, graphs, flips))


def adversarial_edges(subject: Subject, share: float) -> Iterator[Any]:
    """A greedy search that only asks the probe, so it suits any encoder. In each round a graph
    tries several random flips, and keeps those that cut its true class's margin most."""
    classes, start = subject.classes(), 0
    for collated, keys in subject.runs():
        graphs, own = Packed.of(collated), classes[start : (start := start + len(keys))]
        allowed, owners = share_of(graphs.edge_counts, share, keys, "flips"), graphs.owners
        flips = np.empty(0, np.int64)
        lowest = margins(subject.logits(subject.describe(_view(subject, graphs, flips))), own)[0]
        for turn in range(min(_ROUNDS, int(allowed.max()))):
            counts, earlier = (allowed + _ROUNDS - 1 - turn) // _ROUNDS, flips
            for attempt in range(_TRIES):
                proposed = _proposed(graphs, counts, derive(keys, "try", turn, attempt))
                tried = np.union1d(earlier, proposed)
                logits = subject.logits(subject.describe(_view(subject, graphs, tried)))
                margin = margins(logits, own)[0]
                is_worse, lowest = margin < lowest, np.minimum(margin, lowest)
                kept = flips[~is_worse[owners[flips >> 32]]]
                flips = np.concatenate([kept, tried[is_worse[owners[tried >> 32]]]])
        yield subject.describe(_view(subject, graphs, flips))


def _proposed(graphs: Packed, counts: NDArray[np.int64], keys: Keys) -> Pairs:
    """Each is as likely one of the graph's edges as any two of its nodes."""
    owners, edges = np.repeat(np.arange(len(counts)), counts), graphs.edge_counts
    kind, edge, u, v = (draws_for(counts, keys, name) for name in ("kind", "edge", "u", "v"))
    sizes, starts = graphs.sizes[owners], offsets_of(graphs.sizes)[owners]
    first = (u * sizes).astype(np.int64)
    second = (first + 1 + (v * (sizes - 1)).astype(np.int64)) % sizes
    chosen = offsets_of(edges)[owners] + (edge * edges[owners]).astype(np.int64)
    present = pairs_of(graphs.edges.first[chosen], graphs.edges.second[chosen])
    return np.where(kind < 0.5, present, pairs_of(starts + first, starts + second))


def _view(subject: Subject, graphs: Packed, flips: Pairs) -> Inputs:
    edges, features = flipped(graphs.edges, flips), graphs.features
    if subject.modality.preprocessing["degrees"]:
        degrees = np.bincount(np.concatenate(edges[:2]), minlength=len(features))
        features = np.hstack([features[:, :-DEGREE_WIDTH], degree_features(degrees)])
    return graphs._replace(features=features, edges=edges).view()


PERTURBATIONS = {"random_edges": random_edges, "adversarial_edges": adversarial_edges}
