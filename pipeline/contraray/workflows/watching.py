"""Following a run from the driver: its metrics go to MLflow and to the terminal.

MLflow is written to from a thread of its own, so that a slow or absent server never holds training.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from contraray.config.settings import Train
from contraray.errors import DiskFullError, DivergedError, InputError, UnpublishedError
from contraray.reading.sources import Source, names_of
from contraray.registry.models import check_name_is_for
from contraray.registry.store import OUTAGES, connect, described
from contraray.registry.tracking import TrackedRun
from contraray.training.loop import Observer
from contraray.training.progress import Metrics
from contraray.workflows.console import say, training_progress
from contraray.workflows.runs import Run

_FLUSH_SECONDS = 5


class Relay:
    def __init__(self, run: Run, sources: Sequence[Source]) -> None:
        self.run, self.names = run, names_of(sources)[:1000]
        self.rows = queue.SimpleQueue[Metrics]()
        self.refusal: InputError | None = None
        """Why the store will never take this run, which therefore stops."""
        self._tracked: TrackedRun | None = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, daemon=True)
        self._thread.start()

    def close(self) -> TrackedRun:
        """The MLflow run, with all that was logged. It raises if the store is out of reach."""
        self._done.set()
        self._thread.join()
        return self._send()

    def _keep_sending(self) -> None:
        was_down = False
        while not self._done.is_set():
            try:
                self._send()
                was_down = False
            except InputError as refusal:
                self.refusal = refusal
                return
            except DiskFullError:  # The next checkpoint will say so.
                pass
            except OUTAGES:
                if not was_down:
                    say("MLflow can't be reached. Training goes on, and its metrics are kept.")
                was_down = True
            self._done.wait(_FLUSH_SECONDS)

    def _send(self) -> TrackedRun:
        tracked = self._tracked = self._tracked or self._open()
        while not self.rows.empty():
            tracked.log_step(self.rows.get())
        tracked.flush()
        return tracked

    def _open(self) -> TrackedRun:
        run = self.run
        if run.mlflow_id:
            return TrackedRun.reopened(connect(), run.mlflow_id)
        check_name_is_for(client := connect(), run.name)
        tags = {"data": self.names, "data_fingerprint": run.data}
        tracked = TrackedRun.found_or_made(client, str(run.folder), run.name, run.resolved, tags)
        replace(run, mlflow_id=tracked.id).save()
        return tracked


@contextlib.contextmanager
def tracking(run: Run, sources: Sequence[Source]) -> Iterator[Relay]:
    """The MLflow run ends with the status that the block ends with."""
    relay, status, tags = Relay(run, sources), "FAILED", {}
    try:
        yield relay
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    except DivergedError:
        tags = {"health": "diverged"}
        run.diverged.write(b"")
        raise
    except OUTAGES as error:
        status = ""
        raise UnpublishedError(
            f"Training is finished and saved, but MLflow failed: {described(error)}\n"
            "Run the same command again to publish the model."
        ) from error
    finally:
        with contextlib.suppress(*OUTAGES):
            if status:
                relay.close().end(status, tags)


@contextlib.contextmanager
def watching(train: Train, relay: Relay, stop: threading.Event) -> Iterator[Observer]:
    assert train.max_steps is not None
    with training_progress(train.max_steps, train.batch_size) as show:
        yield _Watcher(relay, show, stop)


@dataclass(frozen=True)
class _Watcher:
    relay: Relay
    show: Callable[[Metrics], None]
    stop: threading.Event

    def log(self, metrics: Metrics) -> None:
        self.relay.rows.put(metrics)
        self.show(metrics)

    def note(self, text: str) -> None:
        say(text)

    def wants_to_stop(self) -> bool:
        return self.stop.is_set() or self.relay.refusal is not None
