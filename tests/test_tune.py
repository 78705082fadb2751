"""Searches: their course, their record in MLflow, and their winner."""

import csv
import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import contraray
from contraray.config.loading import default_space, load_config
from contraray.evaluation.validation import validation_score
from contraray.machine import cores
from contraray.model import Model
from contraray.registry.store import connect
from contraray.search.space import Space
from contraray.search.study import Study
from contraray.search.trials import Outcome, Trials
from contraray.storage import Location
from contraray.workflows.configure import configure_search
from graphs import communities, molecules, ratings
from runs import job_for
from support import TINY, as_flags, assert_identical, cli, start, state_of, wait_for
from texts import titles, translations

pytestmark = pytest.mark.integration

SHORT = {"train.max_steps": 18, "cluster.device": "cpu"}


def children(search_id):
    client = connect()
    experiment = client.get_run(search_id).info.experiment_id
    return client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{search_id}'")


def played(folder, job, score, **search):
    """A search whose trials' scores come from a formula."""
    config = load_config(None, {"search": search})
    study = Study(config, Trials(Location.of(folder), None), lambda _: job, lambda _: None)
    while trial := study.ask():
        for rung in (1, 3, 9) if config.search.early_stopping else (9,):
            if not study.tell(trial.number, Outcome(rung=rung, score=score(trial.settings))):
                break
    return study


@pytest.fixture(scope="module")
def job(digits_file):
    return job_for(digits_file)


SPACE = {
    "train.lr": {"low": 1e-5, "high": 1.0, "log": True},
    "train.batch_size": {"low": 8, "high": 64},
}


def nearness(settings):
    return -abs(np.log10(settings["train.lr"]) + 3)


def test_asha_goes_on_with_the_best_third_and_tpe_closes_in(job, tmp_path):
    trials = list(played(tmp_path, job, nearness, space=SPACE, trials=40).known.values())
    for number, trial in enumerate(trials):
        better = sum(other.scores[1] > trial.scores[1] for other in trials[:number])
        assert (3 in trial.scores) == (better < (number + 1) / 3)
    assert np.median([t.score for t in trials[20:]]) > -0.8  # At random it would be -1.25.
    assert all(isinstance(trial.settings["train.batch_size"], int) for trial in trials)


def test_a_search_that_is_resumed_draws_the_same_trials(job, tmp_path):
    played(tmp_path / "cut", job, nearness, space=SPACE, trials=8)
    both = (
        played(tmp_path / name, job, nearness, space=SPACE, trials=12) for name in ("cut", "whole")
    )
    assert next(both).known == next(both).known


def test_a_grid_visits_each_cell_once_and_time_ends_a_search(job, tmp_path):
    space = SPACE | {"image.views": [{"crop": 0.5}, {"blur": 1}]}
    study = played(tmp_path / "a", job, nearness, space=space, sampler="grid")
    cells = [json.dumps(trial.settings) for trial in study.known.values()]
    assert len(set(cells)) == len(cells) == 18 and study.best.settings["train.lr"] == 0.003162
    assert not played(tmp_path / "b", job, nearness, space=SPACE, minutes=1e-9).known


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"train.rate": [1]}, 'no setting "train.rate"'),
        ({"train.lr": ["fast"]}, "train.lr can't be 'fast'"),
        ({"data.seed": [1, 2]}, "data.seed can't be searched"),
        ({"train.lr": {"low": 0, "high": 1, "log": True}}, "above 0 on a log scale"),
    ],
)
def test_a_bad_space_is_refused(space, message):
    with pytest.raises(contraray.InputError, match=message):
        Space(load_config(None, {"search.space": space}))


def test_what_the_user_sets_is_not_searched():
    fixed = {"train.lr": 0.05, "graph.views.drop_nodes": 0.3}
    assert list(Space(configure_search(molecules(4), None, fixed)).options) == [
        "objective.temperature"
    ]
    with pytest.raises(contraray.InputError, match="Nothing is left to search"):
        configure_search(molecules(4), None, fixed | {"objective.temperature": 0.1})


def test_the_winner_is_the_run_of_its_settings_and_a_failure_is_only_recorded(digits_file):
    space = {"train.lr": [0.0001, 0.01], "encoder.options.width": [4, "=wide"]}
    settings = TINY | SHORT | {"search": {"space": space, "sampler": "grid"}}
    result = contraray.tune(digits_file, settings=settings, name="searched", in_process=True)
    assert [row["status"] for row in result.trials][-2:] == ["failed"] * 2
    assert (
        result.trials[0]["settings"] == result.best
        and "=wide" in result.trials[-1]["settings"].values()
    )
    runs = children(result.search_id)
    assert sorted(run.info.status for run in runs) == ["FAILED", "FAILED", "FINISHED", "FINISHED"]
    assert (
        connect().get_run(result.search_id).data.tags["model"]
        == result.model_uri
        == "models:/searched/1"
    )
    cells = [
        cell
        for row in csv.reader(Path(result.leaderboard).read_text().splitlines())
        for cell in row
    ]
    assert "'=wide" in cells and "data:image/png" in Path(result.search_report).read_text()

    again = contraray.pretrain(
        digits_file,
        recipe=result.recipe,
        settings={"cluster.threads": 1},
        name="again",
        in_process=True,
    )
    assert_identical(state_of(result.model_dump()), state_of(again.model_dump()))
    repeated = contraray.tune(digits_file, settings=settings, name="searched", in_process=True)
    assert repeated == result and len(children(result.search_id)) == 4


DATA = {
    "text": (lambda: titles(300), "kNN"),
    "unlabelled text": (lambda: [row["text"] for row in titles(300)], "neighbourhoods"),
    "graph": (lambda: molecules(80), "validation fifth"),
    "node": (communities, "validation records"),
    "users and items": (lambda: {"edges": ratings()}, "Recall@20.* set aside"),
    "vector": (lambda: np.random.default_rng(0).normal(size=(200, 5)), "neighbourhoods"),
    "pair": (lambda: translations(300), "pairs set aside"),
}


@pytest.mark.parametrize("name", DATA)
def test_each_kind_of_data_has_a_space_and_a_score(name):
    make, measure = DATA[name]
    settings = SHORT | {"search.trials": 3, "encoder.options.width": 8}
    result = contraray.tune(make(), settings=settings, name=f"tuned-{name[:4]}", in_process=True)
    assert re.search(measure, result.measure) and all(row["error"] is None for row in result.trials)
    assert (
        result.best.keys() == default_space(contraray.load(result.model_uri).config.modality).keys()
    )


def test_no_test_label_or_test_edge_moves_a_trials_score():
    graph = communities()
    graph["nodes"]["split"] = np.repeat(["train", "val", "test"], 80)
    wrong = graph["nodes"].assign(label=np.where(np.arange(240) < 160, graph["nodes"].label, "c0"))
    jobs = [job_for(each) for each in (graph, graph | {"nodes": wrong})]
    scores = [validation_score(Model(j.method().towers, {}), j.shards, j.config) for j in jobs]
    assert scores[0] == scores[1] and 0.5 < scores[0][1] <= 1

    plain, tuned = (
        job_for({"edges": ratings()}, data__tuning=s).shards.feed().links for s in (None, 0.1)
    )
    np.testing.assert_array_equal(plain.held_out, tuned.held_out)
    assert len(plain.neighbours) - len(tuned.neighbours) == 2 * len(tuned.for_tuning) > 0


def test_a_collapsed_encoder_has_the_label_free_score_of_chance(digits_file):
    scores = []
    for name in ("support:Constant", "support:Mlp"):
        job = job_for(digits_file, encoder__name=name, search__score="label-free")
        scores.append(validation_score(Model(job.method().towers, {}), job.shards, job.config)[1])
    assert scores[0] == pytest.approx(0.05, abs=0.01) and scores[1] > 0.07


def test_a_killed_search_on_ray_resumes_in_reused_actors_and_leaves_no_run_open(digits_file, home):
    arguments = [
        "tune",
        digits_file,
        "--name",
        "on-tune",
        "--trials",
        10,
        "--json",
        *as_flags(SHORT),
    ]
    arguments += as_flags({"encoder.name": "support:Counted", "train.batch_size": 64})
    process = start(*arguments)
    wait_for(lambda: list(home.glob("searches/on-tune/1/trials/3/trial.json")))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    (home / "trainers").unlink()

    done = cli(*arguments)
    assert done.returncode == 0 and "Resuming after" in done.stderr, done.stderr
    result = json.loads(done.stdout)
    assert {row["status"] for row in result["trials"]} == {"finished", "stopped"}
    assert [run.info.status for run in children(result["search_id"])] == ["FINISHED"] * 10
    assert connect().get_run(result["search_id"]).info.status == "FINISHED"
    assert len(set((home / "trainers").read_text().split())) <= cores() + 1


@pytest.mark.alone
@pytest.mark.skipif(cores() < 2, reason="two workers need two cores")
def test_trials_of_two_workers_are_stopped_early_without_a_hang(digits_file):
    space = {"train.lr": [1e-9, 0.01]}  # The grid takes the second first.
    settings = TINY | {"train.max_steps": 90, "cluster.device": "cpu", "cluster.workers": 2}
    flags = as_flags(settings | {"search.space": json.dumps(space), "search.sampler": "grid"})
    done = cli("tune", digits_file, "--name", "nested", "--json", *flags)
    assert done.returncode == 0, done.stderr
    assert [row["status"] for row in json.loads(done.stdout)["trials"]] == ["finished", "stopped"]
    refused = cli("tune", digits_file, "--set", "cluster.workers=999")
    assert refused.returncode == 2 and "not for 999" in refused.stderr
