"""The course of a search. All of its state is its trials' JSON records, so it can resume."""

import math
import time
from collections.abc import Callable

import numpy as np
import optuna
from optuna.trial import TrialState

from contraray.config.loading import flatten, override
from contraray.config.settings import Config
from contraray.errors import DiskFullError, InputError
from contraray.randomness import generator, seed_for
from contraray.search.space import Space
from contraray.search.trials import RUNGS, Launch, Outcome, Trial, Trials, climb, rungs_left
from contraray.training.job import Job

_USUAL_TRIALS = 16
_RANDOM_TRIALS_FIRST = 6
_STATES = {"finished": TrialState.COMPLETE, "stopped": TrialState.PRUNED, "failed": TrialState.FAIL}


class Study:
    def __init__(
        self,
        config: Config,
        trials: Trials,
        plan: Callable[[Config], Job],
        on_end: Callable[[Trial], None],
    ) -> None:
        """`plan` prepares and resolves a trial's config. `on_end` hears of each trial that ends."""
        self.config, self.trials, self.plan, self.on_end = config, trials, plan, on_end
        self.space, search = Space(config), config.search
        self.known = {trial.number: trial for trial in trials.all()}
        self._unfinished = [n for n, trial in self.known.items() if trial.status == "running"]
        self._deadline = time.monotonic() + 60 * (search.minutes or math.inf)
        grid = math.prod(self.space.grid()) if search.sampler == "grid" else math.inf
        is_bounded = search.minutes or search.sampler == "grid"
        self.budget = min(grid, search.trials or (math.inf if is_bounded else _USUAL_TRIALS))
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    @property
    def best(self) -> Trial | None:
        finished = [trial for trial in self.known.values() if trial.status == "finished"]
        return max(finished, key=lambda trial: (trial.score, -trial.number), default=None)

    def ask(self) -> Trial | None:
        """The next trial to run, starting with any that were interrupted. None ends the search."""
        if self._unfinished:
            return self.known[self._unfinished.pop(0)]
        while len(self.known) < self.budget and time.monotonic() < self._deadline:
            number = max(self.known, default=-1) + 1
            params = self._params(number)
            trial = Trial(number=number, params=params, settings=self.space.settings(params))
            self.known[number] = trial
            try:
                job = self.plan(self.config_of(trial))
            except InputError as error:
                self.tell(number, Outcome(rung=0, error=str(error)))
                continue
            trial.resolved = job.config.model_dump(mode="json")
            trial.fingerprint = job.shards.manifest.fingerprint
            self.trials.save(trial)
            return trial
        return None

    def config_of(self, trial: Trial) -> Config:
        return override(self.config, flatten(trial.settings))

    def tell(self, number: int, outcome: Outcome) -> bool:
        """Record a rung, and say whether the trial goes on."""
        if outcome.is_disk_full:
            raise DiskFullError(outcome.error)
        trial = self.known[number]
        if outcome.error:
            trial.status, trial.error = "failed", outcome.error
        else:
            trial.scores[outcome.rung], trial.measure = outcome.score, outcome.measure
            trial.seconds, trial.samples = outcome.seconds, outcome.samples
            if outcome.rung == RUNGS[-1]:
                trial.status = "finished"
            elif not self._is_promising(outcome):
                trial.status = "stopped"
        self.trials.save(trial)
        if trial.status != "running":
            self._free_checkpoints(trial)
            self.on_end(trial)
        return trial.status == "running"

    def run_here(self, launch: Launch) -> None:
        while trial := self.ask():
            job = self.trials.job(trial)
            for rung in rungs_left(trial, self.config):
                if not self.tell(trial.number, climb(job, rung, launch)):
                    break

    def as_optuna(self, sampler: optuna.samplers.BaseSampler | None = None) -> optuna.Study:
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(
            optuna.trial.create_trial(
                state=_STATES[trial.status],
                value=None if trial.status == "failed" else trial.score,
                params=trial.params,
                distributions=self.space.distributions,
                intermediate_values=trial.scores,
            )
            for trial in self.known.values()
            if trial.status != "running"
        )
        return study

    def _params(self, number: int) -> dict[str, float]:
        search = self.config.search
        if search.sampler == "grid":  # In a shuffled order, so that a part of it is a fair sample.
            sizes = self.space.grid()
            cell = generator(search.seed, "grid").permutation(math.prod(sizes))[number]
            return dict(
                zip(self.space.options, map(int, np.unravel_index(cell, sizes)), strict=True)
            )
        seed = seed_for(search.seed, "trial", number) % 2**32
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        if search.sampler == "tpe":
            sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS_FIRST, seed=seed)
        return self.as_optuna(sampler).ask(self.space.distributions).params

    def _is_promising(self, outcome: Outcome) -> bool:
        """In the best third of all that have reached this rung so far (Li et al. 2020)."""
        rivals = [t.scores[outcome.rung] for t in self.known.values() if outcome.rung in t.scores]
        return outcome.score >= sorted(rivals)[-math.ceil(len(rivals) / 3)]

    def _free_checkpoints(self, ended: Trial) -> None:
        """Only the best trial's weights are kept."""
        finished = [trial for trial in self.known.values() if trial.status == "finished"]
        for trial in finished if ended is self.best else [ended]:
            if trial is not self.best:
                self.trials.checkpoints(trial).folder.delete()
