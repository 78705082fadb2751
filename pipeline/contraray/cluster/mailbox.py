"""Rank 0's line to the driver. `ray.train.report` would stop every rank at each call."""

import time
from typing import Any

import ray

_ASK_SECONDS = 0.5


class Mailbox:
    """An actor: metrics and failures go one way, and the wish to stop goes the other."""

    def __init__(self) -> None:
        self._letters: list[Any] = []
        self._stop = False

    def post(self, letters: list[Any]) -> bool:
        self._letters += letters
        return self._stop

    def collect(self, stop: bool) -> list[Any]:
        letters, self._letters, self._stop = self._letters, [], stop
        return letters


class RemoteObserver:
    """The loop's `Observer` on a worker. It never waits for the mailbox until it closes."""

    def __init__(self, mailbox: Any) -> None:
        self._mailbox = mailbox
        self._letters: list[Any] = []
        self._answer, self._asked = mailbox.post.remote([]), time.monotonic()

    def log(self, metrics: Any) -> None:
        self._letters.append(metrics)

    def note(self, text: str) -> None:
        """Only the driver has such news."""

    def wants_to_stop(self) -> bool:
        if (
            time.monotonic() - self._asked < _ASK_SECONDS
            or not ray.wait([self._answer], timeout=0)[0]
        ):
            return False
        stop = ray.get(self._answer)
        self._send()
        return stop

    def close(self) -> None:
        self._send()
        ray.get(self._answer)

    def _send(self) -> None:
        self._answer, self._asked = self._mailbox.post.remote(self._letters), time.monotonic()
        self._letters = []
