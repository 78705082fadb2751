"""Keeping a run going when workers or nodes are lost, and fitting it to those there are.

Each attempt is a Ray Train run of its own, from the latest checkpoint. Ray's own retries would
repeat a plain bug, and would wait for ever for workers that can't be placed.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from contraray.cluster.autoscaling import Demand
from contraray.cluster.room import fewest_workers, wait_for_room
from contraray.config.loading import override
from contraray.errors import WorkersLostError
from contraray.machine import Machine
from contraray.training.job import Job
from contraray.training.loop import Observer
from contraray.training.progress import Metrics
from contraray.training.resolve import room_for_workers

Follow = Callable[[Observer], None]

_GROW_SECONDS = 30.0


class Supervisor:
    def __init__(
        self, job: Job, launch: Callable[[Job], Follow], machines: Callable[[], list[Machine]]
    ) -> None:
        self.job, self.launch, self.machines = job, launch, machines
        cluster = job.config.cluster
        assert cluster.workers is not None
        self.most, self.fewest = cluster.workers, fewest_workers(cluster)
        self.workers = max(self.fewest, room := self._room())
        # An autoscaler may have taken idle nodes away while the data was prepared.
        self._follow = self._start() if room >= self.fewest else None

    def __call__(self, observer: Observer) -> None:
        cluster, failures, saved = self.job.config.cluster, 0, self.job.checkpoints.steps()
        while follow := self._follow or self._start_when_there_is_room(observer):
            self._follow = None
            growth = _Growth(
                observer, lambda: self.workers < self.most and self._room() > self.workers
            )
            try:
                with Demand(cluster, self.most - self.workers, all_or_none=False):
                    follow(growth)
                if not growth.is_wanted or self._is_finished():
                    return
            except WorkersLostError as error:
                now = self.job.checkpoints.steps()
                failures, saved = (failures if now == saved else 0) + 1, now
                if failures > cluster.max_failures:
                    raise WorkersLostError(
                        f"Workers were lost {failures} time(s) with no new checkpoint. {error}"
                    ) from error
                observer.note("Workers were lost. Going on from the last checkpoint.")

    def _start(self) -> Follow:
        config = override(self.job.config, {"cluster.workers": self.workers})
        return self.launch(replace(self.job, config=config))

    def _room(self) -> int:
        return min(self.most, room_for_workers(self.job.config.cluster, self.machines()))

    def _is_finished(self) -> bool:
        checkpoint, steps = self.job.checkpoints.latest(), self.job.config.train.max_steps or 0
        return bool(checkpoint and checkpoint.progress.is_finished(steps))

    def _start_when_there_is_room(self, observer: Observer) -> Follow | None:
        """None if the user asks to stop first. Nodes that no autoscaler adds may still return."""
        cluster = self.job.config.cluster
        has_room = wait_for_room(
            cluster, self.machines, observer.note, lambda _: observer.wants_to_stop()
        )
        if observer.wants_to_stop():
            return None
        if not has_room:
            raise WorkersLostError(f"The cluster no longer has room for {self.fewest} worker(s).")
        if self.workers != (room := max(self.fewest, self._room())):
            observer.note(f"Going on with {room} worker(s).")
        self.workers = room
        return self._start()


class _Growth:
    """An observer that also asks for a checkpoint and a stop once more workers would fit."""

    def __init__(self, observer: Observer, could_grow: Callable[[], bool]) -> None:
        self.observer, self.could_grow = observer, could_grow
        self.is_wanted, self._looked = False, time.monotonic()

    def log(self, metrics: Metrics) -> None:
        self.observer.log(metrics)

    def note(self, text: str) -> None:
        self.observer.note(text)

    def wants_to_stop(self) -> bool:
        if not self.is_wanted and time.monotonic() - self._looked > _GROW_SECONDS:
            self.is_wanted, self._looked = self.could_grow(), time.monotonic()
        return self.is_wanted or self.observer.wants_to_stop()
