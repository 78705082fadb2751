"""A profile's scores as users see them: best first, each with its parts."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from contraray.config.rerank import Scorer, Tables
from contraray.errors import InputError
from contraray.preference.candidates import Rows
from contraray.preference.listing import Listing
from contraray.preference.profile import Profile
from contraray.reading.tables import as_table

_VERDICTS = {True: "like", False: "dislike", None: None}


class Ranking(BaseModel):
    scorer: Scorer
    """The one that was used, which is `baseline` while `contrastive` has no triplets."""
    round: int
    alpha: float
    intent_share: float
    candidates: int
    notes: list[str]
    rows: list[dict[str, Any]]

    @property
    def ids(self) -> list[str]:
        return [row["id"] for row in self.rows]


def ranking(profile: Profile, top: int | None = None, among: Rows | None = None) -> Ranking:
    if top is not None and top < 1:
        raise InputError(f"top can't be {top}. It is 1 or more, or None for all.")
    candidates, scores = profile.candidates, profile.scores()
    best = scores.best_first(np.arange(len(candidates)) if among is None else among)[:top]
    parts = {name: values[best].tolist() for name, values in scores._asdict().items()}
    rows = [
        {
            "rank": place + 1,
            "id": candidates.ids[row],
            "text": candidates.texts[row],
            "features": list(candidates.features[row]),
            **{name: values[place] for name, values in parts.items()},
            "feedback": _VERDICTS[profile.verdicts.get(row)],
        }
        for place, row in enumerate(best.tolist())
    ]
    return Ranking.model_construct(
        scorer=profile.scorer,
        round=len(profile.rounds),
        alpha=profile.settings.alpha,
        intent_share=profile.intent_share,
        candidates=len(candidates),
        notes=_notes(profile),
        rows=rows,
    )


def _notes(profile: Profile) -> list[str]:
    notes = []
    if not profile.user.any():
        notes.append("No intent or feedback points anywhere yet, so confidence alone decides.")
    elif profile.scorer != profile.settings.scorer:
        notes.append("Using baseline: contrastive needs both a like and a dislike to train on.")
    if profile.scorer == "weighted" and not profile.candidates.feature_names:
        notes.append("The candidates have no features, so weighted is the same as baseline.")
    if not np.ptp(profile.candidates.confidences):
        notes.append("The candidates have no confidences (data.confidence_column), or equal ones.")
    return notes


def ranking_of(profile: Profile, request: Any) -> Ranking:
    """Of some of the profile's candidates, by id, or of a table of new ones with their vectors."""
    request = _as_lists(request)
    is_table = hasattr(request, "columns") or isinstance(request, dict)
    if not is_table:
        request = [request] if isinstance(request, str) else list(request)
        is_table = bool(request) and isinstance(request[0], dict)
    if is_table:
        names = (request := as_table(request)).schema.names
        told = {key: name for key, name in profile.told.items() if name in names}
        listing = Listing.read(request, Tables(**told))
        if (vectors := listing.own_vectors()) is not None:
            joined = profile.candidates.then(listing.with_vectors(vectors))
            new = np.arange(len(profile.candidates), len(joined))
            learned = profile.network if profile.scorer == "contrastive" else None
            return ranking(replace(profile, candidates=joined, learned=learned), among=new)
        request = listing.sheet.filled(listing.sheet.needed("id"))
    return ranking(profile, among=np.array([*map(profile.candidates.find, request)], np.int64))


def _as_lists(request: Any) -> Any:
    """MLflow makes an array of every value in a request, even of a lone string."""
    if isinstance(request, dict):
        return {key: _as_lists(value) for key, value in request.items()}
    if isinstance(request, list) and request and isinstance(request[0], dict):
        return [_as_lists(row) for row in request]
    return request.tolist() if isinstance(request, np.ndarray) else request
