"""Ray Tune runs a `Study`'s trials, in actors that live from one trial to the next.

A trial of several workers starts a Ray Train run for each rung, and that run ends by itself. So
stopping a trial never leaves workers, or their placement group, behind.
"""

from collections.abc import Callable
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import ConcurrencyLimiter, Searcher

from contraray.environment import variables
from contraray.search.study import Study
from contraray.search.trials import Outcome, Trials, rungs_left
from contraray.storage import Location
from contraray.training.job import Job

ClimbRung = Callable[[Job, int], Outcome]

_QUIET = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # The study keeps its own state.
    "RAY_AIR_NEW_OUTPUT": "0",  # The new one prints its own settings at any verbosity.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Trial(tune.Trainable):
    def setup(self, config: dict[str, Any], trials: Trials, climb_rung: ClimbRung) -> None:
        self.trials, self.climb_rung = trials, climb_rung
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        trial = self.trials.read(new_config["number"])
        self.job = self.trials.job(trial)
        self.rungs = rungs_left(trial, self.job.config)
        torch.set_num_threads(self.job.config.cluster.threads or 1)
        return True

    def step(self) -> dict[str, Any]:
        outcome = self.climb_rung(self.job, self.rungs.pop(0))
        return {"outcome": outcome.model_dump_json()}


class _Unsaved:
    """Tune pickles its searcher and scheduler as it goes, and would resume from neither."""

    def __init__(self, study: Study) -> None:
        super().__init__()
        self.study = study

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, path: str) -> None:
        with open(path, "wb"):  # noqa: PTH123
            pass


class _Asking(_Unsaved, Searcher):
    def suggest(self, trial_id: str) -> Any:
        trial = self.study.ask()
        return {"number": trial.number} if trial else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


class _Telling(_Unsaved, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        outcome = Outcome.model_validate_json(result["outcome"])
        return self.CONTINUE if self.study.tell(trial.config["number"], outcome) else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self.study.tell(trial.config["number"], Outcome(rung=0, error="Its process was lost."))


def run_trials(
    study: Study, climb_rung: ClimbRung, resources: dict[str, float], at_once: int, folder: Location
) -> None:
    trainable = tune.with_parameters(_Trial, trials=study.trials, climb_rung=climb_rung)
    with variables(_QUIET):
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=ConcurrencyLimiter(_Asking(study), at_once),
                scheduler=_Telling(study),
                num_samples=-1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name=ray.get_runtime_context().get_job_id(),
                storage_path=folder.path,
                storage_filesystem=folder.filesystem,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(max_failures=0),
            ),
        ).fit()


def in_the_actor(job: Job) -> Callable[..., None]:
    return job.run
