"""`prepare` and `preview`, and the opening of data that every command shares."""

import hashlib
import itertools
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock

from contraray.config.settings import Config
from contraray.data import prepare as cache
from contraray.data.packing import Skipped, check_skipped, list_parts, pack_part
from contraray.data.shards import SPLITS, Shards
from contraray.environment import home
from contraray.errors import InputError
from contraray.leases import hold
from contraray.modalities import check_settings, feed_for, reader_for
from contraray.modalities.detection import places_in
from contraray.modalities.protocols import Modality, Reader
from contraray.reading.sources import Item, Part, Source, names_of, refuse_to_overwrite
from contraray.storage import Location, scratch_folder
from contraray.workflows.console import say
from contraray.workflows.runtime import Runtime, open_runtime

Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Any
"""Paths, URIs and names of data sets, or a modality's own Python objects."""

_PREVIEW_VIEWS = 7
_PARTS_SAMPLED = 8


def open_sources(data: Data, config: Config, reader: Reader | None = None) -> list[Source]:
    reader, places = reader or reader_for(config), places_in(data)
    if places == []:
        raise InputError("Name the data: one or more folders, files or URIs.")
    sources = reader.open(places) if places else _saved(data, reader, config.modality)
    if places and len(places) == len(sources):
        roots = [Location.of(place) for place in places]
        sources = [
            replace(s, root=root) if root.exists() else s
            for s, root in zip(sources, roots, strict=True)
        ]
    if ignored := [file for source in sources for file in source.ignored]:
        names = [file.rpartition("/")[2] for file in ignored[:3]] + ["…"] * (len(ignored) > 3)
        say(f"Not reading {len(ignored):,} file(s) of another kind: {', '.join(names)}")
    return sources


def _saved(objects: Any, reader: Reader, name: str) -> list[Source]:
    """Python objects as files, under a hash of their content, so that the cache knows them."""
    (root := home() / "cache").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        (draft := Path(scratch, name)).mkdir()
        reader.save(objects, draft)
        content = hashlib.sha256()
        for file in sorted(draft.iterdir()):
            with file.open("rb") as stream:
                content.update(hashlib.file_digest(stream, "sha256").digest())
        folder = root / f"objects-{content.hexdigest()[:16]}" / name
        hold(Location.of(folder.parent), "a copy of Python objects", reader)
        with FileLock(home() / "locks" / folder.parent.name):
            if not folder.exists():
                folder.parent.mkdir(exist_ok=True)
                draft.rename(folder)
    sources = reader.open([str(folder)])
    hold(Location.of(folder.parent), "a copy of Python objects", sources[0])
    return sources


def prepared(
    sources: Sequence[Source], config: Config, runtime: Runtime, reader: Reader | None = None
) -> Shards:
    if not cache.cached(sources, config, reader):
        say(f"Preparing {names_of(sources)}")
    shards = cache.prepare(sources, config, runtime.run_tasks, reader)
    counts = {split: shards.count(split) for split in SPLITS if shards.count(split)}
    held_out = shards.manifest.scored_on if shards.manifest.held_out else None
    say(
        "Records: "
        + ", ".join(f"{n:,} {'held out' if s == held_out else s}" for s, n in counts.items())
    )
    if skipped := shards.manifest.skipped:
        say(f"Skipped {skipped:,}; the reasons are in {shards.folder / 'skipped.json'}")
    return shards


def prepare(data: Data, config: Config, in_process: bool = False) -> dict[str, Any]:
    sources = open_sources(data, config)
    with open_runtime(in_process) as runtime:
        shards = prepared(sources, config, runtime)
    return {
        "cache": str(shards.folder),
        "bytes": shards.manifest.bytes,
        "records": {split: shards.count(split) for split in SPLITS[:3]},
        "skipped": shards.manifest.skipped,
    }


def sample(
    sources: Sequence[Source], config: Config, count: int, folder: Location
) -> tuple[pa.Table, list[Part]]:
    """About `count` records from across the sources, without preparing them; and all the parts."""
    parts = list_parts(sources, folder)
    chosen = parts[:: max(1, len(parts) // _PARTS_SAMPLED)][:_PARTS_SAMPLED]
    skipped: Skipped = []
    tables: list[pa.Table] = []
    for number, part in enumerate(chosen):
        few = replace(part, read=partial(_spread, part, -(-count // len(chosen))))
        tables += pack_part(reader_for(config), few, number, skipped)
    names = names_of(sources)
    check_skipped(names, sum(map(len, tables)), skipped, limit=1)
    return pa.concat_tables(tables), parts


def _spread(part: Part, count: int) -> list[Item]:
    stride = max(1, min(part.size, 1000) // count)
    return list(itertools.islice(part.read(), 0, stride * count, stride))


def preview(
    data: Data, config: Config, output: str | os.PathLike[str], count: int
) -> dict[str, Any]:
    from contraray.evaluation.evidence import gallery_of_views
    from contraray.evaluation.plots import gallery

    check_settings(config)
    reader, file = reader_for(config), Location.of(output)
    if not file.name.lower().endswith(".png"):
        raise InputError(f"{file} would hold a PNG picture, so end its name in .png.")
    sources = open_sources(data, config)
    refuse_to_overwrite(file, (stamp for source in sources for stamp in source.stamps))
    with scratch_folder() as folder:
        records, _ = sample(sources, config, count, folder)
        records = records[:count]
        feed = feed_for(config.modality, reader.fit([reader.summarise(records)], folder))
        if not isinstance(feed, Modality):
            raise InputError("Pairs have no views of their own. Preview each column by itself.")
        config = feed.settle(config, len(records))
        cells = gallery_of_views(feed.beside(folder), records, config, _PREVIEW_VIEWS)
    if cells.dtype == object:
        return {"output": None, "records": len(records), "views": cells.tolist()}
    file.write(gallery(cells))
    return {"output": str(file), "records": len(records)}
