"""Score an encoder, and gather what the report shows."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from contraray.batch import Inputs
from contraray.config.settings import Config
from contraray.contrast.measures import effective_rank, rank_of
from contraray.data.shards import SPLITS, Shards, Split
from contraray.evaluation.features import Describer, Features, classes_of, starting_point
from contraray.evaluation.links import link_scores
from contraray.evaluation.protocols import TRANSDUCTIVE, label_scores
from contraray.evaluation.retrieval import label_text_scores
from contraray.evaluation.scores import KINDS, Score
from contraray.evaluation.targets import has_label, usual_task
from contraray.evaluation.vectors import Vectors, cosines, stacked
from contraray.modalities.protocols import Modality
from contraray.model import Model
from contraray.randomness import Draw, derive, seed_for

VIEW_PAIRS = 1000
GALLERY_ROWS = 8
_NEIGHBOURS_SHOWN = 7
_PAIRS_MAPPED = 80


@dataclass(frozen=True)
class Evidence:
    basis: str
    """Which records were scored, in words."""
    baseline_name: str
    scores: list[Score]
    features: dict[Split, Features]
    scored_on: Split
    similarities: dict[str, tuple[Tensor, Tensor]]
    """Cosines, after the head, of a record's two views, and of unrelated records' views."""
    pairs: dict[str, Tensor]
    """`[2, records, width]` projections of two views, if the report maps them."""
    views: NDArray[Any]
    neighbours: NDArray[Any]
    start_name: str = "untrained"
    """What training started from. Its scores are the `untrained` ones."""

    @property
    def table(self) -> list[list[str]]:
        header = [f"on {self.basis}", "trained", self.start_name, self.baseline_name]
        return [header, *([score.title, *map(score.text, KINDS)] for score in self.scores)]

    @property
    def metrics(self) -> dict[str, float]:
        return {
            score.key if kind == "trained" else f"{score.key}_{kind}": value
            for score in self.scores
            for kind, value in {**score.values, **score.rivals}.items()
        }


def evaluate_records(model: Model, shards: Shards, config: Config, tower: str | None) -> Evidence:
    """Of two towers, one is scored. If the other reads text, it classifies by the labels' texts."""
    untrained, limits, own = (
        starting_point(model, shards, config),
        config.evaluation,
        tower or "left",
    )
    describer = Describer(model.side(own), untrained.side(own), shards)
    features = {
        split: describer.features(split, limits.max_train if split == "train" else limits.max_test)
        for split in SPLITS
        if shards.count(split)
    }
    split = shards.manifest.scored_on if shards.manifest.scored_on in features else "train"
    scored = features[split]
    sample = describer.records(split, min(VIEW_PAIRS, limits.max_test))
    view_scores, similarities, pairs = _view_scores(describer, sample, config)
    modality, links = describer.modality, describer.modality.links
    scores = [
        *label_scores(modality.protocol, features, split, config),
        *(
            link_scores(links, links.held_out, describer.describe_nodes, config.data.seed)
            if links
            else []
        ),
        *view_scores,
        rank_score(scored),
    ]
    if "text" in model.towers and describer.model.tower.kind != "text":
        texts = Describer(model.side("text"), untrained.side("text"), shards)
        scores[:0] = label_text_scores(scored, texts, limits.prompt)
    is_transductive = modality.protocol in TRANSDUCTIVE
    return Evidence(
        basis_of(len(scored), split, shards.manifest.held_out, "records", is_transductive),
        modality.baseline_name,
        scores,
        features,
        split,
        similarities,
        pairs if modality.maps_views else {},
        gallery_of_views(modality, sample[:GALLERY_ROWS], config, _NEIGHBOURS_SHOWN),
        _gallery_of_neighbours(modality, sample, scored.vectors["trained"][: len(sample)]),
    )


def basis_of(count: int, split: Split, held_out: bool, what: str, by_design: bool = False) -> str:
    if split != "train":
        return f"{count:,} {'held-out' if held_out else split} {what}"
    return f"{count:,} training {what}" + ("" if by_design else ", since none were held out")


def random_views(modality: Modality, records: pa.Table, config: Config, count: int) -> list[Inputs]:
    keys = derive(records["order"], config.data.seed, "evaluation")
    return modality.augment(
        modality.collate(records),
        Draw(keys, seed_for(config.data.seed, "evaluation")),
        count,
        config,
    )


def _view_scores(
    describer: Describer, records: pa.Table, config: Config
) -> tuple[list[Score], dict[str, tuple[Tensor, Tensor]], dict[str, Tensor]]:
    """Scores that need no labels. With labels, only other classes count as unrelated."""
    size, modality = describer.modality.records_at_once, describer.modality
    chunks = [
        list(map(describer.describe, random_views(modality, records.slice(i, size), config, 2)))
        for i in range(0, len(records), size)
    ]
    contents = torch.tensor(records["content"].to_numpy())
    same = contents[:, None] == contents
    classes = classes_of(labels := records["label"].to_pylist())
    by_class = has_label(records).all() and usual_task(labels) == "classes"
    unrelated = classes[:, None] != classes if by_class else ~same
    if not unrelated.any():
        return [], {}, {}
    embeddings = [
        {kind: stacked([c[side][kind] for c in chunks]) for kind in KINDS} for side in (0, 1)
    ]
    projections = list(map(describer.project, embeddings))
    projected = _cosines(*projections)
    pairs = {k: torch.stack([side[k][:_PAIRS_MAPPED] for side in projections]) for k in KINDS[:2]}

    def gaps(found: dict[str, Tensor]) -> dict[str, float]:
        return {k: (c.diagonal().mean() - c[unrelated].mean()).item() for k, c in found.items()}

    found = {
        k: same.gather(1, c.argmax(1, keepdim=True)).double().mean().item()
        for k, c in projected.items()
    }
    gap = f"own view less other {'classes' if by_class else 'records'}"
    return (
        [
            Score("view_retrieval", f"head: finds own view among {len(records):,}", found),
            Score("head_similarity_gap", f"head: {gap}", gaps(projected), is_share=False),
            Score("similarity_gap", f"cosine, {gap}", gaps(_cosines(*embeddings)), is_share=False),
        ],
        {kind: (each.diagonal(), each[unrelated]) for kind, each in projected.items()},
        pairs,
    )


def _cosines(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
    return {kind: cosines(first[kind], second[kind]) for kind in KINDS}


def rank_score(features: Features) -> Score:
    def rank(vectors: Vectors) -> float:
        is_dense = isinstance(vectors, Tensor)
        return (
            rank_of(F.normalize(vectors)) if is_dense else effective_rank(cosines(vectors, vectors))
        )

    ranks = {kind: rank(vectors[:VIEW_PAIRS]) for kind, vectors in features.vectors.items()}
    return Score("embedding_rank", "effective rank", ranks, is_share=False)


def gallery_of_views(
    modality: Modality, records: pa.Table, config: Config, count: int
) -> NDArray[Any]:
    """`[records, 1 + count, height, width, 3]`: each record, then its views."""
    views = [
        modality.plain(modality.collate(records)),
        *random_views(modality, records, config, count),
    ]
    return modality.draw(views, records)


def _gallery_of_neighbours(modality: Modality, records: pa.Table, vectors: Tensor) -> NDArray[Any]:
    unit = F.normalize(vectors)
    nearness = (unit[:GALLERY_ROWS] @ unit.T).fill_diagonal_(2)  # Each is first in its own row.
    shown = nearness.topk(min(1 + _NEIGHBOURS_SHOWN, len(unit))).indices
    records = records.take(shown.flatten().numpy())
    pictures = modality.draw([modality.plain(modality.collate(records))], records)
    return pictures.reshape(*shown.shape, *pictures.shape[2:])
