"""The main job: prepare, train, evaluate, publish.

MLflow and the report's libraries take seconds to load, and so do Ray's workers to start. The
imports inside `pretrain` let the two waits overlap.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

from contraray.config.loading import override
from contraray.config.settings import Cluster, Config
from contraray.data.fingerprints import list_compatible_fingerprints
from contraray.machine import Machine
from contraray.modalities import check_settings
from contraray.reading.sources import names_of
from contraray.storage import storage_root
from contraray.training.checkpoints import Checkpoints
from contraray.training.job import Job
from contraray.training.loop import Observer
from contraray.training.resolve import describe_idle_gpus, fit_to_machines, resolve
from contraray.workflows.console import say
from contraray.workflows.encoder_files import encoder_digests
from contraray.workflows.names import model_name
from contraray.workflows.prepare import Data, open_sources, prepared
from contraray.workflows.result import Result
from contraray.workflows.runs import (
    Run,
    claim,
    end_if_open,
    find_run,
    new_folder,
    refuse_to_abandon,
    save_stamps,
)
from contraray.workflows.runtime import Runtime, open_runtime


def pretrain(
    data: Data,
    config: Config,
    name: str | None = None,
    in_process: bool = False,
    fresh: bool = False,
) -> Result:
    config = config.without_search()
    check_settings(config)
    sources = open_sources(data, config)
    name = model_name(name, sources[0].name)
    fingerprints = list_compatible_fingerprints(sources, config)
    key, encoders = fingerprints[0], encoder_digests(config)
    with claim(name), contextlib.ExitStack() as stack:
        earlier = find_run(name, config, fingerprints, encoders)
        if earlier and earlier.result.exists():
            say(f'"{name}" was already trained with this config and data.')
            end_if_open(earlier)
            return Result(**earlier.result.read_json())
        if not earlier and not fresh:
            refuse_to_abandon(name, config, sources, encoders)

        settled = _settings_to_resume(earlier, config, in_process) if earlier else config
        with open_runtime(in_process) as runtime:
            machines = runtime.machines(settled.cluster)
            fit_to_machines(config, machines, in_process)  # Refuse what can't fit before any work.
            warn_of_idle_gpus(config.cluster, machines, in_process)
            runtime.check(storage_root(config.storage.uri), sources)
            shards = prepared(sources, config, runtime)
            records, preprocessing = shards.count("train"), shards.manifest.preprocessing
            resolved = resolve(
                settled, records, preprocessing, machines, in_process, names_of(sources)
            )
            run = earlier or Run(name, new_folder(name, config), config, resolved, key, encoders)
            run = replace(run, asked=config, resolved=resolved, data=key)
            run.save()
            save_stamps(run, sources)
            checkpoints = Checkpoints(run.folder / "checkpoints", config.train.keep_checkpoints)
            job = Job(resolved, shards, checkpoints)

            follow = _launch(job, runtime)  # Until Ray is up, Ctrl-C has no checkpoint to wait for.
            with _stop_on_signal() as stop:
                from contraray.workflows.publish import publish
                from contraray.workflows.watching import tracking, watching

                relay = stack.enter_context(tracking(run, sources))
                with watching(resolved.train, relay, stop) as observer:
                    follow(observer)
            if relay.refusal:
                raise relay.refusal
            if stop.is_set():
                saved = max(checkpoints.steps(), default=0)
                say(f"Saved step {saved:,}. Run the same command to go on.")
                raise KeyboardInterrupt
        ignored_files = [file for source in sources for file in source.ignored]
        with open_runtime(in_process) as runtime:  # It connects only to evaluate on a cluster GPU.
            return publish(run, job, relay.close(), ignored_files, fingerprints, runtime)


def warn_of_idle_gpus(cluster: Cluster, machines: list[Machine], in_process: bool) -> None:
    if in_process:
        cluster = cluster.model_copy(update={"workers": 1})
    for warning in describe_idle_gpus(cluster, machines):
        say(warning)


def _settings_to_resume(run: Run, asked: Config, in_process: bool) -> Config:
    """A resumed run keeps all that was resolved for it, unless it is sent to other hardware."""
    squeezed = in_process and run.resolved.cluster.workers != 1
    if asked.cluster == run.asked.cluster and not squeezed:
        return run.resolved
    return override(run.resolved, {"cluster": asked.cluster.model_dump()})


def _launch(job: Job, runtime: Runtime) -> Callable[[Observer], None]:
    train, cluster = job.config.train, job.config.cluster
    assert train.max_steps is not None
    if checkpoint := job.checkpoints.latest():
        if checkpoint.progress.is_finished(train.max_steps):
            return lambda observer: None
        say(f"Resuming from step {checkpoint.progress.step:,}")
    say(
        f"Training {job.config.encoder.name} for {train.max_steps:,} step(s) of {train.batch_size} "
        f"on {cluster.workers} {cluster.device} worker(s), in {train.precision}"
    )
    epochs = train.max_steps * train.batch_size / job.shards.count("train")
    if train.epochs and epochs < train.epochs:
        say(f"train.max_steps ends it after {epochs:.3g} of its {train.epochs} epochs.")
    return runtime.launch(job)


@contextlib.contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM asks for a checkpoint and a stop. A second one doesn't wait."""
    stop = threading.Event()

    def handle(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        say("Stopping after a checkpoint. Press Ctrl-C again to stop now.")

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield stop
