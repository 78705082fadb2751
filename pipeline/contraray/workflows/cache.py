"""`cache`: what is prepared, and making room."""

import datetime
import re
import time
import uuid
from collections.abc import Sequence
from typing import Any

from pyarrow import fs

from contraray import leases
from contraray.config.settings import Config
from contraray.errors import InputError, suggestion
from contraray.storage import Location, storage_root

_ENTRY = re.compile(r"[0-9a-f]{16}|(objects|graph|cleared)-[0-9a-f]+")
"""Nothing else is touched, since `storage.uri` may be a folder that others use too."""


def list_cache(config: Config) -> dict[str, Any]:
    """The entries come most recently used first."""
    root = storage_root(config.storage.uri) / "cache"
    names = [info.base_name for info in root.entries() if not info.is_file]
    entries = [_described(root / name) for name in names if _ENTRY.fullmatch(name)]
    entries.sort(key=lambda entry: entry["last_used"], reverse=True)
    return {"cache": str(root), "bytes": sum(e["bytes"] for e in entries), "entries": entries}


def clear_cache(config: Config, keys: Sequence[str], unused_days: float = 0) -> dict[str, Any]:
    """Delete the entries named, or all, unless they are in use or were in the last days."""
    root = storage_root(config.storage.uri) / "cache"
    entries = {entry["key"]: entry for entry in list_cache(config)["entries"]}
    for key in set(keys) - entries.keys():
        raise InputError(f'{root} has no entry "{key}". {suggestion(key, entries)}')
    cleared, in_use = list[dict[str, Any]](), list[dict[str, Any]]()
    for key in dict.fromkeys(keys or entries):
        last_used = datetime.datetime.fromisoformat(entries[key]["last_used"]).timestamp()
        if not unused_days or time.time() - last_used >= unused_days * 86_400:
            (cleared if _clear(root / key) else in_use).append(entries[key])
    return {"bytes": sum(e["bytes"] for e in cleared), "cleared": cleared, "in_use": in_use}


def _described(entry: Location) -> dict[str, Any]:
    files = _files(entry)
    times = [info.mtime_ns or 0 for info in (*files, leases.use_record(entry).info())]
    last_used = datetime.datetime.fromtimestamp(max(times) / 1e9, datetime.UTC)
    return {
        "key": entry.name,
        "data": leases.data_of(entry),
        "bytes": sum(info.size for info in files),
        "last_used": last_used.isoformat(timespec="milliseconds"),
        "in_use": leases.is_leased(entry, "using"),
    }


def _files(entry: Location) -> list[fs.FileInfo]:
    selector = fs.FileSelector(entry.path, allow_not_found=True, recursive=True)
    return [info for info in entry.filesystem.get_file_info(selector) if info.is_file]


def _clear(entry: Location) -> bool:
    """False if a job is using it. If this is cut short, what is left never passes for whole."""
    with leases.lease(entry, "clearing"):
        if leases.is_leased(entry, "using"):
            return False
        doomed = entry
        if entry.is_local and entry.exists():
            doomed = entry.parent / f"cleared-{uuid.uuid4().hex[:8]}"
            entry.filesystem.move(entry.path, doomed.path)
        else:  # An object store can't rename. Its JSON files are what say that work is done.
            for info in _files(entry):
                if info.extension == "json":
                    entry.at(info.path).delete()
        doomed.delete()
        leases.use_record(entry).delete()
        for file, is_live in [
            *leases.leases_on(entry, "using"),
            *leases.leases_on(entry, "clearing"),
        ]:
            if not is_live:
                file.delete()
    return True
