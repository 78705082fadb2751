"""Who is using an entry of the cache, so that it is never cleared from under a job.

The jobs may be on other machines and the cache in an object store, which has no locks. So a job
and a clearing each put an empty file, a lease, beside the entry, and then look for the other's:
at least one of them sees it, and gives way. Empty files can be made on a full disk.
"""

import contextlib
import functools
import hashlib
import os
import socket
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import psutil

from contraray.storage import Location, check_format

FORMAT = 1
EXPIRY_SECONDS = 300.0
"""How long another machine's lease lasts unless it is renewed."""

Purpose = Literal["using", "clearing"]
_held: set[tuple[int, str]] = set()


def hold(entry: Location, data: str, owner: object) -> None:
    """Keep `entry`, which is or will be made from `data`, for as long as `owner` lives."""
    if (key := (id(owner), str(entry))) in _held:
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(lease(entry, "using"))
        while is_leased(entry, "clearing"):
            time.sleep(0.2)
        note_use = functools.partial(use_record(entry).write_json, {"format": FORMAT, "data": data})
        note_use()
        _held.add(key)
        stack.callback(_held.discard, key)
        stack.callback(_try, note_use)
        weakref.finalize(owner, stack.pop_all().close)


def use_record(entry: Location) -> Location:
    """Its modification time is the entry's last use."""
    return entry.parent / f".{entry.name}.json"


def data_of(entry: Location) -> str | None:
    if not (file := use_record(entry)).exists():
        return None
    record = file.read_json()
    check_format(record["format"], FORMAT, file)
    return record["data"]


@contextlib.contextmanager
def lease(entry: Location, purpose: Purpose) -> Iterator[None]:
    file = entry.parent / f".{entry.name}.{purpose}.{_machine()}.{os.getpid()}.{uuid.uuid4().hex}"
    file.write(b"")
    ended, renewing = threading.Event(), threading.RLock()

    def keep_renewing() -> None:
        while not ended.wait(EXPIRY_SECONDS / 10):
            with renewing:
                if not ended.is_set():
                    _try(functools.partial(file.write, b""))

    threading.Thread(target=keep_renewing, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        with renewing:
            _try(file.delete)


def is_leased(entry: Location, purpose: Purpose) -> bool:
    return any(is_live for _, is_live in leases_on(entry, purpose))


def leases_on(entry: Location, purpose: Purpose) -> Iterator[tuple[Location, bool]]:
    """Each one, and whether it is live. On this machine that is known at once, even of a process
    that was suspended or killed."""
    for info in entry.parent.entries():
        if info.base_name.startswith(f".{entry.name}.{purpose}."):
            machine, process, _ = info.base_name.split(".")[-3:]
            is_fresh = time.time() - info.mtime_ns / 1e9 < EXPIRY_SECONDS
            is_live = psutil.pid_exists(int(process)) if machine == _machine() else is_fresh
            yield entry.at(info.path), is_live


@functools.cache
def _machine() -> str:
    """The same for processes that can see each other's ids; a container's is its own."""
    namespace = Path("/proc/self/ns/pid").resolve().name
    facts = f"{socket.gethostname()} {psutil.boot_time()} {namespace}"
    return hashlib.sha256(facts.encode()).hexdigest()[:12]


def _try(action: Callable[[], None]) -> None:
    """A storage outage must not end a job for the sake of a lease, which expires by itself."""
    with contextlib.suppress(OSError, ValueError):  # The latter once S3 is shut down, at exit.
        action()
