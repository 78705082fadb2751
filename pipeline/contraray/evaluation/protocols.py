"""How labels score each kind of data. A modality names its protocol."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from contraray.clustering import k_means
from contraray.config.finetune import Task
from contraray.config.settings import Config
from contraray.data.shards import Split
from contraray.evaluation import predictors, probes, svm
from contraray.evaluation.features import Features
from contraray.evaluation.scores import Score, for_each_kind
from contraray.evaluation.targets import METRIC_NAMES, MOST_CLASSES, Rows, Targets, usual_task
from contraray.randomness import generator

Splits = Mapping[Split, Features]
"""Each split's labelled records. The one to score on is `train` if none was held out."""

TRANSDUCTIVE = ("folds", "nodes")
"""The protocols that score records which training saw, without their labels."""
_INVERSE_PENALTIES = (0.01, 0.1, 1, 10, 100)
_LABELS_A_CLASS = (10, 100, 1000)
_LARGEST_LINEAR_PROBE = 1_000_000
"""In labels times classes, with which its time and memory grow."""
_MOST_LINEAR_TARGETS = 2000
_MOST_CLUSTERED = 10_000
_K_MEANS_STARTS = 3


def label_scores(protocol: str, splits: Splits, scored_on: Split, config: Config) -> list[Score]:
    """Classes are scored by the protocol. Tags and quantities are scored alike for all data."""
    given = [label for each in splits.values() for label in each.labels if label is not None]
    splits = {name: each.labelled(among=given) for name, each in splits.items()}
    task = usual_task([label for each in splits.values() for label in each.labels])
    is_transductive = protocol == "nodes" or (protocol in TRANSDUCTIVE and scored_on == "train")
    train, test = splits["train"], splits[scored_on]
    is_scored = len(set(train.labels)) > 1 and len(test) and scored_on != "train"
    if task is None or not (is_transductive or is_scored):
        return []
    if task == "classes":
        return _OF_CLASSES[protocol](splits, scored_on, config)
    if task == "tags" and protocol in TRANSDUCTIVE:
        return nodes(splits, scored_on, config, task)
    if is_transductive:
        everything = Features.joined(list(splits.values()))
        *fitted, scored = roles_of(everything, config.data.seed)
        known = generator(config.data.seed, "fitted").permutation(np.concatenate(fitted))
        train, test = everything.take(known), everything.take(scored)
    return _of_targets(train, test, task, config) if len(train) > 1 and len(test) > 1 else []


def _of_targets(train: Features, test: Features, task: Task, config: Config) -> list[Score]:
    everything = Targets.of(train.labels + test.labels, task)
    targets, truth = everything[: len(train)], everything[len(train) :]
    few = slice(_MOST_LINEAR_TARGETS)

    def measure(kind: str) -> tuple[float, ...]:
        known = train.vectors[kind]
        fitted = (
            predictors.knn(known, targets, config),
            predictors.linear(known[few], targets[few], config),
        )
        return tuple(truth.score(predict(test.vectors[kind])) for predict in fitted)

    titles = {
        "knn": f"kNN {truth.measure} (k = {min(config.evaluation.neighbours, len(train))})",
        "linear": f"linear probe's {truth.measure} on {len(targets[few]):,} labels",
    }
    return [
        Score(f"{probe}_{METRIC_NAMES[task]}", title, values, task == "tags", judged=True)
        for (probe, title), values in zip(titles.items(), for_each_kind(measure), strict=True)
    ]


def knn(splits: Splits, scored_on: Split, config: Config) -> list[Score]:
    train, test = splits["train"], splits[scored_on]
    labels, truth = train.classes(test)
    k = min(config.evaluation.neighbours, len(labels))
    nearest = {
        kind: probes.knn_accuracy(known, labels, test.vectors[kind], truth, k)
        for kind, known in train.vectors.items()
    }
    scores = [Score("knn", f"kNN accuracy (k = {k})", nearest, judged=True)]
    draws = probes.label_draws(labels.numpy(), config.evaluation.label_share, config.data.seed)
    if linear := _linear(train, test, draws):
        scores.append(
            Score("linear", f"linear probe on {len(draws[0]):,} labels", linear, judged=True)
        )
    return scores


def budgets(splits: Splits, scored_on: Split, config: Config) -> list[Score]:
    """A linear probe with 10, 100 and 1,000 labels a class, as far as the labels go."""
    train, test = splits["train"], splits[scored_on]
    (labels,) = train.classes()
    scores, largest = [], int(labels.bincount().max())
    for budget in _LABELS_A_CLASS:
        draws = probes.label_draws(labels.numpy(), 0, config.data.seed, budget)
        if values := _linear(train, test, draws):
            title = f"linear probe on up to {min(budget, largest):,} labels a class"
            scores.append(Score(f"linear_{budget}", title, values, judged=True))
        if budget >= largest:
            break
    return scores or knn(splits, scored_on, config)


def _linear(train: Features, test: Features, draws: list[Rows]) -> dict[str, float] | None:
    """Each kind's mean accuracy over the draws; None if the probe would be too large."""
    labels, truth = train.classes(test)
    if len(draws[0]) * len(labels.unique()) > _LARGEST_LINEAR_PROBE:
        return None

    def accuracy(kind: str, rows: Rows) -> float:
        known, asked = train.vectors[kind][rows], test.vectors[kind]
        return probes.linear_accuracy(known, labels[rows], asked, truth)

    found = probes.side_by_side(accuracy, itertools.product(train.vectors, draws))
    return dict(
        zip(train.vectors, np.reshape(found, (-1, len(draws))).mean(1).tolist(), strict=True)
    )


def folds(splits: Splits, scored_on: Split, config: Config) -> list[Score]:
    """With no split to choose settings on, a seeded fifth of the graphs is cross-validated by
    itself for that, and the other four fifths are also reported apart."""
    train, seed = splits["train"].first(svm.MOST_GRAPHS).in_order(), config.data.seed
    test = splits[scored_on].first(svm.MOST_GRAPHS)
    labels, truth = (each.numpy() for each in train.classes(test))
    if scored_on != "train":

        def on_test(kind: str) -> tuple[float]:
            kernel = svm.rbf_kernel(torch.cat([train.vectors[kind], test.vectors[kind]]))
            known, asked = np.split(np.arange(len(kernel)), [len(labels)])
            with warnings.catch_warnings(action="ignore"):
                return (np.mean(svm.predict(kernel, labels, known, asked, seed) == truth),)

        scores = [Score("svm", "SVM accuracy", for_each_kind(on_test)[0], judged=True)]
        return scores + _clusters(test, seed)
    fifth, rest = validation_fifth(len(labels), seed)

    def measure(kind: str) -> tuple[float, ...]:
        right = svm.cross_validated(svm.rbf_kernel(train.vectors[kind]), labels, seed)
        if len(fifth) < svm.FOLDS:
            return (right.mean(),)
        kernel = svm.rbf_kernel(train.vectors[kind][fifth])
        return (
            right.mean(),
            right[rest].mean(),
            svm.cross_validated(kernel, labels[fifth], seed).mean(),
        )

    titles = {
        "svm": f"SVM accuracy over {min(svm.FOLDS, len(labels))} folds",
        "svm_rest": "  of that, outside the validation fifth",
        "svm_validation": "SVM accuracy within the validation fifth",
    }
    rows = zip(titles.items(), for_each_kind(measure), strict=False)
    scores = [Score(key, title, values, judged=key == "svm") for (key, title), values in rows]
    return scores + _clusters(train, seed)


def nodes(splits: Splits, scored_on: Split, config: Config, task: Task = "classes") -> list[Score]:
    """Logistic regression on unit vectors, with `C` chosen on the validation records."""
    everything = Features.joined(list(splits.values()))
    roles = roles_of(everything, config.data.seed)
    labels = Targets.of(everything.labels, task).values.numpy()
    train, validation, test = roles
    if not all(map(len, roles)) or len(np.unique(labels[train])) < 2:
        return []

    def measure(kind: str) -> tuple[float, ...]:
        vectors = F.normalize(everything.vectors[kind]).numpy()
        probe, checked = best_classifier(
            vectors[train], labels[train], vectors[validation], labels[validation]
        )
        return *_f1(labels[test], probe.predict(vectors[test])), checked

    micro, macro, checked = for_each_kind(measure)
    sizes = f"{len(test):,} test records, from {len(train):,} labels"
    if task == "tags":
        return [
            Score("f1_micro", f"micro F1 of {sizes}", micro, judged=True),
            Score("f1_macro", "macro F1", macro),
            Score(
                "f1_micro_validation",
                f"micro F1 of {len(validation):,} validation records",
                checked,
            ),
        ]
    return [
        Score("linear", f"linear probe of {sizes}", micro, judged=True),
        Score(
            "linear_validation", f"linear probe of {len(validation):,} validation records", checked
        ),
        *_clusters(everything, config.data.seed),
    ]


def validation_fifth(count: int, seed: int) -> list[NDArray[np.int64]]:
    """Its places, and the others."""
    return np.split(np.random.default_rng(seed).permutation(count), [count // 5])


def best_classifier(known: Any, labels: Any, checked: Any, truth: Any) -> tuple[Any, float]:
    """The one with the best micro F1 on `checked`, and that score."""
    with probes.fitting():
        fitted = [_classifier(c, labels).fit(known, labels) for c in _INVERSE_PENALTIES]
    scores = [_f1(truth, each.predict(checked))[0] for each in fitted]
    return fitted[int(np.argmax(scores))], max(scores)


def roles_of(features: Features, seed: int) -> list[NDArray[np.int64]]:
    """The source's own splits. With none: a tenth, or 20 a class, to fit, and as many to choose."""
    given = features.records["split"].fill_null("").to_numpy()
    train, validation, test = (np.flatnonzero(given == s) for s in ("train", "validation", "test"))
    random = generator(seed, "roles")
    if not len(test):
        validation, test = test, validation
    if len(test):
        train = train if len(train) else np.flatnonzero(given == "")
        if not len(validation):
            validation, train = np.split(random.permutation(train), [-(-len(train) // 5)])
        return [train, validation, test]
    classes = min(MOST_CLASSES, len(features.records["label"].unique()))
    size = max(len(given) // 10, min(20 * classes, len(given) // 3))
    return np.split(random.permutation(len(given)), [size, 2 * size])


def _classifier(inverse_penalty: float, labels: NDArray[Any]) -> Any:
    probe = LogisticRegression(C=inverse_penalty, max_iter=200)
    return OneVsRestClassifier(probe) if labels.ndim > 1 else probe


def _f1(truth: NDArray[Any], guesses: NDArray[Any]) -> list[float]:
    """Micro and macro. With one label a record, the first is the accuracy."""
    return [
        metrics.f1_score(truth, guesses, average=a, zero_division=0) for a in ("micro", "macro")
    ]


def _clusters(features: Features, seed: int) -> list[Score]:
    """As many clusters as classes in each population, from the tightest of a few starts."""
    features = features.take(
        generator(seed, "clustered").permutation(len(features))[:_MOST_CLUSTERED]
    )
    labels = features.classes()[0].numpy()
    if not 1 < len(np.unique(labels)) <= MOST_CLASSES:
        return []

    def measure(kind: str) -> NDArray[np.float64]:
        found = np.zeros(2)
        for rows in features.populations():
            unit, count = F.normalize(features.vectors[kind][rows]), len(np.unique(labels[rows]))
            random = generator(seed, "k-means")
            tries = [(unit @ k_means(unit, count, random).T).max(1) for _ in range(_K_MEANS_STARTS)]
            guesses = max(tries, key=lambda each: float(each.values.sum())).indices.numpy()
            agreements = metrics.normalized_mutual_info_score, metrics.adjusted_rand_score
            found += [len(rows) * agreement(labels[rows], guesses) for agreement in agreements]
        return found / len(labels)

    nmi, ari = for_each_kind(lambda kind: tuple(measure(kind)))
    return [Score("nmi", "k-means NMI", nmi, False), Score("ari", "k-means ARI", ari, False)]


_OF_CLASSES: dict[str, Callable[[Splits, Split, Config], list[Score]]] = {
    "knn": knn,
    "folds": folds,
    "nodes": nodes,
    "budgets": budgets,
}
