"""Embeddings that `embed` or `pretrain` stored, read back for probing."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from contraray.config.settings import Config
from contraray.data.embeddings import Stored, vectors_of
from contraray.errors import InputError
from contraray.evaluation.comparison import Given
from contraray.evaluation.label_file import LabelFile
from contraray.evaluation.targets import has_label
from contraray.model import saved_encoder
from contraray.randomness import derive, digest
from contraray.reading import tables
from contraray.reading.cells import as_numbers
from contraray.reading.columns import Columns
from contraray.storage import Location

_KEPT = ("id", "label", "split")


def stored_columns(
    names: Sequence[str], tests: Sequence[str], file: LabelFile | None, config: Config
) -> tuple[list[Given], pa.Table]:
    """Each one's vectors, and the labelled records of the first, which the others must have too."""
    _check_one_origin([names[0], *tests])
    first = _chosen(names[0], file, config, "train" if tests else None)
    rest = [_chosen(test, file, config, "test") for test in tests]
    if len({each["embedding"].type for each in (first, *rest)}) > 1:
        raise InputError(f"The embeddings in {names[0]} and in --test differ in width.")
    for each in rest if file else ():
        if both := first["id"].filter(pc.is_in(first["id"], each["id"].combine_chunks())):
            raise InputError(
                f'"{both[0]}" is an id in both {names[0]} and --test, so --labels can\'t tell them '
                "apart. Embed them with ids of their own."
            )
    records = pa.concat_tables([first, *rest]).combine_chunks()
    records = records.filter(has_label(records))
    columns = [Given(names[0], _vectors(records))]
    ids = records["id"].combine_chunks()
    for name in names[1:]:
        if len(ids.unique()) < len(ids):
            raise InputError(f"Ids repeat in {names[0]}, so {name} can't be joined to it.")
        other = pa.concat_tables(t.filter(pc.is_in(t["id"], ids)) for t in _read(name, config))
        places = pc.index_in(ids, other["id"].combine_chunks())
        if places.null_count:
            raise InputError(
                f'{name} has no "{ids.filter(places.is_null())[0]}", as {names[0]} has.'
            )
        columns.append(Given(name, _vectors(other.take(places))))
    contents = [digest(row.tobytes()) for row in columns[0].vectors.numpy()]
    return columns, records.select(_KEPT).append_column("content", pa.array(contents, pa.int64()))


def _chosen(name: str, file: LabelFile | None, config: Config, split: str | None) -> pa.Table:
    """A seeded sample of the labelled records, in memory that the sample's size bounds."""
    limits, start, example = config.evaluation, 0, None
    kept: list[pa.Table] = []
    for table in _read(name, config):
        example = example or table["id"][0]
        keys = derive(np.arange(start, start := start + len(table)), config.data.seed, "stored")
        table = (file.join(table) if file else table).append_column("key", pa.array(keys))
        if split:
            table = table.set_column(2, "split", pa.repeat(split, len(table)))
        kept.append(table.filter(table["label"].is_valid()))
        if sum(map(len, kept)) > 2 * (limits.max_train + 2 * limits.max_test):
            kept = [_first_by_key(kept, config)]
    if file and not any(map(len, kept)):
        raise file.unjoined(name, example)
    return _first_by_key(kept, config)


def _first_by_key(pieces: Sequence[pa.Table], config: Config) -> pa.Table:
    table, limits = pa.concat_tables(pieces), config.evaluation
    order = table["key"].to_numpy().argsort()
    splits = table["split"].fill_null("").to_numpy()[order]
    room = {"test": limits.max_test, "validation": limits.max_test}
    rows = [order[splits == s][: room.get(s, limits.max_train)] for s in np.unique(splits)]
    return table.take(np.concatenate([order[:0], *rows]))


def _vectors(table: pa.Table) -> torch.Tensor:
    return torch.tensor(vectors_of(table))


def _read(name: str, config: Config) -> Iterator[pa.Table]:
    """A table with a column `embedding`, a folder of parts, or a registered version's."""
    widths: set[pa.DataType] = set()
    with tempfile.TemporaryDirectory() as scratch:
        for file in _files(name) or [_published(name, Path(scratch))]:
            for table in filter(len, tables.batches(file, config.data)):
                table = _checked(file, table, config)
                if len(widths := widths | {table["embedding"].type}) > 1:
                    raise InputError(f"The embeddings in {name} differ in width.")
                yield table
    if not widths:
        raise InputError(f"{name} holds no embeddings.")


def _files(name: str) -> list[Location]:
    if name.startswith("models:"):
        return []
    place = Location.of(name)
    if name.lower().endswith(".parquet") and not place.exists():
        raise InputError(f"{place} does not exist.")
    if place.exists() and (stored := Stored.at(place)):
        return stored.files
    if place.is_local and saved_encoder(Path(place.path)):
        raise InputError(f"{place} is a model with no stored embeddings. Name DATA to probe it on.")
    return [place] if place.info().is_file else []


def _published(model: str, folder: Path) -> Location:
    from contraray.registry.versions import fetch_embeddings

    return Location.of(fetch_embeddings(model, folder)[0])


def _check_one_origin(names: Sequence[str]) -> None:
    found = (Stored.at(files[0]) for files in map(_files, names) if files)
    if len({each.origin.weights for each in found if each} - {""}) > 1:
        raise InputError(f"The embeddings in {' and '.join(names)} come from different models.")


def _checked(file: Location, table: pa.Table, config: Config) -> pa.Table:
    if "embedding" not in table.schema.names:
        raise InputError(
            f'{file} has no column "embedding". To probe a model on it, name the model first.'
        )
    vectors = as_numbers(table["embedding"])
    if vectors is None or not np.isfinite(vectors).all():
        raise InputError(f"{file}: not every embedding is a list of as many finite numbers.")
    columns = Columns.of(file, table.schema, config.data, ["embedding"])
    if columns.id is None:
        raise InputError(f'{file} has no column "id".')
    items = list(columns.items(table, range(len(table)), 0))
    own = {name: pa.array([getattr(i, name) for i in items], pa.string()) for name in _KEPT}
    rows = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table(own | {"embedding": rows})
