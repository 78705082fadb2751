"""`ui`: MLflow's own pages, on loopback."""

import os
import socket
from urllib.parse import urlsplit

from contraray.environment import tracking_uri
from contraray.errors import InputError
from contraray.registry.store import check_store, ui_command


def _has_own_pages() -> bool:
    return tracking_uri().startswith(("http://", "https://"))


def ui_url(port: int) -> str:
    if _has_own_pages():
        parts = urlsplit(tracking_uri())
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} can't be used: {error.strerror}. Pass another --port."
        ) from error
    check_store()
    return f"http://127.0.0.1:{port}"


def serve(port: int) -> None:
    """Become the server, so that signals reach it."""
    if not _has_own_pages():
        command, variables = ui_command(port)
        os.dup2(2, 1)
        os.execve(command[0], command, os.environ | variables)
