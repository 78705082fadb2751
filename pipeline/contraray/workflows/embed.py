"""`embed`: every record of some data through a registered encoder, into Parquet."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pyarrow import fs

from contraray.config.loading import Overrides
from contraray.config.settings import Cluster, Config
from contraray.data.embeddings import FORMAT, PLAN, Stored, part_file, schema_for, write_tables
from contraray.data.fingerprints import list_compatible_fingerprints
from contraray.data.packing import Skipped, list_parts
from contraray.data.shards import READING
from contraray.environment import has_ray_address
from contraray.errors import InputError
from contraray.model import Model
from contraray.reading.sources import Part, Source
from contraray.storage import Location, check_format, scratch_folder, storage_root
from contraray.training.resolve import room_for_workers
from contraray.workflows.console import say
from contraray.workflows.embedding_parts import PartEmbedder, record_file
from contraray.workflows.inference import Inference
from contraray.workflows.load import Named, load, tower_for
from contraray.workflows.names import name_after
from contraray.workflows.prepare import Data
from contraray.workflows.runtime import open_runtime

RECORDS_WORTH_RAY = 250_000
"""On a cluster that is up. A Ray of its own takes seconds to start, and has no more cores."""
_TIMES_AS_MANY_ALONE = 4


def embed(
    model: Named,
    data: Data,
    output: str | os.PathLike[str],
    overrides: Overrides = (),
    tower: str | None = None,
    dry_run: bool = False,
    in_process: bool | None = None,
    log: bool = False,
) -> dict[str, Any]:
    """With `in_process` unset, the size of the data decides."""
    encoder, uri = load(model)
    encoder = encoder.side(tower_for(encoder, data, tower, overrides))
    run = Inference.of(encoder, data, output, overrides)
    config, reader, sources, target = run.config, run.reader, run.sources, run.target
    if not (in_parts := _is_a_folder(output, target)):
        run.check_is_parquet()
    if log and not uri.startswith("models:/"):
        raise InputError(f"--log needs a registered version, and {uri} is none.")
    if dry_run:
        with open_runtime(bool(in_process)) as runtime:
            runtime.check(target if in_parts else storage_root(config.storage.uri), sources)
        return run.summary(uri) | {"logged": None}
    with _shared_folder(config) as shared:
        parts = list_parts(sources, shared)
        job = PartEmbedder(reader, encoder.origin(uri), shared)
        here = _suits_one_process(encoder, job, parts) if in_process is None else in_process
        schema = schema_for(encoder.tower.width, job.origin)
        if in_parts:
            _claim(target, list_compatible_fingerprints(sources, config, reader), job, len(parts))
            run.account(*_write_parts(job, encoder, parts, sources, target, here))
        elif here:
            write_tables(target, schema, run.tables(job, parts))
        else:
            run.account(*_write_parts(job, encoder, parts, sources, shared / "parts", here))
            files = [part_file(shared / "parts", number) for number in range(len(parts))]
            write_tables(target, schema, Stored(files, job.origin).tables())
    return run.summary(uri) | {"logged": _log(uri, target) if log else None}


def _is_a_folder(output: str | os.PathLike[str], target: Location) -> bool:
    if target.exists():
        return not target.info().is_file
    return os.fspath(output).endswith("/") or "." not in target.name


def _suits_one_process(encoder: Model, job: PartEmbedder, parts: Sequence[Part]) -> bool:
    """Ray can't add a GPU to one machine, and each of its workers would go over a whole graph."""
    fewest = RECORDS_WORTH_RAY * (1 if has_ray_address() else _TIMES_AS_MANY_ALONE)
    return (
        sum(part.size for part in parts) < fewest
        or (encoder.device.type == "cuda" and not has_ray_address())
        or encoder.tower.modality.beside(job.shared).links is not None
    )


@contextlib.contextmanager
def _shared_folder(config: Config) -> Iterator[Location]:
    with contextlib.ExitStack() as stack:
        if config.storage.uri or has_ray_address():
            folder = storage_root(config.storage.uri) / "scratch" / f"embed-{uuid.uuid4().hex}"
            stack.callback(folder.delete)
            yield folder
        else:
            yield stack.enter_context(scratch_folder())


def _claim(folder: Location, fingerprints: Sequence[str], job: PartEmbedder, parts: int) -> None:
    """Parts of another model or other data must never be mixed in."""
    plan = {"format": FORMAT, "data": fingerprints[0], "reading": READING, "parts": parts}
    plan["weights"] = job.origin.weights
    if (folder / PLAN).exists():
        earlier = (folder / PLAN).read_json()
        check_format(earlier["format"], FORMAT, folder)
        if earlier not in [plan | {"data": key} for key in fingerprints]:
            raise InputError(
                f"{folder} holds embeddings of other data or from another model. "
                "Remove it, or choose another --output."
            )
    elif any(not info.base_name.startswith(".") for info in folder.entries()):
        raise InputError(f"{folder} is not empty. Choose another --output.")
    else:
        (folder / PLAN).write_json(plan)


def _write_parts(
    job: PartEmbedder,
    encoder: Model,
    parts: Sequence[Part],
    sources: Sequence[Source],
    folder: Location,
    here: bool,
) -> tuple[int, Skipped]:
    present = {info.base_name for info in folder.entries()}
    left = [
        (number, part)
        for number, part in enumerate(parts)
        if not {record_file(folder, number).name, part_file(folder, number).name} <= present
    ]
    if len(left) < len(parts):
        say(f"Resuming after {len(parts) - len(left):,} of {len(parts):,} parts")
    if here:
        embedder = encoder.embedder(job.shared)
        for number, part in left:
            job.write(folder, number, part, embedder)
    elif left:
        say(f"Embedding {len(left):,} parts on Ray")
        with open_runtime(in_process=False) as runtime:
            runtime.check(job.shared, sources)
            runtime.check(folder, [])
            job.share(encoder)
            gpu_count = room_for_workers(Cluster(device="cuda"), runtime.machines())
            device = "cuda" if gpu_count else "cpu"
            tasks = [
                partial(job.write_on_worker, folder, index, part, device) for index, part in left
            ]
            runtime.run_tasks(tasks, gpu_count)
    records = [record_file(folder, number).read_json() for number in range(len(parts))]
    return sum(each["rows"] for each in records), [b for each in records for b in each["skipped"]]


def _log(uri: str, target: Location) -> str:
    from contraray.registry.versions import log_embeddings

    with scratch_folder() as folder:
        local = Path(target.path if target.is_local else (folder / target.name).path)
        if not target.is_local:
            if not target.info().is_file:
                local.mkdir()
            fs.copy_files(target.path, str(local), source_filesystem=target.filesystem)
        return log_embeddings(uri, local, name_after(target.name))
