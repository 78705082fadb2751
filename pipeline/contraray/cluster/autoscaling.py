"""Asking Ray's autoscaler for nodes.

A driver is not told what nodes could be added. It can only ask for resources, and read whether the
autoscaler found that infeasible. Placement groups do the asking, since they end with the driver;
`request_resources` would outlive a killed one, and Ray Data overwrites it.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import ray
from ray._raylet import GcsClient
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.util.placement_group import placement_group_table, remove_placement_group

from contraray.cluster.reach import working_nodes
from contraray.config.settings import Cluster

_NODE = "ray.io/node-id"
_FOOTHOLD = {"memory": float(1 << 20)}
_ANSWER_SECONDS = 30


def has_autoscaler() -> bool:
    """Only its second version says what it can't provide."""
    return ray.is_initialized() and is_autoscaler_v2(fetch_from_server=True)


@contextlib.contextmanager
def holding_nodes() -> Iterator[list[str]]:
    """The ids of those that are up. A sliver of each is reserved, so that none counts as idle."""
    up = [node["NodeID"] for node in working_nodes()]
    with contextlib.ExitStack() as stack:
        for node in up:
            stack.enter_context(create_placement_group([_FOOTHOLD], {_NODE: node}))
        yield up


@contextlib.contextmanager
def create_placement_group(
    bundles: list[dict[str, float]], labels: dict[str, str]
) -> Iterator[Any]:
    group = ray.util.placement_group(
        [{name: amount for name, amount in bundle.items() if amount} for bundle in bundles],
        bundle_label_selector=[labels] * len(bundles) if labels else None,
    )
    try:
        yield group
    finally:
        remove_placement_group(group)


def _report() -> Any:
    reply = GcsClient(ray.get_runtime_context().gcs_address).get_cluster_status(_ANSWER_SECONDS)
    return GetClusterStatusReply.FromString(reply).autoscaling_state


class Demand(contextlib.ExitStack):
    """Room for more workers, on nodes that are not up yet. Those that are up stay meanwhile."""

    def __init__(self, cluster: Cluster, workers: int, all_or_none: bool) -> None:
        super().__init__()
        self._groups: list[Any] = []
        self._made = time.monotonic()
        if workers <= 0 or not has_autoscaler():
            return
        up = self.enter_context(holding_nodes())
        own = {"CPU": float(cluster.threads or 1), "GPU": float(cluster.device == "cuda")}
        # A node keeps a CPU for the data tasks, so a smaller one than this would be of no use.
        first = own | {"CPU": own["CPU"] + 1}
        bundles = [first, *[own] * (workers - 1)]
        elsewhere = {_NODE: f"!in({','.join(up)})"} if up else {}
        groups = [bundles] if all_or_none else [[bundle] for bundle in bundles]
        self._groups = [
            self.enter_context(create_placement_group(group, elsewhere)) for group in groups
        ]

    def is_met(self) -> bool:
        states = {placement_group_table(group)["state"] for group in self._groups}
        return states == {"CREATED"}

    def is_refused(self) -> bool:
        refused = " ".join(each.details for each in _report().infeasible_gang_resource_requests)
        return any(group.id.hex() in refused for group in self._groups)

    def is_unheard(self) -> bool:
        """Whether the autoscaler failed to start. One that runs reports every few seconds."""
        is_late = time.monotonic() - self._made > _ANSWER_SECONDS
        return is_late and not _report().last_seen_cluster_resource_state_version
