"""The node `Reader`. All of its DATA arguments together are one graph."""

import base64
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from contraray.config.graph import Node
from contraray.config.settings import Config, Data
from contraray.errors import InputError
from contraray.modalities.detection import Glimpse
from contraray.modalities.graph.edge_tables import COLUMN_SETTINGS, EdgeColumns
from contraray.modalities.graph.records import is_pyg_data
from contraray.modalities.node import sources
from contraray.modalities.node.building import build
from contraray.modalities.node.from_planetoid import NAMED_SETS
from contraray.modalities.node.store import FOLDER, NODES, Store, facts_of
from contraray.modalities.protocols import Preprocessing, Reader
from contraray.modalities.scaling import fit_scaling, summarise_values
from contraray.reading import tables
from contraray.reading.files import stamp
from contraray.reading.sources import Item, Part, Source
from contraray.storage import Location

_SPARSE_SHARE = 0.2
_FEWEST_COUNTS = 50
_EDGES_SAMPLED = 100_000


@dataclass
class NodeReader(Reader):
    data: Data
    node: Node
    trained: Preprocessing | None
    needs_weights: bool
    """Training may go on with a graph that lacks its parent's."""

    schema = pa.schema({"node": pa.int64()})
    trains_on_every_split = True

    @property
    def settings(self) -> Mapping[str, Any]:
        known = (
            {key: self.trained[key] for key in ("sides", "columns", "data")} if self.trained else {}
        )
        return self.node.model_dump(include={"features", "sides", "hops"}) | known

    def open(self, places: Sequence[str]) -> list[Source]:
        name, files = sources.find_graph(places)
        if not (used := sources.used_files(list(files))):
            raise InputError(
                f"{', '.join(places)} holds no graph. Give a Planetoid folder, or a table of "
                "edges and perhaps one of nodes."
            )
        parts = partial(self._parts, [files[each][0] for each in used])
        is_planetoid = any(map(sources.PLANETOID_FILE.fullmatch, used))
        ignored = [each for each in files if each not in used and not is_planetoid]
        return [Source(name, [stamp(files[each][1]) for each in used], parts, ignored)]

    def _parts(self, files: Sequence[Location], folder: Location) -> list[Part]:
        listing = sources.list_files(
            files, self.data, self.node.sides, self.trained, self.needs_weights
        )
        build(listing, folder, self.data)
        file = folder / FOLDER / NODES
        metadata, parts, first = pq.read_metadata(file.open()), [], 0
        for group in range(metadata.num_row_groups):
            parts.append(
                Part(partial(_items, file, group, first), metadata.row_group(group).num_rows)
            )
            first += parts[-1].size
        return parts

    def save(self, objects: Any, folder: Path) -> None:
        for number, table in enumerate(sources.as_tables(objects, "the graph").values()):
            pq.write_table(pa.concat_tables(table.read()), folder / f"table-{number}.parquet")

    def holdout(self, records: int) -> float:
        """It is edges that are held out. Every node is trained on, without its label."""
        return 0

    def pack(self, value: int) -> tuple[tuple[int], bytes]:
        return (value,), b"%d" % value

    def summarise(self, table: pa.Table) -> None:
        """The store has the statistics."""

    def fit(self, summaries: Sequence[None], folder: Location) -> Preprocessing:
        facts, store = facts_of(folder), Store(folder)
        usual = "given" if facts["width"] else "ids" if facts["users"] else "structure"
        features = self.node.features or usual
        if features == "given" and not facts["width"]:
            raise InputError("node.features is given, and the nodes have no features.")
        edges = store.edge_values[:: 1 + len(store.edge_values) // _EDGES_SAMPLED]
        fitted = {
            "features": features,
            "hops": self.node.hops,
            "sides": 2 if facts["users"] else 1,
            "edges": facts["edges"],
            "edge_scaling": fit_scaling([summarise_values(edges)]),
            "columns": facts["columns"],
            "unread": facts["unread"],
            "data": self.data.model_dump(include=COLUMN_SETTINGS) | facts["data"],
        }
        if features == "ids":
            return fitted | {
                "ids": base64.b64encode(np.sort(store.keys).astype("<i8").tobytes()).decode()
            }
        if features == "structure":
            return fitted
        # Many columns, mostly zero and never negative, are counts of words or the like.
        are_counts = facts["width"] >= _FEWEST_COUNTS and facts["lowest"] >= 0
        are_counts &= facts["nonzero"] <= _SPARSE_SHARE * facts["nodes"] * facts["width"]
        scaling = None if are_counts else fit_scaling(facts["summaries"])
        return fitted | {"width": facts["width"], "scaling": scaling}


def _items(file: Location, group: int, first: int) -> Iterator[Item]:
    rows = pq.ParquetFile(file.open()).read_row_group(group).to_pydict()
    for node, (name, label, split, kind) in enumerate(zip(*rows.values(), strict=True), first):
        yield Item(name, node, label, split, kind, id_is_given=True)


def recognises(data: Glimpse) -> bool:
    if (graph := data.objects) is not None:
        if isinstance(graph, Mapping) and ("edges" in graph or "edge_index" in graph):
            return True
        is_one = isinstance(graph, Sized) and not isinstance(graph, Mapping) and len(graph) == 1
        is_one &= not hasattr(graph, "shape")
        if is_pyg_data(graph) or (is_one and is_pyg_data(graph[0])):
            return True
    return bool(
        any(name.lower() in NAMED_SETS for name in data.names)
        or any(sources.PLANETOID_FILE.fullmatch(file.name) for file in data.files)
        or data.ending(*sources.EDGE_LISTS)
        or any(_holds_edges(data, file, head) for file, head in data.heads)
    )


def _holds_edges(data: Glimpse, file: Location, head: pa.Table) -> bool:
    def rows() -> Iterator[pa.Table]:
        if data.objects is None:
            yield from tables.rows_and_bad_ones(file, data.settings, [])
        else:
            yield tables.as_table(data.objects)

    columns = EdgeColumns.of(file, head, data.settings)
    return columns is not None and not columns.lists_users(rows())


def create(config: Config, preprocessing: Preprocessing | None) -> Reader:
    return NodeReader(config.data, config.node, preprocessing, not config.encoder.start_from)
