"""Waiting for a cluster to have room for a run's workers."""

import time
from collections.abc import Callable

from contraray.cluster.autoscaling import Demand, has_autoscaler
from contraray.config.settings import Cluster
from contraray.errors import InputError
from contraray.machine import Machine
from contraray.training.resolve import device_for, room_for_workers

_LOOK_SECONDS = 1.0


def make_room(
    cluster: Cluster, machines: Callable[[], list[Machine]], note: Callable[[str], None]
) -> None:
    """Have any autoscaler add the nodes that are needed, or refuse as soon as it declines to."""
    if room_for_workers(cluster, machines()) >= fewest_workers(cluster) or not has_autoscaler():
        return

    def check(demand: Demand) -> bool:
        if demand.is_refused():
            raise InputError(
                f"{shortage()}, and its autoscaler can't add enough nodes.\n"
                "Ask for less with cluster.workers or cluster.threads, or raise its limits."
            )
        if demand.is_unheard():
            raise InputError(f"{shortage()}, and its autoscaler is not running. See its log.")
        return False

    def shortage() -> str:
        up, fewest = machines(), fewest_workers(cluster)
        room, device = room_for_workers(cluster, up), device_for(cluster, up)
        return f"The cluster has room for {room} of {fewest} {device} worker(s)"

    if not wait_for_room(cluster, machines, note, check):
        raise InputError(f"{shortage()}, and no more came within cluster.wait_seconds.")


def fewest_workers(cluster: Cluster) -> int:
    return cluster.min_workers or cluster.workers or 1


def wait_for_room(
    cluster: Cluster,
    machines: Callable[[], list[Machine]],
    note: Callable[[str], None],
    gives_up: Callable[[Demand], bool],
) -> bool:
    """Whether the fewest workers that would do fit within `cluster.wait_seconds`."""
    fewest, seconds = fewest_workers(cluster), cluster.wait_seconds
    deadline, is_noted = time.monotonic() + seconds, False
    while (missing := fewest - room_for_workers(cluster, up := machines())) > 0:
        wanted = cluster.model_copy(update={"device": device_for(cluster, up)})
        with Demand(wanted, missing, all_or_none=True) as demand:
            while not demand.is_met() and room_for_workers(cluster, machines()) < fewest:
                if gives_up(demand) or time.monotonic() >= deadline:
                    return False
                if not is_noted:
                    note(f"Waiting up to {seconds:,.0f} s for room for {fewest} worker(s).")
                    is_noted = True
                time.sleep(_LOOK_SECONDS)
            machines()  # A first look at a node takes seconds, for which the demand holds it.
    return True
