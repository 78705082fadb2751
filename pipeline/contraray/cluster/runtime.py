"""The `Runtime` that runs on Ray. It starts or joins Ray only once there is work for it."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ray.data._internal.stats import get_or_create_stats_actor

from contraray.cluster import connection, data
from contraray.cluster.devices import call_on_reserved_device
from contraray.cluster.reach import answer_unless_lost, check_reach, on_node, working_nodes
from contraray.config.settings import Cluster
from contraray.environment import home
from contraray.machine import Machine, cores
from contraray.reading.sources import Source
from contraray.storage import Location

if TYPE_CHECKING:
    from contraray.search.study import Study
    from contraray.training.job import Job
    from contraray.training.loop import Observer


class OnRay(contextlib.ExitStack):
    def __init__(self, note: Callable[[str], None] = print) -> None:
        super().__init__()
        self.note = note
        self.embedded = connection.is_embedded()
        self.log = home() / "logs" / f"ray-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
        self._connected = False
        self._held = contextlib.ExitStack()
        self._machines: dict[str, Machine] = {}

    def machines(self, wanted: Cluster | None = None) -> list[Machine]:
        if not self.embedded:
            from contraray.cluster.autoscaling import has_autoscaler, holding_nodes
            from contraray.cluster.room import make_room

            make_room(wanted or Cluster(), self._machines_up, self.note)
            if has_autoscaler():  # They may idle until the workers start.
                self.enter_context(self._held).enter_context(holding_nodes())
        return self._machines_up()

    def _machines_up(self) -> list[Machine]:
        """What workers may use. On a shared cluster, each node keeps a CPU for the data tasks."""
        if self.embedded:
            return [Machine.local()]
        self._connect()
        nodes = {node["NodeID"]: node for node in working_nodes()}
        new = nodes.keys() - self._machines.keys()
        asked = {key: on_node(nodes[key], Machine.local, runtime_env=_SEE_ALL_GPUS) for key in new}
        for key, answer in asked.items():
            cpus, gpus = (int(nodes[key]["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
            if machine := answer_unless_lost(answer):
                usable_gpus = 0 if machine.gpu_error else gpus
                self._machines[key] = replace(machine, cores=cpus - 1, gpus=usable_gpus)
        still_up = {node["NodeID"] for node in working_nodes()}
        return [machine for key, machine in self._machines.items() if key in still_up]

    def check(self, storage: Location, sources: Sequence[Source]) -> None:
        if not self.embedded:
            self._connect()
            check_reach(storage, [source.root for source in sources if source.root])

    def run_tasks(self, tasks: Sequence[Callable[[], None]], gpu_count: int = 0) -> None:
        if len(tasks) > 1 or gpu_count:
            self._connect()
            data.run_tasks(tasks, gpu_count)
        elif tasks:  # There is nothing to spread.
            tasks[0]()

    def call_on_device[T](self, function: Callable[[str], T], cluster: Cluster) -> T:
        if self.embedded or cluster.device == "cpu":
            return function(cluster.device or "cpu")
        self._connect()
        return call_on_reserved_device(function, cluster, self.note)

    def launch(self, job: "Job") -> "Callable[[Observer], None]":
        from contraray.cluster.supervision import Supervisor

        return Supervisor(job, self._launcher(), self._machines_up)

    def search(self, study: "Study", machines: list[Machine], folder: Location) -> None:
        from contraray.cluster import tune
        from contraray.search.trials import climb
        from contraray.training.resolve import fit_to_machines, room_for_workers

        cluster = fit_to_machines(study.config, machines, in_process=False).cluster
        assert cluster.workers and cluster.threads
        at_once = study.config.search.at_once or max(
            1, room_for_workers(cluster, machines) // cluster.workers
        )
        launch = self._launcher()
        if cluster.workers > 1:  # Its actor only waits, so it takes no CPU from the workers.
            climb_rung = partial(climb, launch=launch, call_on_device=call_on_reserved_device)
            tune.run_trials(study, climb_rung, {"memory": 1 << 20}, at_once, folder)
        else:
            own: dict[str, float] = {"CPU": cluster.threads, "GPU": int(cluster.device == "cuda")}
            tune.run_trials(study, partial(climb, launch=tune.in_the_actor), own, at_once, folder)

    def _launcher(self) -> "Callable[[Job], Callable[[Observer], None]]":
        from contraray.cluster.train import launch

        self._connect()
        self._held.close()
        if not self.embedded:
            # It outlives the run, on the node of whoever asks first, which then never goes idle.
            get_or_create_stats_actor()
        meetings = (
            Path(self.enter_context(tempfile.TemporaryDirectory())) if self.embedded else None
        )
        return partial(launch, meetings=meetings)

    def _connect(self) -> None:
        if not self._connected:
            self._connected = True
            # Workers may take every core, so one more logical CPU keeps data tasks running.
            start = (
                connection.embedded(cores() + 1, self.log)
                if self.embedded
                else connection.attached(self.log)
            )
            self.enter_context(start)


_SEE_ALL_GPUS = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
