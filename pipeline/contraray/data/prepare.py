"""Decode every record once and cache it, shuffled, in two passes that never hold the whole set.

The first pass packs each part into pieces sorted by a seeded key. The second gives each shard a
range of keys, which it collects from every piece. A task ends by writing a small JSON result,
so an interrupted prepare skips what is done.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock

from contraray.config.settings import Config, Data
from contraray.data.fingerprints import fingerprint
from contraray.data.packing import Skipped, check_skipped, list_parts, pack_part
from contraray.data.shards import (
    READING,
    SPLITS,
    Manifest,
    Shards,
    Split,
    shard_file,
    write_blocks,
)
from contraray.environment import home
from contraray.errors import InputError
from contraray.leases import hold
from contraray.modalities import reader_for
from contraray.modalities.protocols import Reader
from contraray.randomness import derive
from contraray.reading.sources import Part, Source, names_of
from contraray.storage import Location, storage_root

Task = Callable[[], None]
RunTasks = Callable[[Sequence[Task]], None]

BYTES_PER_SHARD = 128 << 20
_BYTES_PER_BLOCK = 256 << 10
_MOST_BLOCK_ROWS = 64


def run_here(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task()


def cached(
    sources: Sequence[Source], config: Config, reader: Reader | None = None
) -> Shards | None:
    return _current(
        storage_root(config.storage.uri) / "cache" / fingerprint(sources, config, reader)
    )


def _current(folder: Location) -> Shards | None:
    shards = Shards.at(folder) if (folder / "manifest.json").exists() else None
    return shards if shards and shards.manifest.reading == READING else None


def prepare(
    sources: Sequence[Source],
    config: Config,
    run: RunTasks = run_here,
    reader: Reader | None = None,
) -> Shards:
    reader = reader or reader_for(config)
    key = fingerprint(sources, config, reader)
    folder, names = storage_root(config.storage.uri) / "cache" / key, names_of(sources)
    hold(storage_root(config.storage.uri) / "cache" / key, names, sources[0])
    with FileLock(home() / "locks" / f"cache-{key}"):
        shards = _current(folder) or _build(sources, config, _Job(folder, reader, config.data), run)
    hold(shards.folder, names, shards)  # A caller may keep either.
    good = sum(map(shards.count, SPLITS))
    check_skipped(names, good, shards.skipped(), config.data.max_bad_share)
    return shards


def _build(sources: Sequence[Source], config: Config, job: "_Job", run: RunTasks) -> Shards:
    names = names_of(sources)
    if not (begun := job.scratch / f"reading-{READING}").exists():
        job.folder.delete()  # Whatever is there, whole or not, was read by other rules.
        begun.write(b"")
    parts = list_parts(sources, job.folder)
    packed = job.results("part", [partial(job.pack, *each) for each in enumerate(parts)], run)
    skipped = [bad for result in packed for bad in result["skipped"]]
    records, labelled = Counter[str](), Counter[str]()
    for result in packed:
        records.update(result["records"])
        labelled.update(result["labelled"])
    check_skipped(names, records.total(), skipped, config.data.max_bad_share)
    if config.data.group_column == "label" and not labelled:
        raise InputError(f"data.group_column is label, and {names} has no labels.")

    size = sum(result["bytes"] for result in packed)
    own_splits = records.total() > records["test"] + records["validation"] > 0
    own_splits &= not job.reader.trains_on_every_split
    layout = _Layout(
        pieces=[piece for result in packed for piece in result["pieces"]],
        shards=-(-size // BYTES_PER_SHARD),
        block_rows=min(_block_rows(size, records.total()), max(1, records.total() // 64)),
        own_splits=own_splits,
        scored_on=_split_to_score(records, labelled) if own_splits else None,
        holdout=job.reader.holdout(records.total()),
    )
    tasks = [partial(job.shuffle, number, layout) for number in range(layout.shards)]
    written = job.results("shard", tasks, run)
    summaries = [result["summary"] for result in written if result["rows"]["train"]]
    if not summaries:
        raise InputError(f"All of {names} was held out for scoring. Set data.holdout=0.")
    preprocessing = job.reader.fit(summaries, job.folder)
    if records.total() > 1 and len({c for each in packed for c in each["some contents"]}) == 1:
        raise InputError(
            f"All {records.total():,} records in {names} are the same, so there is nothing to "
            "contrast."
        )
    manifest = Manifest(
        fingerprint=job.folder.name,
        reading=READING,
        modality=config.modality,
        preprocessing=preprocessing,
        block_rows=layout.block_rows,
        rows={split: [result["rows"][split] for result in written] for split in SPLITS},
        scored_on=layout.scored_on or layout.held_out_as,
        held_out=layout.scored_on is None,
        bytes=size,
        skipped=len(skipped),
    )
    (job.folder / "skipped.json").write_json(skipped)
    (job.folder / "manifest.json").write_json(manifest.model_dump())
    job.scratch.delete()
    return Shards(job.folder, manifest)


def _block_rows(size: int, records: int) -> int:
    return max(1, min(_MOST_BLOCK_ROWS, _BYTES_PER_BLOCK * records // size))


def _split_to_score(records: Counter[str], labelled: Counter[str]) -> Split | None:
    """The source's own test or validation split, unless only the training data has labels."""
    usable = labelled if labelled.total() else records
    return next((split for split in reversed(SPLITS[1:]) if usable[split]), None)


@dataclass(frozen=True)
class _Layout:
    pieces: list[str]
    shards: int
    block_rows: int
    own_splits: bool
    scored_on: Split | None
    holdout: float

    @property
    def held_out_as(self) -> Split:
        return "validation" if self.own_splits else "test"


@dataclass(frozen=True)
class _Job:
    folder: Location
    reader: Reader
    settings: Data

    @property
    def scratch(self) -> Location:
        return self.folder / "scratch"

    def results(self, kind: str, work: Sequence[Callable[[], Any]], run: RunTasks) -> list[Any]:
        files = [self.scratch / f"{kind}-{number}.json" for number in range(len(work))]
        jobs = zip(files, work, strict=True)
        run([partial(_save, file, task) for file, task in jobs if not file.exists()])
        return [file.read_json() for file in files]

    def pack(self, number: int, part: Part) -> dict[str, Any]:
        skipped: Skipped = []
        pieces: list[str] = []
        records, labelled, size = Counter[str](), Counter[str](), 0
        contents: set[int] = set()
        by_label = self.settings.group_column == "label"
        for table in pack_part(self.reader, part, number, skipped, by_label):
            splits = table["split"].fill_null("train")
            records.update(splits.to_pylist())
            labelled.update(splits.filter(table["label"].is_valid()).to_pylist())
            size += table.nbytes
            contents.update(table["content"].unique()[:2].to_pylist())
            keys = self._shuffle_keys(table)
            rows = _block_rows(table.nbytes, len(table))
            index = {"first keys": json.dumps(np.sort(keys)[::rows].tolist())}
            pieces.append(f"piece-{number}-{len(pieces)}.arrow")
            piece = table.take(keys.argsort()).replace_schema_metadata(index)
            write_blocks(self.scratch / pieces[-1], piece, rows)
        return {
            "pieces": pieces,
            "records": records,
            "labelled": labelled,
            "bytes": size,
            "some contents": sorted(contents)[:2],
            "skipped": skipped,
        }

    def shuffle(self, number: int, layout: _Layout) -> dict[str, Any]:
        low, high = (2**63 * edge // layout.shards for edge in (number, number + 1))
        table = pa.concat_tables(self._between(piece, low, high - 1) for piece in layout.pieces)
        table = table.combine_chunks()
        order = self._shuffle_keys(table).argsort()
        splits = self._splits(table, layout)[order]
        tables = {split: table.take(order[splits == split]) for split in SPLITS}
        del table
        for split, records in tables.items():
            if len(records):
                write_blocks(shard_file(self.folder, split, number), records, layout.block_rows)
        return {
            "rows": {split: len(records) for split, records in tables.items()},
            "summary": self.reader.summarise(tables["train"]) if len(tables["train"]) else None,
        }

    def _shuffle_keys(self, table: pa.Table) -> Any:
        return (derive(table["order"], self.settings.seed, "shuffle") >> 1).astype(np.int64)

    def _between(self, piece: str, low: int, high: int) -> pa.Table:
        with (self.scratch / piece).open() as file:
            reader = pa.ipc.open_file(file)
            firsts = json.loads(reader.schema.metadata[b"first keys"])
            start, stop = np.searchsorted(firsts, [low, high], side="right").tolist()
            blocks: Iterable[pa.RecordBatch] = map(reader.get_batch, range(max(0, start - 1), stop))
            table = pa.Table.from_batches(blocks, reader.schema).replace_schema_metadata()
        keys = self._shuffle_keys(table)
        return table.combine_chunks().filter((low <= keys) & (keys <= high))

    def _splits(self, table: pa.Table, layout: _Layout) -> Any:
        splits = np.full(len(table), "train", dtype=object)
        if layout.own_splits:
            splits = table["split"].fill_null("train").to_numpy()
        if layout.scored_on is None:
            # By content, so that a record and its duplicate never end up on opposite sides.
            draws = derive(table["content"], self.settings.seed, "holdout") / 2.0**64
            held = (draws < layout.holdout) & (splits == "train")
            splits = np.where(held, layout.held_out_as, splits)
        if self.settings.tuning and not self.reader.trains_on_every_split:
            draws = derive(table["content"], self.settings.seed, "tuning") / 2.0**64
            splits = np.where(
                (draws < self.settings.tuning) & (splits == "train"), "tuning", splits
            )
        return splits


def _save(file: Location, task: Callable[[], Any]) -> None:
    file.write_json(task())
    pa.default_memory_pool().release_unused()  # Its process lives on, perhaps idle.
