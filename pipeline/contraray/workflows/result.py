"""What `pretrain`, `tune`, `probe` and `finetune` return."""

from typing import Any

from pydantic import BaseModel


class Scores(BaseModel, frozen=True):
    metrics: dict[str, float]
    """Each score, with the baselines' under `NAME_untrained` and `NAME_raw`."""
    table: list[list[str]]
    """The same as text, with a header row."""
    health: str
    """`ok` or `collapsed`."""
    notes: list[str]
    skipped: int
    """How many records could not be used."""


class Comparison(Scores, frozen=True):
    """`metrics` are means, named by probe, budget, condition and baseline or other model."""

    figures: list[dict[str, Any]]
    """Each cell of the table, with the score of every draw."""


class Finetuned(Comparison, frozen=True):
    """`metrics` has `accuracy`, `f1_micro` or `r2`, then `_scratch`, `_frozen` and `_deviation`."""

    model_uri: str
    parent: str
    run_id: str
    labels: int
    steps: int
    scratch_steps: int


class Result(Scores, frozen=True):
    model_uri: str
    run_id: str
    steps: int
    samples: int
    train_seconds: float
    """From the first step to the last, waiting for data included."""
    final_loss: float | None
    """None if no record of the last step had a negative."""
    stopped_early: bool
    report: str
    embeddings: str
    """The MLflow URI of the published embeddings."""
    checkpoint: str


class SearchResult(Result, frozen=True):
    """The winner's result, and the search's."""

    search_id: str
    """The parent MLflow run."""
    measure: str
    """What trials were scored by, in words."""
    best: dict[str, Any]
    """The winner's values of the searched settings."""
    trials: list[dict[str, Any]]
    """Best first."""
    recipe: str
    leaderboard: str
    search_report: str
