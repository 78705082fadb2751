"""From streams of nodes and edges to a `Store`. DuckDB joins, merges and sorts, on disk if need be.

The graph is made simple and undirected, by the rules in `graph/records.py`.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import fs

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.modalities.node.store import FOLDER, INDEX, NODES, Writer
from contraray.modalities.scaling import summarise_values
from contraray.randomness import digest, uniform
from contraray.reading.database import connect_duckdb
from contraray.storage import Location

SIDES = ("user", "item")
NODE_SCHEMA = pa.schema(dict.fromkeys(["id", "label", "split", "group"], pa.string()))
_ROWS_AT_ONCE = 1 << 16
_LINKS_HELD_OUT, _MOST_LINKS_HELD_OUT = 0.1, 100_000
_MEMORY_LIMIT = "1GB"


class Nodes(NamedTuple):
    origin: str
    """Where they are listed, for messages."""
    table: pa.Table
    """Of `NODE_SCHEMA`."""
    values: NDArray[np.float32]


class Links(NamedTuple):
    source: pa.ChunkedArray
    target: pa.ChunkedArray
    weights: NDArray[np.float32]
    values: NDArray[np.float32]


@dataclass(frozen=True)
class Listing:
    """A graph as its source lists it."""

    name: str
    """Where its edges are, for messages."""
    links: Callable[[], Iterable[Links]]
    nodes: tuple[Callable[[], Iterable[Nodes]] | None, ...]
    """For each side. Where it is None, that side's nodes are the ends of the edges."""
    columns: list[list[str]]
    """For each side, the columns that its features come from."""
    unread: list[str]
    data: dict[str, str]
    """The other columns that were read, under the names of their settings."""


def build(listing: Listing, folder: Location, settings: Data) -> None:
    """`data.holdout` is a share of the edges. If it is unset, some are held out when no node has a
    label to score with, and from any graph of users and items."""

    target, holdout = folder / FOLDER, settings.holdout
    if (target / INDEX).exists():
        return
    if folder.is_local:
        Path(folder.path).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.path if folder.is_local else None) as scratch:
        draft = Path(scratch, FOLDER)
        draft.mkdir()
        writer = Writer(draft)
        with connect_duckdb(Path(scratch, "work.duckdb"), memory_limit=_MEMORY_LIMIT) as database:
            _load_links(database, listing, writer)
            facts = _load_nodes(database, listing, writer)
            edges = _pair_up(database, listing)
            if holdout is None:
                is_scored = facts["users"] or not facts["labelled"]
                holdout = min(_LINKS_HELD_OUT, _MOST_LINKS_HELD_OUT / max(1, edges)) * bool(
                    is_scored
                )
            _write_rows(database, writer, holdout, settings)
        names = {"name": listing.name, "columns": listing.columns, "unread": listing.unread}
        writer.finish(facts | names | {"edges": edges, "data": listing.data})
        if folder.is_local:
            shutil.move(draft, target.path)
            return
        for file in sorted(draft.iterdir(), key=lambda file: file.name == INDEX):
            fs.copy_files(
                str(file), (target / file.name).path, destination_filesystem=target.filesystem
            )


def _load_links(database: Any, listing: Listing, writer: Writer) -> None:
    database.execute("CREATE TABLE links (source TEXT, target TEXT, weight FLOAT, row BIGINT)")
    count = 0
    for source, target, weights, values in listing.links():
        if not np.isfinite(values).all():
            raise InputError(f"{listing.name} has an edge feature that is missing or infinite.")
        rows = np.arange(count, count := count + len(weights))
        database.from_arrow(pa.table([source, target, weights, rows], list("stwr"))).insert_into(
            "links"
        )
        if len(values):
            writer.append("edge_values", values)
    if "edge_values" not in writer.shapes:
        writer.append("edge_values", np.empty((0, 0), np.float32))


def _ends_of(database: Any, columns: list[str]) -> Iterator[Nodes]:
    """In the order of their ids, as numbers where they are, whatever the order of the edges."""
    ends = " UNION ".join(f"SELECT DISTINCT {column} AS id FROM links" for column in columns)
    found = database.cursor().sql(f"FROM ({ends}) ORDER BY TRY_CAST(id AS HUGEINT), id")
    for batch in found.to_arrow_reader(_ROWS_AT_ONCE):
        blanks = [pa.nulls(len(batch), pa.string())] * 3
        yield Nodes(
            "the edges",
            pa.table([batch["id"], *blanks], schema=NODE_SCHEMA),
            np.empty((len(batch), 0), np.float32),
        )


def _load_nodes(database: Any, listing: Listing, writer: Writer) -> dict[str, Any]:
    database.execute("CREATE TABLE nodes (id TEXT, side INTEGER, node INTEGER)")
    has_sides = len(listing.nodes) == 2
    listed = [read and next(iter(read()), None) for read in listing.nodes]
    widths = [first.values.shape[1] if first else 0 for first in listed]
    count = users = labelled = nonzero = 0
    summaries, lowest = [], 0.0
    with pq.ParquetWriter(writer.folder / NODES, NODE_SCHEMA) as file:
        for side, read in enumerate(listing.nodes):
            ends = [["source"], ["target"]][side] if has_sides else ["source", "target"]
            for origin, table, given in read() if read else _ends_of(database, ends):
                ids = table["id"].to_pylist()
                _check_values(origin, ids, given, widths[side], listing.columns[side])
                numbers = np.arange(count, count := count + len(ids))
                rows = pa.table([table["id"], pa.repeat(side, len(ids)), numbers], list("isn"))
                database.from_arrow(rows).insert_into("nodes")
                if has_sides:
                    ids = [f"{SIDES[side]}:{name}" for name in ids]
                    table = table.set_column(0, "id", pa.array(ids, pa.string()))
                    table = table.set_column(3, "group", pa.repeat(SIDES[side], len(ids)))
                file.write_table(table)
                # Each side's features have columns of their own.
                values = np.pad(given, [(0, 0), (sum(widths[:side]), sum(widths[side + 1 :]))])
                writer.append("values", values.astype(np.float32))
                writer.append("keys", np.array([digest(name.encode()) for name in ids], np.int64))
                summaries.append(summarise_values(values))
                labelled += len(table) - table["label"].null_count
                nonzero, lowest = (
                    nonzero + int(np.count_nonzero(values)),
                    float(values.min(initial=lowest)),
                )
            users = count if has_sides and not side else users
    if not count:
        raise InputError(f"{listing.name} has no nodes.")
    twice = "SELECT id FROM nodes GROUP BY id, side HAVING count(*) > 1 ORDER BY min(node) LIMIT 1"
    for (name,) in database.execute(twice).fetchall():
        raise InputError(f'The nodes of {listing.name} list "{name}" twice.')
    return {
        "nodes": count,
        "users": users,
        "labelled": labelled,
        "width": sum(widths),
        "nonzero": nonzero,
        "lowest": lowest,
        "summaries": summaries,
    }


def _check_values(
    origin: str, ids: list[str | None], values: NDArray[Any], width: int, columns: list[str]
) -> None:
    if None in ids:
        raise InputError(f"{origin} has a node with no id.")
    if values.shape[1] != width:
        raise InputError(
            f'The nodes of {origin} have {width} features, and "{ids[0]}" {values.shape[1]}.'
        )
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        name = f'"{columns[column]}"' if len(columns) == width else column
        raise InputError(
            f'Node "{ids[row]}" of {origin} has a missing, NaN or infinite feature, {name}.'
        )


def _pair_up(database: Any, listing: Listing) -> int:
    far = len(listing.nodes) - 1
    for column, side in (("source", 0), ("target", far)):
        missing = database.execute(
            f"SELECT {column} FROM links ANTI JOIN (FROM nodes WHERE side = {side}) "
            f"ON id = {column} ORDER BY row LIMIT 1"
        )
        for (name,) in missing.fetchall():
            raise InputError(f'{listing.name} has an edge to node "{name}", which is not listed.')
    database.execute(f"""
        CREATE TABLE pairs AS
        SELECT least(a.node, b.node) AS u, greatest(a.node, b.node) AS v,
            max(weight) AS weight, min(row) AS row
        FROM links
        JOIN (FROM nodes WHERE side = 0) a ON a.id = source
        JOIN (FROM nodes WHERE side = {far}) b ON b.id = target
        WHERE a.node <> b.node
        GROUP BY u, v
    """)
    return database.execute("SELECT count(*) FROM pairs").fetchall()[0][0]


def _write_rows(database: Any, writer: Writer, holdout: float, settings: Data) -> None:
    keys = writer.read("keys").view(np.uint64)
    has_features = writer.read("edge_values").size > 0
    counts = np.zeros(len(keys), np.int64)
    empty = {"neighbours": np.int32, "weights": np.float32, "edge_rows": np.int64}
    for name, dtype in empty.items():
        writer.append(name, np.empty(0, dtype))
    for name in ("held_out", "for_tuning"):
        writer.append(name, np.empty((0, 2), np.int32))
    query = "FROM pairs UNION ALL SELECT v, u, weight, row FROM pairs ORDER BY 1, 2"
    for batch in database.sql(query).to_arrow_reader(16 * _ROWS_AT_ONCE):
        first, second, weights, rows = (column.to_numpy() for column in batch.columns)
        # By the ids at its ends, so that an edge is held out of a changed graph too.
        draws = uniform(keys[first] + keys[second], f"holdout {settings.seed}")[0]
        held = draws < holdout + min(holdout, settings.tuning or 0)
        for name, chosen in {
            "held_out": draws < holdout,
            "for_tuning": held & (draws >= holdout),
        }.items():
            writer.append(name, np.column_stack([first, second])[chosen & (first < second)])
        writer.append("neighbours", second[~held])
        writer.append("weights", weights[~held])
        if has_features:
            writer.append("edge_rows", rows[~held])
        counts += np.bincount(first[~held], minlength=len(keys))
    writer.append("offsets", np.concatenate([[0], counts.cumsum()]))
