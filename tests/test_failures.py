"""Runs that lose a worker, their driver or MLflow, and runs that must not be retried."""

import contextlib
import os
import threading
import time
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from sqlalchemy import Engine, event

import contraray
from commands import Command, is_alive
from contraray.cluster import supervision
from contraray.errors import UnpublishedError, WorkersLostError
from contraray.machine import Machine, cores
from contraray.registry.store import connect
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from gated import Gates
from runs import job_for, pretrain
from servers import free_port, mlflow_server
from support import (
    TINY,
    Silent,
    as_flags,
    assert_identical,
    cli,
    start,
    state_of,
    wait_for,
    workers_of,
)
from undisturbed import SHORT, TWO_WORKERS, assert_logged_once, undisturbed, weights

pytestmark = pytest.mark.integration

LONG = TINY | {"train.checkpoint_seconds": 0.1, "cluster.device": "cpu"}


@pytest.mark.alone
@pytest.mark.skipif(cores() < 2, reason="two workers need two cores")
@pytest.mark.parametrize(("recipe", "while_writing"), [("moco", False), ("instdisc", True)])
def test_a_killed_worker_and_then_a_killed_driver_change_no_weight(
    recipe, while_writing, digits_file, home, tmp_path
):
    gates = Gates(tmp_path / "gates", 5, 9)
    settings = SHORT | TWO_WORKERS | gates.settings
    settings |= {"encoder.options.ballast": 32 * while_writing}
    words = ["pretrain", digits_file, "--name", f"hit-{recipe}", "--recipe", recipe, "--json"]
    saved = Checkpoints(Location.of(home / f"runs/hit-{recipe}/1/checkpoints"))

    run = Command(*words, *as_flags(settings))
    run.wait_for(lambda: len(gates.networks_at(5)) == 2)
    workers_of(run.process)[recipe == "moco"].kill()
    run.wait_to_say("Workers were lost")
    gates.open(5)
    run.wait_for(lambda: len(gates.networks_at(9)) == 2)
    workers = workers_of(run.process)
    if while_writing:
        gates.open(9)
        torn = freeze_while_writing(workers, saved)
        run.kill()
        assert is_torn(torn)
    else:
        run.kill(alone=True)
    wait_for(lambda: not any(map(is_alive, workers)))
    gates.open(9)

    last, again = saved.steps()[-1], Command(*words, *as_flags(settings))
    result = again.end()
    assert 9 <= last < 30 and f"Resuming from step {last}\n" in again.said
    assert_identical(weights(state_of(result)), undisturbed(digits_file, recipe, tmp_path))
    assert_logged_once(result, 30)
    assert len(saved.folder.entries()) == 3


def is_torn(file):
    """Its writer sets its length first, and a whole checkpoint ends in JSON."""
    with contextlib.suppress(OSError), open(file, "rb") as stream:  # noqa: PTH123
        stream.seek(-1, os.SEEK_END)
        return stream.read() == b"\0"


def freeze_while_writing(workers, saved):
    """The checkpoint that they were stopped in the middle of."""
    while saved.steps()[-1] < 30:
        for draft in filter(is_torn, Path(saved.folder.path).glob(".*")):
            for worker in workers:
                worker.suspend()
            wait_for(lambda: all(each.status() == psutil.STATUS_STOPPED for each in workers))
            time.sleep(0.2)  # The status is that of a process's first thread, and not the writer's.
            if is_torn(draft):
                return draft
            for worker in workers:
                worker.resume()
    pytest.fail("No checkpoint was caught half written.")


def test_a_kill_between_two_writes_to_mlflow_loses_nothing(digits_file, monkeypatch):
    """After the run is made but before its params, and after the result but before its end."""

    def killed(*_, **__):
        raise SystemExit

    for method in ("log_batch", "set_terminated"):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(MlflowClient, method, killed)
            patch.setattr(threading, "excepthook", lambda _: None)
            pretrain(digits_file, "gaps", **TINY)
    assert_logged_once(pretrain(digits_file, "gaps", **TINY).model_dump(), 10)


def test_a_first_use_of_mlflow_that_is_cut_short_spoils_nothing(tmp_path, monkeypatch):
    def cut(connection, cursor, statement, *_):
        if "CREATE TABLE registered_models" in statement:
            raise SystemExit

    monkeypatch.setenv("CONTRARAY_HOME", str(tmp_path))
    event.listen(Engine, "after_cursor_execute", cut)
    try:
        with pytest.raises(SystemExit):
            connect()
    finally:
        event.remove(Engine, "after_cursor_execute", cut)
    assert connect().create_registered_model("first").name == "first"


def test_a_bug_in_a_worker_is_shown_and_not_retried(digits_file):
    done = cli("pretrain", digits_file, "--name", "bug", "--set", "encoder.name=support:Buggy")
    assert done.returncode == 1 and "ZeroDivisionError" in done.stderr
    assert "Workers were lost" not in done.stderr


def machines(cores):
    return [Machine(cores, 0, 2**34, 0, False, False)]


def supervised(digits_file, tmp_path, attempt, room, **cluster):
    """The worker counts of each attempt. `attempt` stands in for Ray Train."""
    job, counts = job_for(digits_file), []
    cluster = job.config.cluster.model_copy(update={"workers": 4, "threads": 1} | cluster)
    job = type(job)(
        job.config.model_copy(update={"cluster": cluster}),
        job.shards,
        Checkpoints(Location.of(tmp_path)),
    )

    def launch(own):
        counts.append(own.config.cluster.workers)
        return lambda observer: attempt(len(counts), observer)

    supervision.Supervisor(job, launch, lambda: machines(room(len(counts))))(Silent())
    return counts


def lose(*_):
    raise WorkersLostError("gone")


def test_losses_are_retried_only_so_often_and_lost_room_is_awaited_only_so_long(
    digits_file, tmp_path
):
    with pytest.raises(WorkersLostError, match=r"lost 3 time"):
        supervised(digits_file, tmp_path, lose, lambda _: 4, max_failures=2)
    with pytest.raises(WorkersLostError, match="no longer has room for 4"):
        supervised(digits_file, tmp_path, lose, lambda n: 3 if n else 4, wait_seconds=0)


def test_an_elastic_run_shrinks_and_grows_again(digits_file, tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "_GROW_SECONDS", 0)

    def attempt(number, observer):
        assert observer.wants_to_stop() == (number == 2) if number > 1 else lose()

    assert supervised(
        digits_file, tmp_path, attempt, lambda n: 2 if n == 1 else 9, min_workers=2
    ) == [4, 2, 4]


def test_an_unfinished_run_refuses_changes_and_names_them(digits_file, home, tmp_path):
    (data := tmp_path / "a.npz").write_bytes(digits_file.read_bytes())
    flags = ["--name", "half", "--in-process", *as_flags(LONG | {"train.max_steps": 10**6})]
    process = start("pretrain", data, *flags)
    wait_for(lambda: list(home.glob("runs/half/1/checkpoints/step-*")))
    process.terminate()
    assert "Saved step" in process.communicate()[1] and process.returncode == 130

    settings = LONG | {"train.max_steps": 2}
    data.touch()
    with pytest.raises(
        contraray.InputError, match=r"(?s)train.max_steps: 1000000 → 2.*a.npz changed.*--fresh"
    ):
        pretrain(data, "half", **settings)
    assert (
        contraray.pretrain(data, settings=settings, name="half", in_process=True, fresh=True).steps
        == 2
    )


def test_training_outlasts_mlflow_and_the_same_command_then_publishes(
    digits_file, tmp_path, monkeypatch, capfd
):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    settings = LONG | {"train.max_steps": 30}
    with pytest.raises(UnpublishedError, match="Run the same command again"):
        pretrain(digits_file, "patient", **settings)
    assert "Step 30/30" in capfd.readouterr().err
    with mlflow_server(tmp_path, port):
        result = pretrain(digits_file, "patient", **settings)
        assert "Step" not in capfd.readouterr().err and result.model_uri == "models:/patient/1"
        assert len(connect().get_metric_history(result.run_id, "loss")) == 4
        assert contraray.load("patient").tower.width
