"""A run's page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contraray.evaluation import plots
from contraray.evaluation.evidence import Evidence
from contraray.evaluation.health import Verdict
from contraray.evaluation.pages import inline, page_beside
from contraray.evaluation.targets import Targets, has_label, usual_task

_POINTS = 800
_NAMED = len(plots.COLOURS)
_SKIPPED_SHOWN = 50
_TEXT_COLUMNS = 4


def render(
    title: str,
    facts: Mapping[str, str],
    evidence: Evidence,
    verdict: Verdict,
    history: plots.History,
    stopped_at: int | None,
    skipped: Sequence[Mapping[str, str]],
    settings: str,
) -> str:
    scored = evidence.features[evidence.scored_on]
    legend, colours = _coloured(scored.records[:_POINTS])
    pictures = {
        "maps": plots.maps(scored.vectors, colours),
        "curves": plots.curves(history, stopped_at),
    }
    if evidence.similarities:
        pictures["histograms"] = plots.histograms(evidence.similarities)
    if evidence.pairs:
        pictures["pairs"] = plots.joined_views(evidence.pairs, colours)
    return page_beside(
        __file__,
        title=title,
        facts=facts,
        evidence=evidence,
        verdict=verdict,
        legend=legend,
        pictures={name: inline(png) for name, png in pictures.items()},
        views=_gallery(evidence.views),
        neighbours=_gallery(evidence.neighbours),
        stopped_at=stopped_at,
        skipped=skipped[:_SKIPPED_SHOWN],
        skipped_count=len(skipped),
        settings=settings,
    )


def _coloured(records: pa.Table) -> tuple[dict[str, str], list[str]]:
    """The legend, and each record's colour: of its label or, of a quantity, its fifth."""
    labels, rows = records["label"].to_pylist(), np.flatnonzero(has_label(records))
    names = sorted(name for name, _ in Counter(labels[n] for n in rows).most_common(_NAMED))
    legend = dict(zip(names, plots.COLOURS, strict=False))
    if usual_task(given := [labels[row] for row in rows]) == "quantity":
        values, legend = Targets.of(given).values[:, 0].numpy(), {}
        fifths = np.array_split(values.argsort(), len(plots.RAMP))
        for fifth, colour in zip(fifths, plots.RAMP, strict=True):
            name = f"{values[fifth[0]]:,.7g} to {values[fifth[-1]]:,.7g}"
            legend.setdefault(name, colour)
            for row in rows[fifth]:
                labels[row] = name
    return legend, [legend.get(each, plots.GREY if legend else plots.COLOURS[0]) for each in labels]


def _gallery(cells: NDArray[Any]) -> list[list[dict[str, str]]]:
    """Rows of texts and pictures. Texts are left to the browser and the reader's own fonts."""
    if cells.dtype != object:
        return [[{"picture": inline(plots.gallery(cells))}]]
    return [
        [
            {"text": c} if isinstance(c, str) else {"picture": inline(plots.gallery(c[None, None]))}
            for c in row[:_TEXT_COLUMNS]
        ]
        for row in cells
    ]
