"""Trials an hour of `contraray tune`, against Ray's documented TorchTrainer in each trial.

Both sides run the same 16 short trials to their end, a core each, with the same training and
scoring code, and are timed from the start of the process. contraray also registers the winner.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import harness
from contraray.environment import home
from contraray.machine import cores

TRIALS = 16
SETTINGS = {"train.max_steps": 45, "train.batch_size": 128, "encoder.options.width": 16}
SETTINGS |= {"search.trials": TRIALS, "search.sampler": "random", "search.early_stopping": False}
SETTINGS |= {"evaluation.max_train": 2000, "evaluation.max_test": 1000}


def ours(name, settings):
    sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    start = time.perf_counter()
    source = harness.data("fashion-mnist")
    result = harness.run("-m", "contraray", "tune", source, "--json", "--name", name, *sets)
    return time.perf_counter() - start, result["trials"]


def overhead():
    """One trial at a time: from each one's end to the next one's, less its training."""
    _, trials = ours("alone", SETTINGS | {"search.at_once": 1})
    ends = sorted(file.stat().st_mtime for file in home().glob("searches/alone/*/trials/*/*.json"))
    training = sum(trial["seconds"] for trial in trials if trial["number"])
    return (ends[-1] - ends[0] - training) / (TRIALS - 1), training / (TRIALS - 1)


def documented(search, scratch):
    """The trials that contraray's search chose. Returns their scores."""
    import ray
    from ray import train, tune
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback

    def in_worker(config):
        from dataclasses import replace

        from contraray.search.trials import RUNGS, Trials, climb
        from contraray.storage import Location
        from contraray.training.checkpoints import Checkpoints

        trials = Trials(Location.of(search), Location.of(home() / "cache"))
        own = Location.of(Path(scratch, "weights", str(config["number"])))
        job = replace(trials.job(trials.read(config["number"])), checkpoints=Checkpoints(own))
        score = climb(job, RUNGS[-1], lambda job: job.run).score
        (own / "score.json").write_json(score)
        train.report({"score": score})

    def driver(config):
        TorchTrainer(
            in_worker,
            train_loop_config=config,
            scaling_config=train.ScalingConfig(num_workers=1),
            run_config=train.RunConfig(
                f"trial-{config['number']}", scratch, callbacks=[TuneReportCallback()]
            ),
        ).fit()

    ray.init("local", num_cpus=2 * cores())  # Each trial's driver holds a CPU while it waits.
    tune.Tuner(
        driver,
        param_space={"number": tune.grid_search(list(range(TRIALS)))},
        tune_config=tune.TuneConfig(max_concurrent_trials=cores(), reuse_actors=True),
        run_config=tune.RunConfig(storage_path=scratch, verbose=0),
    ).fit()
    ray.shutdown()
    files = (Path(scratch, "weights", str(number), "score.json") for number in range(TRIALS))
    return [json.loads(file.read_text()) for file in files]


def rows():
    between, training = overhead()  # It also prepares the data, for both sides.
    seconds, trials = ours("together", SETTINGS)
    with tempfile.TemporaryDirectory() as scratch:
        # With this file in its HOME, Ray doesn't wait on cloud metadata addresses.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        tuned = {"HOME": scratch, "RAY_USAGE_STATS_ENABLED": "0", "OMP_NUM_THREADS": "1"}
        tuned |= {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25"}
        start = time.perf_counter()
        scores = harness.run(__file__, home() / "searches/together/1/trials", scratch, env=tuned)
        theirs = time.perf_counter() - start
    assert scores == [trial["score"] for trial in sorted(trials, key=lambda t: t["number"])]
    yield {
        "trials_an_hour": TRIALS * 3600 / seconds,
        "documented_trials_an_hour": TRIALS * 3600 / theirs,
        "ratio": theirs / seconds,
        "training_seconds_a_trial": training,
        "overhead_seconds_a_trial": between,
    }


if __name__ == "__main__":
    if sys.argv[1:]:
        os.write(1, b"\n" + json.dumps(documented(*sys.argv[1:])).encode())
        os._exit(0)  # So that none of Ray's parting lines follows the answer.
    harness.record("search_speed", rows())
