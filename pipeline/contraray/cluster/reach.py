"""Whether every node of a cluster can reach what a run needs."""

import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from contraray.errors import InputError
from contraray.storage import Location


def working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def on_node(node: dict[str, Any], function: Any, **options: Any) -> Any:
    here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=here, **options)(lambda: function()).remote()


def answer_unless_lost(asked: Any) -> Any:
    """None if its node has gone, as an idle or a failed one may at any time."""
    try:
        return ray.get(asked)
    except RayTaskError:
        raise
    except RayError:
        return None


def check_reach(storage: Location, data: Sequence[Location]) -> None:
    """A folder of the same name on each node is not shared, so they must find a new file in it."""
    token = storage / f".reach-{uuid.uuid4().hex}"
    try:
        token.write(b"")
    except OSError as error:
        raise InputError(f"storage.uri, {storage}, can't be written to: {error}") from error
    try:
        nodes = working_nodes()
        asked = [on_node(node, partial(_first_missing, [token, *data])) for node in nodes]
        found = list(map(answer_unless_lost, asked))
    finally:
        token.delete()
    for node, missing in zip(nodes, found, strict=True):
        name = f"The node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
        if missing == token:
            raise InputError(
                f"{name} does not share {storage}.\n"
                "Pass --set storage.uri=URI, such as s3://bucket/folder or a shared mount."
            )
        if missing:
            raise InputError(f"{name} can't reach {missing}.\nPut the data where every node can.")


def _first_missing(places: Sequence[Location]) -> Location | None:
    for place in places:
        try:
            if not place.exists():
                return place
        except OSError:
            return place
    return None
