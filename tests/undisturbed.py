"""What a run must end in: its steps, taken by plain processes with no Ray and no interruption."""

from dataclasses import replace
from functools import partial

from contraray.config.loading import override
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from runs import job_for
from support import Silent, on_ranks

SHORT = {
    "encoder.name": "gated:Net",
    "encoder.head": [8],
    "negatives.size": 100,
    "train.batch_size": 64,
    "train.max_steps": 30,
    "train.precision": "fp32",
    "train.checkpoint_seconds": 0,
    "cluster.device": "cpu",
    "cluster.threads": 1,
}
TWO_WORKERS = {"cluster.workers": 2}
RECIPES = ("moco", "instdisc")


def states_on_two_ranks(folder, *jobs):
    """Each job's last checkpoint, less its timings."""
    jobs = [
        replace(
            job,
            config=override(job.config, TWO_WORKERS | {"train.checkpoint_seconds": 1e6}),
            checkpoints=Checkpoints(Location.of(folder / f"job-{number}")),
        )
        for number, job in enumerate(jobs)
    ]
    on_ranks(2, partial(_run, jobs), folder)
    return [weights(job.checkpoints.latest().tensors) for job in jobs]


def _run(jobs):
    for job in jobs:
        job.run(Silent())


def weights(state):
    return {k: v for k, v in state.items() if not k.endswith(("ballast", "format"))}


_known = {}


def undisturbed(data, recipe, folder):
    """The state that `SHORT` ends in on two workers. One pair of processes serves all tests."""
    if data not in _known:
        states = states_on_two_ranks(folder, *(job_for(data, each, **SHORT) for each in RECIPES))
        _known[data] = dict(zip(RECIPES, states, strict=True))
    return _known[data][recipe]


def assert_logged_once(result, steps):
    from contraray.registry.store import connect

    client, name = connect(), result["model_uri"].split("/")[1]
    logged = client.get_metric_history(result["run_id"], "lr")
    assert sorted(metric.step for metric in logged) == [1, *range(10, steps + 1, 10)]
    (version,) = client.search_model_versions(f"name = '{name}'")
    run = client.get_run(version.run_id)
    (only,) = client.search_runs([run.info.experiment_id], f"run_name = '{name}'")
    assert only.info.run_id == result["run_id"] == version.run_id
    assert run.info.status == "FINISHED" and run.data.params["train.max_steps"] == str(steps)
    assert "health" in version.tags
