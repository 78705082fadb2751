"""Scores of the graph and node recipes, and of each recipe without its idea. Five seeds each.

It runs on one core. Name `graphs`, `nodes` or `mutag` to run only that part.
"""

import itertools
import statistics
import sys
import time

import numpy as np
import torch

from contraray.evaluation import protocols, svm
from contraray.evaluation.evaluate import evaluate
from contraray.evaluation.features import Describer
from harness import data, fit, record

SEEDS = range(5)
MUTAG_EPOCHS = (10, 20, 40, 80)
SMALL_SETS = ["MUTAG", "PROTEINS", "IMDB-BINARY"]
GRAPH_SETS = [*SMALL_SETS, "NCI1"]
NODE_SETS = ["Cora", "CiteSeer", "PubMed"]

CHANGES = {
    "drop nodes": {"drop_nodes": 0.2},
    "perturb edges": {"drop_edges": 0.2, "add_edges": 0.2},
    "mask features": {"mask_nodes": 0.2, "mask_edges": 0.2},
    "subgraph": {"subgraph": 0.2},
}
VIEWS = {"none": {}, **CHANGES, "composed": {k: v for c in CHANGES.values() for k, v in c.items()}}
NO_VIEWS = {"drop_nodes": 0, "subgraph": 0, "combine": "all"}

GRAPHS = [  # The row's name, its recipe, the changes to it, and its data sets.
    ("default", None, {}, GRAPH_SETS),
    ("graphcl", "graphcl", {}, GRAPH_SETS),
    ("simgrace", "simgrace", {}, GRAPH_SETS),
    ("cuco", "cuco", {}, SMALL_SETS),
    ("cuco, no curriculum", "cuco", {"selection.kind": "all"}, SMALL_SETS),
    *(
        (f"graphcl, views: {name}", "graphcl", {"graph.views": NO_VIEWS | views}, SMALL_SETS)
        for name, views in VIEWS.items()
    ),
]
NODES = [
    ("default", None, {}, NODE_SETS),
    ("dgi", "dgi", {}, NODE_SETS),
    ("grace", "grace", {}, NODE_SETS),
    ("graphcl-node", "graphcl-node", {}, ["Cora"]),
    *(
        (f"gca, {kind}", "gca", {"node.views.centrality": kind}, ["Cora"])
        for kind in ("degree", "eigenvector", "pagerank")
    ),
    ("gdcl", "gdcl", {}, ["Cora"]),
    ("gdcl, no clusters", "gdcl", {"selection.kind": "all", "node.views.clusters": 0}, ["Cora"]),
]


def scores(job, model, with_baselines):
    if with_baselines:
        metrics = evaluate(model, job.shards, job.config).metrics
        kept = ("svm", "linear", "nmi", "ari", "recall")
        return {key: value for key, value in metrics.items() if key.startswith(kept)}
    features = Describer(model, model.untrained(), job.shards).features("train", 60_000)
    if job.config.modality == "node":
        linear, *_ = protocols.label_scores("nodes", {"train": features}, "train", job.config)
        return {"linear": linear.values["trained"]}
    features = features.in_order()
    kernel, (labels,) = svm.rbf_kernel(features.vectors["trained"]), features.classes()
    return {"svm": svm.cross_validated(kernel, labels.numpy(), job.config.data.seed).mean()}


def summary(runs):
    row = {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
    first = next(iter(runs[0]))
    return row | {"deviation": statistics.stdev(float(run[first]) for run in runs)}


def rows(cases, folder):
    for name, recipe, settings, sets in cases:
        for source in sets:
            runs = []
            for seed in SEEDS:
                started = time.perf_counter()
                own = settings | {"train.seed": seed, "cluster.threads": 1, "cluster.device": "cpu"}
                job, model, progress = fit(data(folder) / source, recipe, own)
                runs.append(
                    scores(job, model, recipe is None) | {"train_seconds": progress.seconds}
                )
                runs[-1]["seconds"] = time.perf_counter() - started
            yield {"method": name, "data": source} | summary(runs)


def node_rows():
    import graph_peer

    # The defaults for users and items were chosen on the edges that seed 0 holds out.
    yield from rows([("default", None, {"data.seed": 1}, ["ratings.csv"])], "movielens_small")
    yield from rows(NODES, "planetoid")
    for source in NODE_SETS:
        runs = [{"linear": graph_peer.supervised_gcn(data("planetoid") / source, s)} for s in SEEDS]
        yield {"method": "supervised GCN", "data": source} | summary(runs)


def mutag_rows():
    """How far MUTAG's figure moves with the folds and the length of training alone."""
    for recipe in ("graphcl", "simgrace"):
        found = []
        for seed, epochs in itertools.product(SEEDS, MUTAG_EPOCHS):
            settings = {"train.seed": seed, "data.seed": seed, "train.epochs": epochs}
            job, model, _ = fit(data("tudataset/MUTAG"), recipe, settings | {"cluster.threads": 1})
            found.append(scores(job, model, False)["svm"])
        table = np.reshape(found, (len(SEEDS), -1))
        row = {f"epochs_{n}": mean for n, mean in zip(MUTAG_EPOCHS, table.mean(0), strict=True)}
        yield {
            "method": recipe,
            **row,
            "best_length": table.max(1).mean(),
            "lowest": table.min(),
            "highest": table.max(),
        }


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {"graphs": lambda: rows(GRAPHS, "tudataset"), "nodes": node_rows, "mutag": mutag_rows}
    for part in sys.argv[1:] or parts:
        record(f"quality_of_{part}", parts[part]())
