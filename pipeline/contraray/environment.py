"""What contraray takes from, and puts into, the process environment."""

import contextlib
import ctypes
import gc
import os
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path

# Ray and MLflow read these when they are imported. Left unset, they call their makers' servers
# or run `uv` behind the user's back.
PRIVATE_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_UV_AUTO_DETECT": "false",
}


def home() -> Path:
    """The folder that holds the cache, the runs and the embedded MLflow store."""
    return Path(os.environ.get("CONTRARAY_HOME") or "~/.contraray").expanduser().resolve()


def embedded_store() -> str:
    return f"sqlite:///{home() / 'mlflow.db'}"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or embedded_store()


def has_ray_address() -> bool:
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def set_private_defaults() -> None:
    for name, value in PRIVATE_DEFAULTS.items():
        os.environ.setdefault(name, value)


@contextlib.contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of a block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def collect_garbage_less_often() -> None:
    """At Python's usual rate, a quarter of the time to import torch goes on futile collections,
    and a fifth of the time to read a table."""
    gc.set_threshold(50_000, 20, 20)


@contextlib.contextmanager
def collecting_less_often() -> Iterator[None]:
    """The same for the length of a block, in a program that is not contraray's own."""
    before = gc.get_threshold()
    collect_garbage_less_often()
    try:
        yield
    finally:
        gc.set_threshold(*before)


def keep_freed_memory() -> None:
    """Stop glibc from handing each freed tensor back to the kernel, only to fault its pages in
    again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 256 << 20)
        libc.mallopt(trim_threshold, 1 << 30)
