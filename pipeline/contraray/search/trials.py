"""One trial: its record on disk, and the work of taking it to its next rung."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel

from contraray.config.settings import Cluster, Config
from contraray.data.shards import Shards
from contraray.errors import DiskFullError, DivergedError, InputError
from contraray.evaluation.validation import validation_score
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from contraray.training.job import Job
from contraray.training.loop import Observer, Unwatched

RUNGS = (1, 3, 9)
"""Ninths of a trial's steps."""

Launch = Callable[[Job], Callable[[Observer], None]]
CallOnDevice = Callable[[Callable[[str], Any], Cluster], Any]


class Trial(BaseModel):
    number: int
    params: dict[str, Any]
    """As Optuna knows them."""
    settings: dict[str, Any]
    status: Literal["running", "finished", "stopped", "failed"] = "running"
    scores: dict[int, float] = {}
    """At each rung that it reached."""
    measure: str | None = None
    seconds: float = 0
    samples: int = 0
    error: str | None = None
    resolved: dict[str, Any] | None = None
    fingerprint: str | None = None
    mlflow_id: str | None = None

    @property
    def score(self) -> float | None:
        return self.scores[max(self.scores)] if self.scores else None


class Outcome(BaseModel):
    """Of one rung. A trial's own failure is an outcome, so that its actor lives on."""

    rung: int
    score: float = 0
    measure: str | None = None
    seconds: float = 0
    samples: int = 0
    error: str | None = None
    is_disk_full: bool = False
    """That is no fault of the trial's, so it ends the search, which can be resumed."""


@dataclass(frozen=True)
class Trials:
    """The folder of a search's trials. Every node can reach it, and the cache."""

    folder: Location
    cache: Location

    def read(self, number: int) -> Trial:
        return Trial(**(self.folder / f"{number}/trial.json").read_json())

    def all(self) -> list[Trial]:
        numbers = sorted(int(info.base_name) for info in self.folder.entries())
        return [self.read(n) for n in numbers if (self.folder / f"{n}/trial.json").exists()]

    def save(self, trial: Trial) -> None:
        (self.folder / f"{trial.number}/trial.json").write_json(trial.model_dump())

    def update_fingerprints(self, fingerprints: Sequence[str]) -> None:
        """Point the trials that name one of `fingerprints` at the first, which is the cache key."""
        for trial in self.all():
            if trial.fingerprint in fingerprints[1:]:
                self.save(trial.model_copy(update={"fingerprint": fingerprints[0]}))

    def checkpoints(self, trial: Trial) -> Checkpoints:
        return Checkpoints(self.folder / f"{trial.number}/checkpoints", keep=1)

    def job(self, trial: Trial) -> Job:
        assert trial.resolved and trial.fingerprint
        shards = Shards.at(self.cache / trial.fingerprint)
        return Job(Config(**trial.resolved), shards, self.checkpoints(trial))


def rungs_left(trial: Trial, config: Config) -> list[int]:
    rungs = RUNGS if config.search.early_stopping else RUNGS[-1:]
    return [rung for rung in rungs if rung not in trial.scores]


def climb(
    job: Job, rung: int, launch: Launch, call_on_device: CallOnDevice | None = None
) -> Outcome:
    """Train on from the last checkpoint to `rung`, under the whole run's schedule, and score it.

    A caller that has not reserved the training device passes `call_on_device` for the scoring.
    """
    train = job.config.train
    assert train.max_steps is not None
    try:
        launch(replace(job, pause_at=-(-train.max_steps * rung // RUNGS[-1])))(Unwatched())
        checkpoint = job.checkpoints.latest()
        assert checkpoint is not None
        if call_on_device:
            measure, score = call_on_device(partial(score_checkpoint, job), job.config.cluster)
        else:
            measure, score = validation_score(job.model(checkpoint), job.shards, job.config)
    except DiskFullError as error:
        return Outcome(rung=rung, error=str(error), is_disk_full=True)
    except Exception as error:
        is_expected = isinstance(error, InputError | DivergedError)
        return Outcome(rung=rung, error=str(error) if is_expected else repr(error))
    progress = checkpoint.progress
    samples = progress.step * train.batch_size
    return Outcome(
        rung=rung, score=score, measure=measure, seconds=progress.seconds, samples=samples
    )


def score_checkpoint(job: Job, device: str) -> tuple[str, float]:
    """Return the name and value of the validation score of `job`'s latest checkpoint."""
    return validation_score(job.load_latest_model(device), job.shards, job.config)
