"""A search's leaderboard and its page."""

import warnings
from typing import Any

import optuna

from contraray import row_files
from contraray.evaluation import plots
from contraray.evaluation.pages import inline, page_beside
from contraray.search.study import Study
from contraray.search.trials import RUNGS


def leaderboard(study: Study) -> list[dict[str, Any]]:
    """Those that went furthest first, and then by score."""
    order = sorted(
        study.known.values(),
        key=lambda t: (t.status == "failed", -max(t.scores, default=0), -(t.score or 0), t.number),
    )
    shown = {"number", "status", "seconds", "samples", "settings", "error"}
    return [trial.model_dump(include=shown) | {"score": trial.score} for trial in order]


def as_csv(rows: list[dict[str, Any]]) -> str:
    return row_files.as_csv(
        {"trial": row["number"], "status": row["status"], "score": row["score"]}
        | {"seconds": round(row["seconds"], 1), **row["settings"], "error": row["error"]}
        for row in rows
    )


def importances(study: Study) -> dict[str, float]:
    """From the first rung, which is the only one that every trial reaches."""
    scored = [trial for trial in study.known.values() if trial.scores]
    first = optuna.create_study(direction="maximize")
    first.add_trials(
        optuna.trial.create_trial(
            value=t.scores[min(t.scores)], params=t.params, distributions=study.space.distributions
        )
        for t in scored
    )
    if len({each.value for each in first.trials}) < 2:
        return {}
    with warnings.catch_warnings(action="ignore"):
        return {k: float(v) for k, v in optuna.importance.get_param_importances(first).items()}


def render(title: str, study: Study) -> str:
    trials = [trial for trial in study.known.values() if trial.scores]
    curves = [{rung / RUNGS[-1]: score for rung, score in t.scores.items()} for t in trials]
    picture = plots.search_progress([t.number for t in trials], curves, importances(study))
    return page_beside(
        __file__,
        title=title,
        measure=trials[0].measure,
        picture=inline(picture),
        rows=leaderboard(study),
    )
