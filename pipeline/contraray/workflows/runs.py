"""A run's folder, and which earlier run a command means.

`runs/NAME/NUMBER` holds `run.json` (what was asked for), `config.yaml` (what that resolved to),
the checkpoints, and `result.json` once the encoder is published.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from filelock import FileLock, Timeout

from contraray.config.loading import differences, to_yaml
from contraray.config.settings import Config
from contraray.environment import home
from contraray.errors import InputError
from contraray.reading.sources import Source
from contraray.storage import Location, check_format, storage_root
from contraray.training.checkpoints import Checkpoints
from contraray.workflows.encoder_files import Digests, changed

FORMAT = 1
_MOST_FILES_KEPT = 100_000


@contextlib.contextmanager
def claim(name: str) -> Iterator[None]:
    lock = FileLock(home() / "locks" / f"run-{name}")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f'"{name}" is being trained already. Wait, or pass another --name.'
        ) from None
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Run:
    name: str
    folder: Location
    asked: Config
    resolved: Config
    data: str
    """The fingerprint of its data."""
    encoders: Digests
    mlflow_id: str | None = None

    @property
    def result(self) -> Location:
        return self.folder / "result.json"

    @property
    def diverged(self) -> Location:
        """An empty file, if it did."""
        return self.folder / "diverged"

    def save(self) -> None:
        (self.folder / "config.yaml").write(to_yaml(self.resolved).encode())
        configs = {key: getattr(self, key).model_dump(mode="json") for key in ("asked", "resolved")}
        record = {"format": FORMAT, "mlflow_id": self.mlflow_id, "data": self.data, **configs}
        (self.folder / "run.json").write_json(record | {"encoders": self.encoders})


def numbered(root: Location) -> list[Location]:
    numbers = sorted(int(info.base_name) for info in root.entries() if info.base_name.isdecimal())
    return [root / str(number) for number in numbers]


def next_in(root: Location) -> Location:
    return root / str(1 + max((int(folder.name) for folder in numbered(root)), default=0))


def _root(name: str, config: Config) -> Location:
    return storage_root(config.storage.uri) / "runs" / name


def new_folder(name: str, config: Config) -> Location:
    return next_in(_root(name, config))


def _newest_first(name: str, config: Config) -> Iterator[Run]:
    for folder in reversed(numbered(_root(name, config))):
        if (file := folder / "run.json").exists():
            saved: dict[str, Any] = file.read_json()
            check_format(saved["format"], FORMAT, file)
            asked, resolved = Config(**saved["asked"]), Config(**saved["resolved"])
            data, encoders = saved["data"], saved.get("encoders", {})
            yield Run(name, folder, asked, resolved, data, encoders, saved["mlflow_id"])


def find_run(
    name: str, config: Config, fingerprints: Sequence[str], encoders: Digests
) -> Run | None:
    """The latest run of these very inputs. An unfinished one may move to other hardware."""
    for run in _newest_first(name, config):
        asked = run.asked
        if not run.result.exists():
            asked = asked.model_copy(update={"cluster": config.cluster})
        is_same = asked == config and run.data in fingerprints
        if is_same and not changed(run.encoders, encoders) and _is_kept(run):
            return run
    return None


def save_stamps(run: Run, sources: Sequence[Source]) -> None:
    """So that a refusal can name the files that changed."""
    (run.folder / "files.json").write_json(_stamps(sources))


def _stamps(sources: Sequence[Source]) -> dict[str, list[int | None]]:
    stamps = (stamp for source in sources for stamp in source.stamps)
    return {path: rest for path, *rest in itertools.islice(stamps, _MOST_FILES_KEPT)}


def refuse_to_abandon(
    name: str, config: Config, sources: Sequence[Source], encoders: Digests
) -> None:
    """Work that could be resumed is not left behind by a slip in the command."""
    run = next(_newest_first(name, config), None)
    if not run or run.result.exists() or run.diverged.exists():
        return
    if not (steps := Checkpoints(run.folder / "checkpoints").steps()) or not _is_kept(run):
        return
    changes = differences(run.asked.model_copy(update={"cluster": config.cluster}), config)
    changes += [f"the encoder {each} changed" for each in changed(run.encoders, encoders)]
    if (file := run.folder / "files.json").exists():
        before, now = file.read_json(), _stamps(sources)
        for path in [each for each in before | now if before.get(each) != now.get(each)][:5]:
            how = "is new" if path not in before else "changed" if path in now else "is gone"
            changes.append(f"{path} {how}")
    listed = "".join(f"\n  {change}" for change in changes or ["its data changed"])
    raise InputError(
        f'"{name}" is unfinished, at step {steps[-1]:,}, and these changes bar resuming:{listed}\n'
        "Undo them to resume it, or pass --fresh or another --name to start anew."
    )


def end_if_open(run: Run) -> None:
    """A kill can come between the writing of a result and the end of its MLflow run."""
    from contraray.registry.store import OUTAGES, connect
    from contraray.registry.tracking import finish_if_running

    with contextlib.suppress(*OUTAGES):
        if run.mlflow_id:
            finish_if_running(connect(), run.mlflow_id)


def _is_kept(run: Run) -> bool:
    """Whether MLflow still has it: the user may have deleted it, or changed stores."""
    if run.mlflow_id is None:
        return True
    from contraray.registry.models import version_of
    from contraray.registry.store import OUTAGES, connect
    from contraray.registry.tracking import run_exists

    try:
        client = connect()
        if not run_exists(client, run.mlflow_id):
            return False
        return not run.result.exists() or version_of(client, run.name, run.mlflow_id) is not None
    except OUTAGES:
        return True
