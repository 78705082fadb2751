"""Join the cluster at `RAY_ADDRESS`, or run a private one that talks to nothing but loopback."""

import contextlib
import logging
import secrets
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
import ray.train  # It and Ray Data set their loggers up on import, so they must come first.
from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader

from contraray.environment import PRIVATE_DEFAULTS, has_ray_address, variables
from contraray.errors import InputError

_LOGGERS = ("ray", "ray.data", "ray.train", "ray.tune")
_QUICK = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # The end of training is seen only this often.
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}

# Ray starts a dashboard process even when it is turned off, and that process asks cloud metadata
# addresses where it runs. One machine needs neither it, the autoscaler nor the log relay.
_NO_DASHBOARD: dict[str, Any] = {
    "start_api_server": lambda node, **_: setattr(node, "_webui_url", ""),
    "start_monitor": lambda node: None,
    "start_log_monitor": lambda node: None,
}


def is_embedded() -> bool:
    return not ray.is_initialized() and not has_ray_address()


@contextlib.contextmanager
def attached(log: Path) -> Iterator[None]:
    """A connection that the caller made is used as it is, and left open."""
    with _logging_to(log), variables(_QUICK), contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                with _own_signal_handlers():
                    ray.init(log_to_driver=False, runtime_env={"env_vars": PRIVATE_DEFAULTS})
            except ConnectionError as error:
                raise InputError(f"No Ray cluster answers at RAY_ADDRESS: {error}") from error
        yield


@contextlib.contextmanager
def embedded(cpus: int, log: Path) -> Iterator[None]:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this is what binds to loopback.
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_enable_metrics_collection": "0",
        "RAY_TRAIN_METRICS_ENABLED": "0",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "RAY_worker_niceness": "0",
    }
    others = set(psutil.Process().children())
    with (
        _logging_to(log),
        variables(_QUICK | private),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # Ray read it on import.
        mock.patch.multiple(Node, **_NO_DASHBOARD),
    ):
        try:
            AuthenticationTokenLoader.instance().reset_cache()
            with _ctrl_c_afterwards(), _own_signal_handlers():
                context = ray.init(
                    "local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    log_to_driver=False,
                    _system_config={"preload_python_modules": ["contraray.cluster.preload"]},
                )
            session_directory = context.address_info["session_dir"]
            logging.getLogger("ray").info("Workers' logs are in %s/logs", session_directory)
            yield
        finally:
            _shut_down(others)
            AuthenticationTokenLoader.instance().reset_cache()


def _shut_down(others: set[psutil.Process]) -> None:
    """`ray.shutdown` returns while workers are still exiting, and misses a head that was
    interrupted as it started."""
    started: list[psutil.Process] = []
    for child in set(psutil.Process().children()) - others:
        with contextlib.suppress(psutil.NoSuchProcess):
            if any(Path(ray.__file__).parent in Path(word).parents for word in child.cmdline()[:3]):
                started += [child, *child.children(recursive=True)]
    ray.shutdown()
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@contextlib.contextmanager
def _own_signal_handlers() -> Iterator[None]:
    """`ray.init` takes over SIGTERM for good."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def _ctrl_c_afterwards() -> Iterator[None]:
    """An interruption inside `ray.init` can be swallowed, and leave a lock held for good."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if pressed:
            signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def _logging_to(log: Path) -> Iterator[None]:
    log.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(log, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s %(message)s"))
    with contextlib.ExitStack() as stack:
        stack.callback(handler.close)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"ray\b")
        for logger in map(logging.getLogger, _LOGGERS):
            stack.enter_context(mock.patch.multiple(logger, handlers=[handler], propagate=False))
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO)
        yield
