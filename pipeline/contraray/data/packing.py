"""From sources to tables of checked records, in the input's order."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from contraray.data.shards import SCHEMA
from contraray.errors import BadRecord, InputError
from contraray.modalities.protocols import Reader
from contraray.randomness import digest
from contraray.reading.sources import Part, Source, table_of
from contraray.storage import Location

Skipped = list[dict[str, str]]

_BYTES_PER_TABLE = 64 << 20


def list_parts(sources: Sequence[Source], folder: Location) -> list[Part]:
    """Every source's parts. With several sources, ids start with the source's name."""
    names = Counter(source.name for source in sources)
    parts: list[Part] = []
    for number, source in enumerate(sources, 1):
        name = source.name if names[source.name] == 1 else f"{source.name}#{number}"
        prefix = f"{name}/" if len(sources) > 1 else ""
        parts += [replace(p.within(prefix), source=source.name) for p in source.parts(folder)]
    return parts


def with_split(source: Source, split: str) -> Source:
    """The same records, all in one split whatever their source says."""
    return Source(
        source.name,
        [*source.stamps, (split, None, None)],
        lambda folder: [replace(p, split=split, overrules=True) for p in source.parts(folder)],
        source.ignored,
    )


def pack_part(
    reader: Reader, part: Part, number: int, skipped: Skipped, group_by_label: bool = False
) -> Iterator[pa.Table]:
    """Tables of a part's good records. The bad ones are added to `skipped`."""

    def checked(table: pa.Table) -> pa.Table:
        try:
            reader.check(table)
        except InputError as error:
            raise InputError(f"{part.source}: {error}") from error
        return table

    schema = pa.unify_schemas([SCHEMA, reader.schema])
    rows: list[tuple[Any, ...]] = []
    size = 0
    for row, item in enumerate(reader.ahead(part)):
        try:
            if isinstance(item.value, BadRecord):
                raise item.value
            record, content = reader.pack(item.value)
        except BadRecord as error:
            skipped.append({"id": item.id, "reason": str(error)})
            continue
        except InputError as error:
            raise InputError(f"{part.source}, record {item.id}: {error}.") from error
        hashed = digest(content)
        group = item.label if group_by_label else item.group
        group_hash = hashed if group is None else digest(group.encode())
        rows.append(
            (number << 32 | row, item.id, item.label, item.split, hashed, group_hash, *record)
        )
        size += len(content)
        if size >= _BYTES_PER_TABLE:
            yield checked(table_of(rows, schema))
            rows, size = [], 0
    if rows:
        yield checked(table_of(rows, schema))


def check_skipped(names: str, good: int, skipped: Skipped, limit: float) -> None:
    total = good + len(skipped)
    if not total:
        raise InputError(f"{names} holds no records.")
    if not good or len(skipped) > limit * total:
        examples = "".join(f"\n  {bad['id']}: {bad['reason']}" for bad in skipped[:5])
        fix = "\nTo go on without them, raise data.max_bad_share." if good else ""
        raise InputError(
            f"{len(skipped)} of the {total} records in {names} can't be used:{examples}{fix}"
        )
