"""Run evaluation on a GPU that Ray has reserved for it."""

import pickle
from collections.abc import Callable

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from contraray.cluster.autoscaling import create_placement_group
from contraray.config.settings import Cluster

_MIN_PLACEMENT_SECONDS = 10
"""Ray frees the training workers' resources asynchronously."""


def call_on_reserved_device[T](
    function: Callable[[str], T], cluster: Cluster, warn: Callable[[str], None] = print
) -> T:
    """Return `function(device)`, computed with the resources of one of `cluster`'s GPU workers.

    It runs in this process, on `cpu`, if that is `cluster.device`, if no GPU is free within
    `cluster.wait_seconds`, or if the GPU's node is lost.
    """
    if cluster.device == "cpu":
        return function("cpu")
    threads = cluster.threads or 1
    with create_placement_group([{"CPU": threads, "GPU": 1}], {}) as group:
        if group.wait(max(cluster.wait_seconds, _MIN_PLACEMENT_SECONDS)):
            task = ray.remote(
                num_cpus=threads,
                num_gpus=1,
                max_retries=0,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group),
            )(_call_on_gpu)
            try:
                return pickle.loads(ray.get(task.remote(function)))
            except RayTaskError as error:
                raise error.cause from error
            except RayError:
                warn("The GPU worker was lost. Evaluating on the CPU.")
        else:
            warn("No GPU was free within cluster.wait_seconds. Evaluating on the CPU.")
    return function("cpu")


def _call_on_gpu(function: Callable[[str], object]) -> bytes:
    """The result is pickled here, since Ray would return its arrays read-only."""
    return pickle.dumps(function("cuda"))
