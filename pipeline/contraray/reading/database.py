"""DuckDB connections that download no extension and print nothing."""

from pathlib import Path
from typing import Any


def connect_duckdb(path: Path | str = ":memory:", **config: Any) -> Any:
    import duckdb

    database = duckdb.connect(path, config=config | {"autoinstall_known_extensions": False})
    # In notebooks and under `python -c`, a slow query would draw a progress bar on stdout.
    return database.execute("SET enable_progress_bar = false")
