"""A vector, or a sequence of them, checked and in its stored form."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contraray.errors import BadRecord, InputError
from contraray.modalities.protocols import Preprocessing
from contraray.reading.cells import as_numbers, flat_lists, is_list
from contraray.reading.features import Features

SCHEMA = pa.schema({"values": pa.large_list(pa.float32()), "width": pa.int32()})
"""`values` is one row, or a sequence's rows end to end."""


class _Checked(NamedTuple):
    """A row of float32 that is known to be finite."""

    values: NDArray[np.float32]


def pack(value: Any) -> tuple[NDArray[np.float32], int]:
    values = value.values if isinstance(value, _Checked) else _checked(value)
    return values.ravel(), values.shape[-1]


def are_whole(rows: NDArray[Any]) -> bool:
    """Whether `pack` would take every row of the array."""
    if rows.dtype.kind not in "biuf" or rows.ndim not in (2, 3) or not rows.size:
        return False
    most = float(np.finfo(np.float32).max)
    return -most <= float(rows.min()) and float(rows.max()) <= most


def table_from(rows: NDArray[Any]) -> pa.Table:
    """What `pack` makes of each of them, with no loop."""
    ends = np.arange(len(rows) + 1) * rows[0].size
    values = pa.LargeListArray.from_arrays(ends, np.asarray(rows, np.float32).ravel())
    return pa.table([values, np.full(len(rows), rows.shape[-1], np.int32)], schema=SCHEMA)


def check_widths(table: pa.Table, trained: Preprocessing) -> None:
    """Refuse records that an encoder with this preprocessing can't take."""
    widths, width = table["width"].to_numpy(), len(trained["mean"])
    if (wrong := widths != width).any():
        raise InputError(
            f"A record has {widths[wrong][0]} feature(s), and the encoder takes {width}."
        )
    if not trained["sequences"] and (flat_lists(table, "values")[1] != width).any():
        raise InputError("A record is a sequence of rows, and the encoder takes single rows.")


def _checked(value: Any, names: Sequence[str] = ()) -> NDArray[np.float32]:
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(value, np.float32)
    except (TypeError, ValueError) as error:
        raise BadRecord(f"it is not a row of numbers, or rows of one length: {error}") from error
    if values.ndim not in (1, 2) or not values.size:
        raise BadRecord(f"its shape is {values.shape}, not [features] or [steps, features]")
    if not (finite := np.isfinite(values)).all():
        place = int(finite.argmin()) % values.shape[-1]
        name = f'"{names[place]}"' if len(names) == values.shape[-1] else place
        raise BadRecord(f"its feature {name} is missing, infinite or not a number")
    return values


def checked_rows(rows: NDArray[Any], names: Sequence[str] = ()) -> list[Any]:
    """For `pack`, checked together. A bad row becomes its error."""
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(rows, np.float32)
    found: list[Any] = list(map(_Checked, rows))
    is_good = np.isfinite(rows).all(axis=tuple(range(1, rows.ndim))) & bool(rows.size)
    for number in np.flatnonzero(~is_good):
        try:
            _checked(rows[number], names)
        except BadRecord as error:
            found[number] = error.with_traceback(None)
    return found


def rows_of(table: pa.Table, features: Features) -> list[Any]:
    """Each row's numbers, for `pack`."""
    if len(features.sources) == 1 and pa.types.is_nested(
        (column := table[features.columns[0]]).type
    ):
        is_flat = is_list(column) and not pa.types.is_nested(column.type.value_type)
        regular = as_numbers(column) if is_flat else None
        return column.to_pylist() if regular is None else checked_rows(regular)
    return checked_rows(features.matrix(table), features.names)
