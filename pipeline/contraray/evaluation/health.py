"""What the figures mean, in plain words."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from contraray.evaluation.evidence import Evidence
from contraray.evaluation.probes import spread_of

COLLAPSED_RANK = 2.0
AT_CHANCE = 0.02
"""The loss is at chance within this share of what identical embeddings would get."""
CLUSTER_COLLAPSE = 0.8
_RECENT_ROWS = 5
_NO_SPREAD = 1e-4


@dataclass(frozen=True)
class Verdict:
    health: Literal["ok", "collapsed"]
    notes: list[str]


def judge(evidence: Evidence, history: Sequence[Mapping[str, float]] = ()) -> Verdict:
    """Health rests on no label. Comparisons with the baselines are said, and decide nothing."""
    recent = history[-_RECENT_ROWS:]
    signs = [*_embedding_collapse(evidence), *_loss_at_chance(recent)]
    notes = []
    if signs:
        notes.append(
            f"The encoder collapsed: {'; '.join(signs)}. "
            "Try a lower train.lr, milder views or a longer run."
        )
    if (largest := _mean(recent, "largest_cluster") or 0) > CLUSTER_COLLAPSE:
        notes.append(f"The clusters collapsed: one holds {largest:.0%} of the records.")
    if _mean(recent, "cluster_confidence") and not _mean(recent, "weighted_share"):
        notes.append("Debiasing changed nothing: no two records were sure of the same cluster.")
    return Verdict("collapsed" if signs else "ok", notes + _against_baselines(evidence))


def has_collapsed(embeddings: Tensor) -> bool:
    """With no baseline to go by: if they hardly differ, beside their own length."""
    return bool(spread_of(embeddings)[1] <= _NO_SPREAD * embeddings.norm(dim=1).mean() + 1e-12)


def _mean(rows: Sequence[Mapping[str, float]], name: str) -> float | None:
    values = [row[name] for row in rows if name in row]
    return statistics.fmean(values) if values else None


def _embedding_collapse(evidence: Evidence) -> list[str]:
    rank, raw = (evidence.metrics[f"embedding_rank{kind}"] for kind in ("", "_raw"))
    if rank < COLLAPSED_RANK <= raw:
        return [f"it gives all records nearly the same embedding (effective rank {rank:.1f})"]
    return []


def _loss_at_chance(recent: Sequence[Mapping[str, float]]) -> list[str]:
    """It must stay there: a short run's loss may be on its way through."""
    pairs = [(row["unweighted_loss"], row["chance_loss"]) for row in recent if "chance_loss" in row]
    # At a high temperature, even a good encoder's loss is near chance.
    gap = (_mean(recent, "positive_similarity") or 0) - (_mean(recent, "negative_similarity") or 0)
    if (
        pairs
        and gap < AT_CHANCE
        and all(abs(loss - chance) <= AT_CHANCE * abs(chance) for loss, chance in pairs)
    ):
        return [f"its loss, {pairs[-1][0]:.2f}, is what guessing would get ({pairs[-1][1]:.2f})"]
    return []


def _against_baselines(evidence: Evidence) -> list[str]:
    names = {"untrained": f"the {evidence.start_name} encoder", "raw": evidence.baseline_name}
    probes = [score for score in evidence.scores if score.judged]
    if not probes:
        return [
            "No probe was run: that takes records to score, and labels that group them. "
            "If a column has labels, name it with data.label_column."
        ]
    notes = []
    for score in probes:
        others = {
            name: score.values[kind] for kind, name in names.items() if kind in score.values
        } | dict(score.rivals)
        unbeaten = [name for name, value in others.items() if value >= score.values["trained"]]
        if unbeaten:
            notes.append(f"Training did not beat {' or '.join(unbeaten)} on the {score.title}.")
    raw = f"and {names['raw']} " if any("raw" in score.values for score in probes) else ""
    where = {1: f"the {probes[0].title}", 2: "both probes"}.get(len(probes), "every probe")
    return notes or [f"Training beat {names['untrained']} {raw}on {where}."]
