"""The evidence for pairs, from one shared tower or from two."""

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from contraray.config.settings import Config
from contraray.data.shards import SPLITS, Shards
from contraray.evaluation import retrieval
from contraray.evaluation.evidence import GALLERY_ROWS, VIEW_PAIRS, Evidence, basis_of, rank_score
from contraray.evaluation.features import Describer, starting_point
from contraray.evaluation.scores import KINDS
from contraray.evaluation.vectors import cosines
from contraray.modalities.pair.sides import LEFT, RIGHT
from contraray.model import Model

_PARTNERS_SHOWN = 3


def evaluate_pairs(model: Model, shards: Shards, config: Config) -> Evidence:
    names, untrained = list(model.towers), starting_point(model, shards, config)
    describers = [
        Describer(model.side(name), untrained.side(name), shards, side)
        for name, side in ((names[0], LEFT), (names[-1], RIGHT))
    ]
    left, right = describers
    limits, scored_on = config.evaluation, shards.manifest.scored_on
    split = scored_on if shards.count(scored_on) else "train"
    sides = [each.features(split, limits.max_test) for each in describers]
    records = [each.records(split, limits.max_test) for each in describers]
    contents = np.column_stack([each["content"].to_numpy() for each in records])
    raw = [side.vectors["raw"].shape[1] for side in sides]
    share_raw = left.model.tower.kind == right.model.tower.kind and raw[0] == raw[1]
    kinds = list(KINDS if share_raw else KINDS[:2])

    given = retrieval.given_similarities(sides[0].records) if share_raw else None
    # Whole numbers beside training pairs are more likely their classes.
    if given is not None and (model.config.pairing.kind != "columns" or (given % 1).any()):
        scores = [retrieval.spearman(sides, given, kinds)]
    else:
        scores = retrieval.retrieval_scores(sides, contents, kinds)
    if right.model.tower.kind == "text":
        scores += retrieval.label_text_scores(sides[0], right, limits.prompt)

    few = contents[:VIEW_PAIRS]
    unrelated = torch.from_numpy((few[:, None] != few).all(2))
    between = {k: cosines(*(side.vectors[k][:VIEW_PAIRS] for side in sides)) for k in KINDS[:2]}
    distinct = np.unique(few[:, 1], return_index=True)[1]
    gallery_cosines = between["trained"][:GALLERY_ROWS, distinct.tolist()]
    nearest = gallery_cosines.topk(min(_PARTNERS_SHOWN, len(distinct)))
    shown = distinct[nearest.indices.numpy()]
    rows = np.arange(len(shown))[:, None]
    firsts = _cells(left, records[0], rows)
    features = {
        s: left.features(s, limits.max_test) for s in SPLITS if shards.count(s) and s != split
    }
    return Evidence(
        basis_of(len(contents), split, shards.manifest.held_out, "pairs"),
        left.modality.baseline_name,
        [*scores, rank_score(sides[0])],
        features | {split: sides[0]},
        split,
        {k: (c.diagonal(), c[unrelated]) for k, c in between.items()} if unrelated.any() else {},
        {},
        np.hstack([firsts, _cells(right, records[1], rows)]),
        np.hstack([firsts, _cells(right, records[1], shown)]),
    )


def _cells(describer: Describer, records: pa.Table, rows: NDArray[np.int64]) -> NDArray[np.object_]:
    """Those records as pictures or texts, in the shape of `rows`."""
    modality, chosen = describer.modality, records.take(rows.ravel())
    cells = np.empty(rows.size, object)
    for place, drawn in enumerate(
        modality.draw([modality.plain(modality.collate(chosen))], chosen)
    ):
        cells[place] = drawn[0]
    return cells.reshape(rows.shape)
