"""Where the work runs: on Ray, or in this process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from contraray.data.prepare import Task, run_here
from contraray.machine import Machine
from contraray.workflows.console import say

if TYPE_CHECKING:
    from contraray.config.settings import Cluster
    from contraray.reading.sources import Source
    from contraray.search.study import Study
    from contraray.storage import Location
    from contraray.training.job import Job
    from contraray.training.loop import Observer


class Runtime(Protocol):
    def machines(self, wanted: Cluster | None = None) -> list[Machine]:
        """Those that are up, once any autoscaler has made room for the workers, or declined to."""

    def check(self, storage: Location, sources: Sequence[Source]) -> None:
        """Refuse to go on if a machine can't reach them."""

    def run_tasks(self, tasks: Sequence[Task], gpu_count: int = 0) -> None:
        """Run each task with a core and, if `gpu_count` is positive, one of that many GPUs."""

    def call_on_device[T](self, function: Callable[[str], T], cluster: Cluster) -> T:
        """Return `function(device)`, computed where a device of `cluster.device`'s type is."""

    def launch(self, job: Job) -> Callable[[Observer], None]:
        """Set training going. The function that comes back follows it to its end."""

    def search(self, study: Study, machines: list[Machine], folder: Location) -> None:
        """Run its trials. `folder` is for the runtime's own files."""


class InProcess:
    def machines(self, wanted: Cluster | None = None) -> list[Machine]:
        return [Machine.local()]

    def check(self, storage: Location, sources: Sequence[Source]) -> None:
        pass

    def run_tasks(self, tasks: Sequence[Task], gpu_count: int = 0) -> None:
        run_here(tasks)

    def call_on_device[T](self, function: Callable[[str], T], cluster: Cluster) -> T:
        return function(cluster.device or "cpu")

    def launch(self, job: Job) -> Callable[[Observer], None]:
        return job.run

    def search(self, study: Study, machines: list[Machine], folder: Location) -> None:
        study.run_here(self.launch)


def open_runtime(in_process: bool) -> contextlib.AbstractContextManager[Runtime]:
    if in_process:
        return contextlib.nullcontext(InProcess())
    from contraray.cluster.runtime import OnRay

    return OnRay(say)
