"""Ray Data: prepare's tasks, and each rank's stream of batches."""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback

from contraray.environment import keep_freed_memory
from contraray.errors import InputError

_BLOCK_BYTES = 16 << 20
_PREFETCH_BYTES = 128 << 20
_LONGEST_REST_SECONDS = 0.2


class _Rest(ExecutionCallback):
    """Once the prefetch buffer is full, Ray Data's scheduler spins without waiting. It is a thread
    of the training worker, so it would hold the GIL against the loop, at a third of the speed.
    Rests start short, so that they don't delay the first batch."""

    def before_execution_starts(self, executor: Any) -> None:
        self._started = time.monotonic()

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(min(_LONGEST_REST_SECONDS, (time.monotonic() - self._started) / 50))


def run_tasks(tasks: Sequence[Callable[[], None]], gpu_count: int = 0) -> None:
    """Run `tasks` on CPUs or, if `gpu_count` is positive, on up to that many GPUs."""
    for outcome in stream(_attempt, tasks, gpu_count or None, use_gpu=gpu_count > 0):
        if (error := pickle.loads(outcome)) is not None:
            raise error


def _attempt(task: Callable[[], None]) -> Iterator[bytes]:
    """Users' errors come back as values, so that they reach the user without Ray's wrapping."""
    try:
        task()
        yield pickle.dumps(None)
    except (InputError, OSError) as error:
        yield pickle.dumps(error)


def stream(
    make: Callable[[Any], Iterable[bytes]],
    tasks: Sequence[Any],
    workers: int | None = None,
    use_gpu: bool = False,
) -> Iterator[bytes]:
    """Everything that `make` yields for each task, in order, made at most a little ahead."""
    if not tasks:
        return
    rows = [{"task": pickle.dumps(task)} for task in tasks]
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    context = dataset.context
    context.custom_execution_callback_classes = [_Rest]
    context.target_max_block_size = _BLOCK_BYTES
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=_PREFETCH_BYTES
    )
    if use_gpu:
        # CUDA binds a process to its first GPU. An actor keeps its GPU; a task's process does not.
        mapped = dataset.map_batches(
            _ApplyActor,
            fn_constructor_args=[make],
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
            num_cpus=1,
            num_gpus=1,
        )
    else:
        mapped = dataset.map_batches(
            partial(_apply, make),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=workers),
        )
    for table in mapped.iter_batches(batch_size=None, batch_format="pyarrow"):
        yield from table["content"].to_pylist()


def _apply(make: Callable[[Any], Iterable[bytes]], rows: pa.Table) -> Iterator[pa.Table]:
    keep_freed_memory()
    for task in rows["task"].to_pylist():
        for content in make(pickle.loads(task)):
            yield pa.table({"content": pa.array([content], pa.large_binary())})


class _ApplyActor:
    def __init__(self, make: Callable[[Any], Iterable[bytes]]) -> None:
        self.make = make

    def __call__(self, rows: pa.Table) -> Iterator[pa.Table]:
        yield from _apply(self.make, rows)
