"""`cache list` and `cache clear`, and the leases that keep them off a job's data."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import pytest
from pyarrow import fs

from contraray import leases
from contraray.errors import InputError
from contraray.storage import Location
from contraray.workflows.cache import _clear
from runs import pretrain
from support import command, wait_for
from test_config import imported_by

pytestmark = pytest.mark.integration

KEY, OTHER = "0123456789abcdef", "fedcba9876543210"


class Owner:
    pass


@pytest.fixture
def cache(tmp_path):
    """Two entries from a release that kept no records, and a folder of the user's."""
    for name, size in {KEY: 1000, OTHER: 20, "notes": 5}.items():
        Location.of(tmp_path / "cache" / name / "inner" / "file").write(bytes(size))
    return Location.of(tmp_path / "cache")


def ask(cache, *arguments):
    return command("cache", *arguments, "--set", f"storage.uri={cache.parent}")


def keys(entries):
    return [entry["key"] for entry in entries]


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_entries_are_listed_by_last_use_and_cleared_by_age_or_by_key(cache):
    age(f"{cache}/{OTHER}/inner/file", 3 * 86_400)
    age(f"{cache}/{KEY}/inner/file", 9 * 86_400)
    leases.hold(cache / KEY, "photos", Owner())
    found = ask(cache, "list")
    shown = [(e["key"], e["data"], e["bytes"], e["in_use"]) for e in found["entries"]]
    assert shown == [(KEY, "photos", 1000, False), (OTHER, None, 20, False)]
    assert found["bytes"] == 1020

    assert ask(cache, "clear", "--unused-days", 4)["cleared"] == []
    assert keys(ask(cache, "clear", "--unused-days", 2)["cleared"]) == [OTHER]
    with pytest.raises(InputError, match='no entry "notes"'):
        ask(cache, "clear", KEY, "notes")
    assert ask(cache, "clear", KEY)["bytes"] == 1000
    assert [info.base_name for info in cache.entries()] == ["notes"]


HOLDER = """
import sys
from contraray.leases import hold
from contraray.storage import Location
hold(Location.of(sys.argv[1]), "photos", sys)
print(flush=True)
input()
"""


def test_a_suspended_job_keeps_its_entry_and_a_killed_one_does_not(cache):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, str(cache / KEY)], **pipes) as job:
        try:
            job.stdout.readline()
            job.send_signal(signal.SIGSTOP)
            ((lease, _),) = leases.leases_on(cache / KEY, "using")
            age(lease.path, 86_400)
            done = ask(cache, "clear")
        finally:
            job.kill()
    assert (keys(done["cleared"]), keys(done["in_use"])) == ([OTHER], [KEY])
    assert keys(ask(cache, "clear")["cleared"]) == [KEY] and not lease.exists()


def test_another_machines_lease_counts_for_as_long_as_it_is_renewed(cache):
    with mock.patch.object(leases, "_machine", lambda: "elsewhere"):
        leases.hold(cache / KEY, "photos", lost := Owner())
        with mock.patch.object(leases, "EXPIRY_SECONDS", 0.1):
            leases.hold(cache / OTHER, "titles", running := Owner())
            for key in (KEY, OTHER):
                ((lease, _),) = leases.leases_on(cache / key, "using")
                age(lease.path, 400)
            wait_for(lambda: time.time() - lease.info().mtime_ns / 1e9 < 100)
    assert keys(ask(cache, "clear")["in_use"]) == [OTHER] and not (cache / KEY).exists()
    del lost, running
    assert keys(ask(cache, "clear")["cleared"]) == [OTHER]


def test_a_job_that_starts_during_a_clearing_waits_for_its_end(cache):
    job = threading.Thread(target=leases.hold, args=(cache / KEY, "photos", Owner()))
    with leases.lease(cache / KEY, "clearing"):
        job.start()
        wait_for(lambda: leases.is_leased(cache / KEY, "using"))
        job.join(0.3)
        assert job.is_alive()
    job.join()


@pytest.mark.parametrize("can_rename", [True, False])
def test_a_clearing_that_is_cut_short_leaves_nothing_that_passes_for_done(cache, can_rename):
    for name in ("manifest.json", "scratch/part-0.json"):
        (cache / KEY / name).write(b"{}")
    remote = Location(fs.SubTreeFileSystem("/", fs.LocalFileSystem()), cache.path.lstrip("/"))
    delete = Location.delete

    def files_only(place):
        if place.info().type == fs.FileType.Directory:
            raise KeyboardInterrupt
        delete(place)

    with mock.patch.object(Location, "delete", files_only), pytest.raises(KeyboardInterrupt):
        _clear((cache if can_rename else remote) / KEY)
    assert not list(Path(cache.path, KEY).rglob("*.json"))
    assert ask(cache, "clear")["bytes"] >= 1020


def test_a_stored_record_of_use_still_opens(cache):
    shutil.copy(Path(__file__).parent / "stored/0.3/cache-use.json", f"{cache}/.{KEY}.json")
    assert leases.data_of(cache / KEY) == "photos"


def test_it_loads_nothing_heavy():
    modules = imported_by("-m", "contraray", "cache", "list")
    assert "contraray.workflows.cache" in modules
    assert not modules & {"torch", "ray", "mlflow", "duckdb", "pandas"}


def test_a_run_keeps_its_data_through_a_clearing_at_each_write(digits, tmp_path, monkeypatch):
    """Its data is Python objects, whose copy is always in the home."""
    there, drafting, kept = ["--set", f"storage.uri={tmp_path}"], Location.drafting, {}

    def clear_first(file):
        if not file.name.startswith(".") and threading.current_thread() is threading.main_thread():
            copies = [e for e in command("cache", "list")["entries"] if "objects" in e["key"]]
            kept[file.name] = len(command("cache", "clear", *there)["in_use"]), copies[0]["in_use"]
        return drafting(file)

    monkeypatch.setattr(Location, "drafting", clear_first)
    rows = digits[0][:100].reshape(100, -1) / 255
    pretrain(rows, "cleared", modality="vector", train__max_steps=2, storage__uri=str(tmp_path))
    assert {kept[name] for name in ("manifest.json", "run.json", "result.json")} == {(1, True)}
    gc.collect()
    assert [entry["data"] for entry in command("cache", "clear", *there)["cleared"]] == ["vector"]
