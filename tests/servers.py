"""Real servers, on loopback unless a test has a network of its own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

from support import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _answers(host, port):
    with socket.socket() as client:
        return client.connect_ex((host, port)) == 0


@contextlib.contextmanager
def serving(port, *command, env=None, host="127.0.0.1"):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    words = [sys.executable, "-m", *map(str, command)]
    process = subprocess.Popen(words, env=os.environ | (env or {}), start_new_session=True, **quiet)
    try:
        wait_for(lambda: _answers(host, port) or process.poll() is not None, 600)
        assert process.poll() is None, f"{command[0]} did not start"
        yield f"http://{host}:{port}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def mlflow_server(folder, port, host="127.0.0.1"):
    return serving(
        port,
        *("mlflow", "server", "--host", host, "--port", port, "--workers", 1),
        *("--backend-store-uri", f"sqlite:///{folder}/mlflow.db"),
        *("--artifacts-destination", folder / "artifacts"),
        env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        host=host,
    )


def s3_server(port, host="127.0.0.1"):
    return serving(port, "moto.server", "-H", host, "-p", port, host=host)
