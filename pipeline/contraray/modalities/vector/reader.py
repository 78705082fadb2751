"""The vector `Reader`: tables and arrays to records, and each column's distribution."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contraray.config.settings import Config, Data
from contraray.errors import BadRecord, InputError
from contraray.modalities.detection import Glimpse
from contraray.modalities.protocols import Preprocessing, Reader
from contraray.modalities.scaling import fit_scaling, summarise_values
from contraray.modalities.vector import records
from contraray.reading import arrays, tables
from contraray.reading.cells import flat_lists
from contraray.reading.columns import Columns, only_label
from contraray.reading.features import COLUMNS, Features, numeric_columns
from contraray.reading.files import files_in, split_of, stamp
from contraray.reading.sources import Item, Part, Source
from contraray.reading.table_sources import open_tables
from contraray.storage import Location

QUANTILES = 32
_ARRAYS = (".npy", ".npz")
_SAMPLE = 20_000


@dataclass
class VectorReader(Reader):
    data: Data
    known_names: list[str]
    """The columns that a model was trained on."""
    trained: Preprocessing | None

    schema = records.SCHEMA

    @property
    def settings(self) -> Mapping[str, Any]:
        return {"names": self.known_names}

    def open(self, places: Sequence[str]) -> list[Source]:
        @functools.cache
        def features() -> Features:
            return self._features([file for source in in_tables for file in source.files])

        def parts(file: Location, folder: Location) -> list[Part]:
            return self._parts(file, folder, features())

        in_arrays = {place: self._open_arrays(Location.of(place)) for place in places}
        in_tables = open_tables([p for p in places if not in_arrays[p]], "numbers", parts)
        found = iter(in_tables)
        return [in_arrays[place] or next(found) for place in places]

    def _open_arrays(self, root: Location) -> Source | None:
        base, files = files_in(root)
        if not (used := [name for name in files if name.lower().endswith(_ARRAYS)]):
            return None

        def parts(_: Location) -> list[Part]:
            found = arrays.array_parts([base / n for n in used], self.data, "vectors", _examine)
            return [
                part.within(f"{name}:" if len(used) > 1 else "", split_of(name))
                for name, own in zip(used, found, strict=True)
                for part in own
            ]

        stamps = [stamp(files.pop(name)) for name in used]
        return Source(root.name, stamps, parts, [str(base / name) for name in files])

    def _features(self, files: Sequence[Location]) -> Features:
        """Those of the first table, which the others must have too."""

        def every_row() -> Iterator[pa.Table]:
            return (t for file in files for t in tables.rows_and_bad_ones(file, self.data, []))

        head = tables.head(files[0], self.data)
        if not len(head):
            raise InputError(f"{files[0]} holds no records.")
        taken = Columns.of(files[0], head.schema, self.data).names
        if (features := Features.for_model(files[0], head, self.data, self.known_names)) is None:
            features = Features.chosen(files[0], head, self.data, taken, every_row)
            if self.trained and not self.data.feature_columns:
                features.check_stand_in(files[0], self.known_names)
        if not features.sources:
            raise InputError(
                f"{files[0]} has no column of numbers. It has: {', '.join(head.schema.names)}."
            )
        return features

    def _parts(self, file: Location, folder: Location, shared: Features) -> list[Part]:
        head = tables.head(file, self.data)
        columns = Columns.of(file, head.schema, self.data)
        # A --test is opened apart from DATA, and must follow its order too.
        names = (
            record.read_json()["names"] if (record := folder / COLUMNS).exists() else shared.names
        )
        if (features := Features.trained(file, head, names, by_a_model=False)) is None:
            raise InputError(f"{file} has none of the other tables' features.")
        columns = replace(columns, label=columns.label or only_label(head, features.columns))
        unread = [name for name in shared.unread if name != columns.label]
        record.write_json({"names": names, "unread": unread})
        return tables.table_parts(file, self.data, folder, partial(_items, features, columns))

    def save(self, objects: Any, folder: Path) -> None:
        first = objects[0] if isinstance(objects, list | tuple) and objects else None
        if tables.is_table(objects) or isinstance(first, Mapping):
            tables.save_table(objects, folder)
        elif hasattr(objects, "shape"):
            np.save(folder / "vectors.npy", np.asarray(objects), allow_pickle=False)
        else:
            tables.save_table({"x": [np.asarray(item).tolist() for item in objects]}, folder)

    def pack(self, value: Any) -> tuple[tuple[Any, ...], bytes]:
        record = records.pack(value)
        return record, record[0].tobytes()

    def check(self, table: pa.Table) -> None:
        if self.trained:
            records.check_widths(table, self.trained)

    def summarise(self, table: pa.Table) -> dict[str, Any]:
        widths, firsts = np.unique(table["width"].to_numpy(), return_index=True)
        found = {
            "widths": list(zip(widths.tolist(), table["id"].take(firsts).to_pylist(), strict=True))
        }
        if len(widths) > 1:
            return found
        rows = flat_lists(table[:_SAMPLE], "values")[0].reshape(-1, widths[0])[: 4 * _SAMPLE]
        levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
        return found | {
            "steps": bool((flat_lists(table, "values")[1] > widths[0]).any()),
            "values": summarise_values(rows),
            "quantiles": np.quantile(rows, levels, axis=0, method="nearest").T.tolist(),
        }

    def fit(self, summaries: Sequence[dict[str, Any]], folder: Location) -> Preprocessing:
        widths = {width: name for each in summaries for width, name in each["widths"]}
        if len(widths) > 1:
            examples = [f"{name} has {width}" for width, name in list(widths.items())[:2]]
            raise InputError(
                f"Records differ in their number of features: {', and '.join(examples)}."
            )
        file = folder / COLUMNS
        return fit_scaling([each["values"] for each in summaries]) | {
            "quantiles": summaries[0]["quantiles"],
            "sequences": any(each["steps"] for each in summaries),
            **(file.read_json() if file.exists() else {"names": []}),
        }


def _examine(values: NDArray[Any]) -> arrays.Rows:
    if values.dtype.kind not in "biuf" or values.ndim > 3:
        raise BadRecord(
            f"it holds {values.dtype} in the shape {values.shape}, and vectors are numbers in "
            "[N, features] or [N, steps, features]"
        )
    return records.checked_rows


def _items(features: Features, columns: Columns, table: pa.Table, first: int) -> Iterator[Item]:
    return columns.items(table, records.rows_of(table, features), first)


def _looks_like_vectors(file: Location) -> bool:
    """Images are never negative, and flat ones are square."""
    for shape, start in arrays.beginnings(file):
        if len(shape) in (2, 3) and shape[-1] > 1:
            is_square = math.isqrt(shape[1]) ** 2 == shape[1] >= 16
            return (len(shape) == 2 and not is_square) or bool((start < 0).any())
    return False


def recognises_arrays(data: Glimpse) -> bool:
    found = [file for file in data.ending(*_ARRAYS) if not arrays.is_labels(file.name)]
    return len(found) * 4 >= len(data.files) and any(map(_looks_like_vectors, found[:1]))


def recognises(data: Glimpse) -> bool:
    if data.objects is not None and not data.heads:
        return hasattr(data.objects, "__len__")
    return any(
        data.settings.feature_columns
        or numeric_columns(head, Columns.of(file, head.schema, data.settings).names)
        for file, head in data.heads
    )


def create(config: Config, preprocessing: Preprocessing | None) -> Reader:
    trained = None if config.encoder.start_from else preprocessing  # `transfer.py` judges those.
    return VectorReader(config.data, preprocessing["names"] if preprocessing else [], trained)
