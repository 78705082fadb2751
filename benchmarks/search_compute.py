"""The compute that ASHA with TPE needs to reach the best score of a 32-trial random search.

Both search the modality's default space, on one core. Only a trial that is trained to its end can
reach the score. ASHA has seeds of its own, and as many training samples as the random search took.
"""

import itertools
import statistics
import tempfile
import time
from functools import partial

import torch

from contraray.machine import Machine
from contraray.search.study import Study
from contraray.search.trials import Trials, climb, rungs_left
from contraray.storage import Location, storage_root
from contraray.workflows.configure import configure
from contraray.workflows.prepare import open_sources
from contraray.workflows.tune import for_search, plan_trial
from harness import data, record

SEEDS = range(3)
CASES = {
    "planetoid/Cora": {},
    "fashion-mnist": {"train.max_steps": 135, "train.batch_size": 128, "encoder.options.width": 16},
}
RANDOM = {"search.sampler": "random", "search.early_stopping": False, "search.trials": 32}


def course(name, settings):
    """After each trial: the samples and processor seconds so far, and the best finished score."""
    config = for_search(configure(data(name), None, settings))
    plan = partial(plan_trial, open_sources(data(name), config), [Machine.local()], True)
    plan(config)
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Location.of(folder), storage_root(config.storage.uri) / "cache")
        study, start = Study(config, trials, plan, lambda _: None), time.process_time()
        while trial := study.ask():
            job = trials.job(trial)
            for rung in rungs_left(trial, config):
                if not study.tell(trial.number, climb(job, rung, lambda job: job.run)):
                    break
            samples = sum(each.samples for each in study.known.values())
            yield samples, time.process_time() - start, study.best.score


def compared(name, settings, seed):
    *_, (samples, seconds, target) = course(
        name, settings | RANDOM | {"search.seed": len(SEEDS) + seed}
    )
    at_half = None
    searched = course(name, settings | {"search.trials": 1000, "search.seed": seed})
    for used, took, best in itertools.takewhile(lambda now: now[0] <= samples, searched):
        at_half = best if used <= samples / 2 else at_half
        if best >= target:
            shares = {"samples_share": used / samples, "seconds_share": took / seconds}
            return {"random": target, "asha_by_half": at_half, **shares}
    return {"random": target, "asha_by_half": at_half, "samples_share": None, "seconds_share": None}


def rows():
    for name, settings in CASES.items():
        shares = []
        for seed in SEEDS:
            found = compared(name, settings, seed)
            shares.append(found["samples_share"] or float("inf"))
            yield {"data": name, "seed": seed, **found}
        median = statistics.median(shares)
        yield {"data": name, "median_samples_share": median if median <= 1 else None}


if __name__ == "__main__":
    torch.set_num_threads(1)
    record("search_compute", rows())
