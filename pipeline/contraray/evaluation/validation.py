"""One score to choose settings by. It reads nothing that the final report is scored on."""

import itertools

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from contraray.config.loading import load_config, override
from contraray.config.settings import Config
from contraray.data.shards import Shards
from contraray.evaluation import links, predictors, protocols, retrieval, svm
from contraray.evaluation.evidence import random_views
from contraray.evaluation.features import Features
from contraray.evaluation.targets import Targets, usual_task
from contraray.evaluation.vectors import cosines
from contraray.modalities.pair.sides import LEFT, RIGHT, side_of
from contraray.model import Embedder, Model

_RECORDS = 4000
_RECORDS_IN_VIEWS = 1000
_NEIGHBOURHOOD = 0.05


def validation_score(model: Model, shards: Shards, config: Config) -> tuple[str, float]:
    """What was measured, in words, and the score. Higher is better."""
    if shards.feed().sides == 2:
        return "the mean reciprocal rank of pairs set aside for tuning", _of_pairs(model, shards)
    embedder = model.embedder(shards.folder)
    probed = _probed(embedder, shards, config) if config.search.score == "auto" else None
    return probed or (
        "the overlap of two views' neighbourhoods",
        label_free(embedder, shards, config),
    )


def can_validate(shards: Shards, config: Config) -> bool:
    """Not on pairs or labels that training learned by heart."""
    is_pairs = shards.feed().sides == 2
    return config.data.group_column is None and (not is_pairs or shards.count("tuning") > 0)


def _sample(shards: Shards, count: int) -> pa.Table:
    return pa.concat_tables(shards.head("train", count))


def _probed(embedder: Embedder, shards: Shards, config: Config) -> tuple[str, float] | None:
    modality, seed = embedder.modality, config.data.seed
    if (store := modality.links) and len(store.for_tuning):
        found = links.link_scores(
            store,
            store.for_tuning,
            lambda _, nodes: torch.from_numpy(embedder(pa.table({"node": nodes}))),
            seed,
            ["trained"],
        )
        return next(
            ((f"the {s.title}, set aside for tuning", s.values["trained"]) for s in found), None
        )
    is_transductive = modality.protocol in protocols.TRANSDUCTIVE
    count = config.evaluation.max_train if is_transductive else _RECORDS
    listed = Features(_sample(shards, count), {}).labelled()
    if (task := usual_task(listed.labels)) is None:
        return None
    targets = Targets.of(listed.labels, task)

    def embedded(rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(embedder(listed.records.take(rows)))

    if modality.protocol == "nodes" or (is_transductive and task != "classes"):
        train, validation, _ = protocols.roles_of(listed, seed)
        if not len(validation) or not targets[train].varies:
            return None
        known, asked, labels = embedded(train), embedded(validation), targets.values.numpy()
        if task == "quantity":
            predict = predictors.linear(known, targets[train], config)
            score = targets[validation].score(predict(asked))
        else:
            units = [F.normalize(each).numpy() for each in (known, asked)]
            _, score = protocols.best_classifier(
                units[0], labels[train], units[1], labels[validation]
            )
        return "the linear probe of the validation records", score
    if modality.protocol == "folds":
        listed = listed.first(svm.MOST_GRAPHS).in_order()
        fifth = protocols.validation_fifth(len(listed), seed)[0]
        if len(fifth) < svm.FOLDS:
            return None
        right = svm.cross_validated(
            svm.rbf_kernel(embedded(fifth)), listed.classes()[0].numpy()[fifth], seed
        )
        return "the SVM accuracy within the validation fifth", float(right.mean())
    vectors = embedded(np.arange(len(listed)))
    each = [
        targets[b].score(predictors.knn(vectors[a], targets[a], config)(vectors[b]))
        for a, b in itertools.permutations([slice(0, None, 2), slice(1, None, 2)])
    ]
    between = f"between halves of {len(listed):,} training records"
    return f"the kNN {targets.measure} {between}", sum(each) / 2


def label_free(embedder: Embedder, shards: Shards, config: Config) -> float:
    """The share of a view's nearest twentieth that its other view's has too.

    The views are the default recipe's, whatever the trial's own, so that no trial wins by making
    its task easy. A collapsed encoder's neighbourhoods are noise, and overlap by chance.
    """
    records, modality = _sample(shards, _RECORDS_IN_VIEWS), embedder.modality
    usual = getattr(load_config(config.modality), config.modality).views.model_dump()
    config = modality.settle(override(config, {f"{config.modality}.views": usual}), len(records))
    size = modality.records_at_once
    pairs = [
        list(map(embedder.encode, random_views(modality, records.slice(start, size), config, 2)))
        for start in range(0, len(records), size)
    ]
    count, near = max(1, round(_NEIGHBOURHOOD * len(records))), []
    for side, pieces in enumerate(zip(*pairs, strict=True)):
        vectors = torch.cat(pieces)
        ties = torch.rand(len(vectors), len(vectors), generator=torch.Generator().manual_seed(side))
        nearest = (cosines(vectors, vectors) + 1e-5 * ties).fill_diagonal_(-2).topk(count).indices
        near.append(torch.zeros_like(ties).scatter_(1, nearest, 1))
    return float((near[0] * near[1]).sum(1).mean() / count)


def _of_pairs(model: Model, shards: Shards) -> float:
    records = pa.concat_tables(
        shards.head("tuning" if shards.count("tuning") else "train", _RECORDS)
    )
    left, right = (
        torch.from_numpy(model.side(side).embedder(shards.folder)(side_of(records, side)))
        for side in (LEFT, RIGHT)
    )
    first, second = shards.feed().contents(records).T
    ranks = retrieval.ranks(left, right, first, second), retrieval.ranks(right, left, second, first)
    return float(np.mean(1 / np.concatenate(ranks)))
