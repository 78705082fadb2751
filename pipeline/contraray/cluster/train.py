"""Ray Train: one worker for each rank, each with a Ray Data stream of its own."""

import contextlib
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.exceptions import RayError, RayTaskError
from ray.train import TrainingFailedError
from ray.train.torch import get_device
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from contraray.batch import Batch
from contraray.cluster import data
from contraray.cluster.embedded_trainer import EmbeddedTrainer
from contraray.cluster.mailbox import Mailbox, RemoteObserver
from contraray.cluster.shared_trainer import shared_trainer
from contraray.data.stream import Stream
from contraray.errors import DivergedError, InputError, WorkerError, WorkersLostError
from contraray.training.job import Job
from contraray.training.loop import Observer

_POLL_SECONDS = 0.5


def launch(job: Job, meetings: Path | None) -> Callable[[Observer], None]:
    """Start the workers, and return a function that follows them to the end.

    On one machine the ranks find each other through a file in the folder `meetings`.
    """
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    mailbox = ray.remote(num_cpus=0, scheduling_strategy=here)(Mailbox).remote()
    meeting = meetings / uuid.uuid4().hex if meetings else None
    cluster = job.config.cluster
    assert cluster.workers and cluster.threads
    data_tasks = max(1, int(ray.cluster_resources()["CPU"]) // cluster.workers - cluster.threads)
    trainer = _trainer(job, partial(_work, job, mailbox, meeting, data_tasks), meeting is not None)
    # Off the main thread, `fit` leaves Ctrl-C to us, and we checkpoint before we stop.
    return partial(_follow, _in_background(trainer.fit), mailbox)


def _follow(fitting: Future[Any], mailbox: Any, observer: Observer) -> None:
    done, failure = False, None
    while not done:
        done = bool(wait([fitting], _POLL_SECONDS).done)
        for letter in ray.get(mailbox.collect.remote(observer.wants_to_stop())):
            if isinstance(letter, Exception):
                failure = failure or letter
            else:
                observer.log(letter)
    if failure:  # Only now, when the workers and their placement group are gone.
        raise failure
    try:
        fitting.result()
    except (TrainingFailedError, RayError) as error:
        raise WorkersLostError(str(error).strip().splitlines()[-1]) from error


def _trainer(job: Job, work: Any, embedded: bool) -> Any:
    cluster, folder = job.config.cluster, job.checkpoints.folder.parent / "ray"
    kind = EmbeddedTrainer if embedded else shared_trainer
    return kind(
        lambda: work(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=cluster.workers,
            use_gpu=cluster.device == "cuda",
            resources_per_worker={"CPU": cluster.threads},
            # CPU workers were counted node by node, each beside a CPU for its data tasks.
            placement_strategy="PACK" if cluster.device == "cuda" else "SPREAD",
        ),
        # A name that was used before would make Ray resume its own record of that attempt.
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex[:8],
            storage_path=folder.path,
            storage_filesystem=folder.filesystem,
            failure_config=ray.train.FailureConfig(controller_failure_limit=0),
        ),
    )


def _in_background(function: Any) -> Future[Any]:
    """A daemon thread, since an executor's would keep an interrupted program from ending."""
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


def _work(job: Job, mailbox: Any, meeting: Path | None, data_tasks: int) -> None:
    context = ray.train.get_context()
    rank, world = context.get_world_rank(), context.get_world_size()
    stream = job.stream(rank, world)

    def feed(steps: range) -> Iterator[Batch]:
        made = data.stream(partial(_serialised, stream), stream.plan.tasks(steps), data_tasks)
        return map(Batch.from_bytes, made)

    on_gpu = job.config.cluster.device == "cuda"
    if on_gpu:
        torch.cuda.set_device(get_device())
    if meeting and world > 1:
        dist.init_process_group(
            "nccl" if on_gpu else "gloo", meeting.as_uri(), rank=rank, world_size=world
        )
    with contextlib.closing(RemoteObserver(mailbox)) as observer:
        try:
            job.run(observer, feed)
        except (DivergedError, InputError, OSError) as error:
            observer.log(error)
            raise
        except Exception as error:
            if not _follows_from_a_loss(error):
                observer.log(WorkerError(f"Worker {rank} failed:\n{traceback.format_exc()}"))
            raise


def _follows_from_a_loss(error: Exception) -> bool:
    """Gloo reports a peer that has gone as a plain RuntimeError."""
    if isinstance(error, RayTaskError):
        return isinstance(error.cause, RayError)
    return isinstance(error, dist.DistError | RayError) or "gloo" in str(error).lower()


def _serialised(stream: Stream, steps: range) -> Iterator[bytes]:
    return (batch.to_bytes() for batch in stream.batches(steps))
