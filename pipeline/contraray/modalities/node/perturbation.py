"""One graph with flipped edges. The probe was fitted before the flips, and is asked after them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from contraray.modalities.graph.adjacency import Edges, Pairs, pairs_of
from contraray.modalities.graph.perturbation import flipped
from contraray.modalities.node.store import FOLDER, INDEX, NODES, Store, Writer
from contraray.modalities.perturbations import Subject, margins
from contraray.ragged import offsets_of, spread
from contraray.randomness import generator
from contraray.storage import scratch_folder

_PARTNERS = 0.02
"""The share of the nodes, those that pull hardest towards a class, that an adversary links to."""


def random_edges(subject: Subject, share: float) -> Iterator[Any]:
    """Half of the flips remove an edge. The others join any two nodes, or a user and an item."""
    store, random = _store(subject), generator(subject.seed, "flips")
    edges = _edges(store)
    chosen = random.permutation(len(edges.first))[: round(share * len(edges.first))]
    removed, count = edges.take(chosen[::2]), len(chosen[1::2])
    first = random.integers(0, store.users or len(store), count)
    second = random.integers(store.users, len(store), count)
    flips = np.concatenate([pairs_of(*removed[:2]), pairs_of(first, second)])
    return _described(subject, flipped(edges, flips))


def adversarial_edges(subject: Subject, share: float) -> Iterator[Any]:
    """It links scored nodes to nodes that the probe firmly puts in their closest rival class.

    If a node's logits were the mean of its neighbours', `margin · (degree + 1) / pull` such links
    would turn it. The nodes that are cheapest by that estimate go first, and what is left of the
    budget is shared among them in proportion.
    """
    store, classes = _store(subject), subject.classes()
    edges, everyone = _edges(store), torch.arange(len(store))
    runs = everyone.split(subject.modality.records_at_once)
    logits = torch.cat([subject.logits(subject.describe({"nodes": run})) for run in runs])
    nodes = np.concatenate([collated["nodes"] for collated, _ in subject.runs()])
    margin, rivals = margins(logits[nodes], classes)
    nodes, margin, rivals = (each[margin > 0] for each in (nodes, margin, rivals))
    pulls = np.stack(
        [margins(logits, torch.full_like(everyone, n))[0] for n in range(logits.shape[1])]
    )
    firmest = np.maximum(pulls.max(1), 1e-6)
    costs = np.ceil(margin * (1 + store.counts[nodes]) / firmest[rivals]).astype(np.int64)
    budget = round(share * len(edges.first))
    costs *= max(1, budget // max(1, costs.sum()))
    cheapest = costs.argsort(kind="stable")
    cheapest = cheapest[costs[cheapest].cumsum() <= budget]
    victims = cheapest[spread(costs[cheapest])[0]]
    first, second = nodes[victims], np.empty(len(victims), np.int64)
    strength, is_user = pulls / np.sqrt(1 + store.counts), everyone.numpy() < store.users
    for rival, from_user in set(zip(rivals[victims], is_user[first], strict=True)):
        own = np.flatnonzero((rivals[victims] == rival) & (is_user[first] == from_user))
        allowed = np.flatnonzero(is_user != from_user) if store.users else everyone.numpy()
        partners = allowed[np.argsort(-strength[rival, allowed], kind="stable")]
        second[own] = np.resize(partners[: int(np.ceil(_PARTNERS * len(allowed)))], len(own))
    new: Pairs = np.setdiff1d(pairs_of(first, second), pairs_of(edges.first, edges.second))
    return _described(subject, flipped(edges, new))


def _store(subject: Subject) -> Store:
    assert subject.modality.links is not None
    return subject.modality.links


def _edges(store: Store) -> Edges:
    """Each once, with its features as they were given."""
    first, second = spread(store.counts)[0], store.neighbours.astype(np.int64)
    has_values = store.edge_values.shape[1] > 0
    values = store.edge_values[store.edge_rows] if has_values else np.empty((len(first), 0), "f4")
    return Edges(first, second, store.weights, values).take(first < second)


def _described(subject: Subject, edges: Edges) -> Iterator[Any]:
    """In a store of the changed graph, whose other arrays are links to the first store's."""
    store, entries = _store(subject), edges.both_ways()
    entries = entries.take(np.lexsort((entries.second, entries.first)))
    changed = {
        "offsets": offsets_of(np.bincount(entries.first, minlength=len(store))),
        "neighbours": entries.second.astype(store.neighbours.dtype),
        "weights": entries.weights,
    }
    if entries.features.shape[1]:
        changed |= {"edge_rows": np.arange(len(entries.first)), "edge_values": entries.features}
    with scratch_folder() as folder:
        (place := Path(folder.path, FOLDER)).mkdir()
        writer = Writer(place)
        shapes = json.loads((store.folder / INDEX).read_text())["shapes"]
        writer.shapes = {name: shape for name, shape in shapes.items() if name not in changed}
        for name in [*writer.shapes, NODES]:
            (place / name).symlink_to(store.folder / name)
        for name, rows in changed.items():
            writer.append(name, rows)
        writer.finish(store.facts)
        describe = subject.describe_beside(folder)
        yield from (describe(collated) for collated, _ in subject.runs())


PERTURBATIONS = {"random_edges": random_edges, "adversarial_edges": adversarial_edges}
