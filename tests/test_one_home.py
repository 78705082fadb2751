"""A full disk, and two runs at once, corrupt nothing in a home.

Both need a new home and processes of their own, so this file is also the script that they run in.
"""

import contextlib
import io
import json
import multiprocessing
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from contraray.cli.app import main
from contraray.errors import DiskFullError
from contraray.modalities.node.store import Store
from contraray.storage import Location
from support import TINY, as_flags, assert_identical, needs_isolation, state_of

pytestmark = pytest.mark.integration

SETTINGS = TINY | {"train.max_steps": 4, "train.checkpoint_seconds": 0, "cluster.device": "cpu"}

# The file that is being written when the disk fills, in the order of a run.
STAGES = [
    "piece-0-0.arrow",
    "train-00000.arrow",
    "manifest.json",
    "run.json",
    "step-00000002.safetensors",
    "weights.safetensors",
    "report.html",
    "result.json",
]


@needs_isolation
def test_a_run_that_fills_the_disk_at_each_stage_says_so_and_goes_on(digits_file, tmp_path):
    small_disk = f'mount -t tmpfs -o size=32m none {tmp_path} && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", small_disk, "-", sys.executable, __file__]
    env = os.environ | {"CONTRARAY_HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    done = subprocess.run([*command, digits_file], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr


def run(*arguments):
    """The exit code and the answer."""
    words = ["contraray", *map(str, arguments), "--json"]
    with mock.patch.object(sys, "argv", words), contextlib.redirect_stdout(out := io.StringIO()):
        try:
            main()
        except SystemExit as ended:
            return ended.code, json.loads(out.getvalue())


def pretrain(data, name):
    return run("pretrain", data, "--in-process", "--name", name, *as_flags(SETTINGS))


@contextlib.contextmanager
def filling_up_at(stage, ballast, spare=0):
    drafting = Location.drafting

    def fill_first(file):
        if file.name == stage and not ballast.exists():
            with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as sink:
                while True:
                    sink.write(bytes(1 << 20))
            os.truncate(ballast, ballast.stat().st_size - spare)
        return drafting(file)

    with mock.patch.object(Location, "drafting", fill_first):
        yield
    ballast.unlink()


def assert_full(code, answer):
    assert code == 1 and answer["error"].startswith("A disk is full"), answer


def two_at_once(data, home):
    """On new data in a new home, and two of the three under one name."""
    import contraray.workflows.publish  # noqa: F401 (once, and not in each process)

    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        ends = list(pool.map(pretrain, [data] * 3, ["first", "second", "second"]))
    refused = [answer for code, answer in ends if code]
    assert all("is being trained already" in answer["error"] for answer in refused), refused
    results = {answer["model_uri"]: answer for code, answer in ends if not code}
    assert results.keys() == {"models:/first/1", "models:/second/1"}
    assert_identical(*map(state_of, results.values()))
    assert len(list(home.glob("cache/*/manifest.json"))) == 1
    return state_of(results["models:/first/1"])


def disk_fills(data, home, undisturbed):
    ballast = home.parent / "ballast"
    for stage in STAGES:
        with filling_up_at(stage, ballast):
            assert_full(*pretrain(data, "cramped"))
        assert not list(home.rglob("*.tmp"))
    code, result = pretrain(data, "cramped")
    assert (code, result["model_uri"]) == (0, "models:/cramped/1")
    assert_identical(state_of(result), undisturbed)


def cache_is_cleared_on_a_full_disk(home):
    with filling_up_at("anything", home.parent / "ballast"):
        with contextlib.suppress(OSError):
            Location.of(home / "anything").write(b"")
        assert run("cache", "clear")[1]["bytes"] > 0


def store_is_made_on_a_full_disk(home):
    with filling_up_at("mlflow.db", home.parent / "ballast", spare=300_000):
        assert_full(*run("models", "list"))
    assert not (home / "mlflow.db").exists()


def search_fills_the_disk(data, home):
    """With room left to record a trial, but not for its checkpoint."""
    search = SETTINGS | {"search.trials": 1, "search.early_stopping": False}
    words = ["tune", data, "--in-process", *as_flags(search)]
    with filling_up_at("step-00000001.safetensors", home.parent / "ballast", spare=16_000):
        assert_full(*run(*words))
    assert [trial["status"] for trial in run(*words)[1]["trials"]] == ["finished"]


def mapped_array_outgrows_the_disk(home):
    with pytest.raises(DiskFullError):
        Store.derived(mock.Mock(folder=home), "big", (64 << 20,), "u1", lambda a: a.fill(1))


if __name__ == "__main__":
    home = Path(os.environ["CONTRARAY_HOME"])
    undisturbed = two_at_once(sys.argv[1], home)
    cache_is_cleared_on_a_full_disk(home)
    os.environ["CONTRARAY_HOME"] = str(cramped := home.with_name("cramped"))
    store_is_made_on_a_full_disk(cramped)
    disk_fills(sys.argv[1], cramped, undisturbed)
    search_fills_the_disk(sys.argv[1], cramped)
    mapped_array_outgrows_the_disk(cramped)
    for database in (home / "mlflow.db", cramped / "mlflow.db"):
        assert sqlite3.connect(database).execute("PRAGMA integrity_check").fetchall() == [("ok",)]
