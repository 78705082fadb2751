"""Graphs whose nodes are all in one list and edges in another: TU folders, and tables with a
column that names each row's graph."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.modalities.graph.edge_tables import (
    COLUMN_SETTINGS,
    GRAPH_NAMES,
    find_edges,
    for_headers,
    remembered,
    trained_columns,
)
from contraray.modalities.graph.labels import marks_in, with_labels
from contraray.modalities.protocols import Preprocessing
from contraray.reading import tables
from contraray.reading.cells import as_text, as_texts, without_empty_rows
from contraray.reading.columns import (
    LABEL_NAMES,
    NODE_NAMES,
    Columns,
    plain,
    usual_column,
)
from contraray.reading.features import COLUMNS, Features
from contraray.reading.sources import Item, Part
from contraray.storage import Location

TU_MARK = "_graph_indicator.txt"
_GRAPHS_PER_PART = 10_000
_KIND_NAMES = ("node_label", "edge_label", "type", "kind")

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Known:
    """What a model, if there is one, knows of the tables that it was trained on."""

    names: list[str]
    """Of its nodes' features."""
    columns: dict[str, str]
    """The others, under the names of their settings."""
    needed_weight: str | None
    takes_y: bool
    """Models that kept no `data` were trained without the coordinate of that name."""

    @staticmethod
    def of(trained: Preprocessing | None, needs_weights: bool) -> "Known":
        columns = trained_columns(trained)
        weight = columns.get("weight_column") if needs_weights else None
        names = (trained or {}).get("names", [])
        return Known(names, columns, weight, not trained or "data" in trained)


@dataclass(frozen=True)
class _Rows:
    """Nodes or edges, in order of their graphs."""

    arrays: Arrays
    starts: NDArray[np.int64]

    @staticmethod
    def grouped(arrays: Arrays, owners: NDArray[np.int64], graphs: int) -> "_Rows":
        order = owners.argsort(kind="stable")
        starts = owners[order].searchsorted(np.arange(graphs + 1))
        return _Rows({name: array[order] for name, array in arrays.items()}, starts)

    def of(self, first: int, stop: int) -> "_Rows":
        starts = self.starts[first : stop + 1]
        arrays = {name: array[starts[0] : starts[-1]] for name, array in self.arrays.items()}
        return _Rows(arrays, starts - starts[0])


def _parts(
    graphs: Sequence[Item], owners: NDArray[np.int64], nodes: Arrays, edges: Arrays
) -> list[Part]:
    """`edges["edges"]` holds rows of the list of nodes, and `owners` each of those rows' graph."""
    node_rows = _Rows.grouped(nodes, owners, len(graphs))
    places = np.empty_like(owners)
    places[owners.argsort(kind="stable")] = np.arange(len(owners))
    places -= node_rows.starts[owners]
    ends = edges["edges"]
    edge_rows = _Rows.grouped(edges | {"edges": places[ends]}, owners[ends[:, 0]], len(graphs))
    parts = []
    for first in range(0, len(graphs), _GRAPHS_PER_PART):
        run = graphs[first : first + _GRAPHS_PER_PART]
        rows = (each.of(first, first + len(run)) for each in (node_rows, edge_rows))
        parts.append(Part(partial(_items, run, *rows), len(run)))
    return parts


def _items(graphs: Sequence[Item], nodes: _Rows, edges: _Rows) -> Iterator[Item]:
    for n, item in enumerate(graphs):
        own = nodes.of(n, n + 1)
        graph = own.arrays | edges.of(n, n + 1).arrays | {"num_nodes": own.starts[1]}
        yield item._replace(value=graph)


def tu_parts(files: Mapping[str, Location], settings: Data, _folder: Location) -> list[Part]:
    """`files` are under what follows the set's name: `a`, `graph_indicator`, `node_labels`..."""
    read = {name: _numbers(file, settings) for name, file in files.items()}
    if "a" not in read:
        raise InputError(f"{files['graph_indicator']} has no file of edges, NAME_A.txt, beside it.")
    owners = read["graph_indicator"][:, 0].astype(np.int64) - 1
    if not len(owners) or owners.min() < 0 or owners.max() >= 2 * len(owners):
        raise InputError(f"{files['graph_indicator']} must number each node's graph, from 1.")
    if read["a"].size and read["a"].shape[1] != 2:
        raise InputError(f"{files['a']} must have two nodes on each line.")
    ends = read["a"].reshape(-1, 2).astype(np.int64) - 1
    if (missing := (ends < 0) | (ends >= len(owners))).any():
        raise InputError(
            f"{files['a']} has an edge to node {ends[missing][0] + 1}, "
            f"and the nodes are 1 to {len(owners)}."
        )
    if (crossing := owners[ends[:, 0]] != owners[ends[:, 1]]).any():
        first, second = ends[crossing][0] + 1
        raise InputError(f"{files['a']} joins nodes {first} and {second}, of different graphs.")

    def fields(names: Mapping[str, str], count: int, what: str) -> Arrays:
        for name in names.keys() & read.keys():
            if len(read[name]) != count:
                raise InputError(f"{files[name]} has {len(read[name])} lines for {count} {what}.")
        return {field: read[name] for name, field in names.items() if name in read}

    count = max(int(owners.max()) + 1, len(read.get("graph_labels", ())))
    labels = fields({"graph_labels": "y"}, count, "graphs").get("y", np.full(count, None))
    graphs = [Item(str(n + 1), None, as_text(y)) for n, y in enumerate(labels.tolist())]
    nodes = fields({"node_attributes": "x", "node_labels": "node_labels"}, len(owners), "nodes")
    edge_names = {"edge_attributes": "edge_attr", "edge_labels": "edge_labels"}
    return _parts(graphs, owners, nodes, fields(edge_names, len(ends), "edges") | {"edges": ends})


def _numbers(file: Location, settings: Data) -> NDArray[np.float64]:
    import pandas as pd

    try:
        frame = pd.read_csv(io.BytesIO(file.read()), header=None, encoding=settings.encoding)
        return frame.to_numpy(np.float64)
    except pd.errors.EmptyDataError:
        return np.empty((0, 1))
    except ValueError as error:
        raise InputError(f"{file} is not lines of numbers between commas: {error}") from error


def linked_parts(
    files: Sequence[Location], settings: Data, known: Known, folder: Location
) -> list[Part]:
    """From a table of edges, one of nodes, and perhaps one of graphs with their labels."""
    parsing = for_headers(settings, known.columns)
    read = [(file, without_empty_rows(tables.read_table(file, parsing))) for file in files]
    with_edges = find_edges({file: table[:100] for file, table in read}, settings, known.columns)
    roles: dict[str, tuple[Location, pa.Table]] = {}
    for file, table in read:
        is_nodes = usual_column(table.schema.names, NODE_NAMES)
        role = "edges" if file in with_edges else "nodes" if is_nodes else "graphs"
        if role in roles and with_edges:
            raise InputError(f"{roles[role][0]} and {file} are both tables of {role}. Name one.")
        roles[role] = file, table
    if not {"nodes", "edges"} <= roles.keys():
        raise InputError(
            f"{files[0]} needs a table of nodes (graph_id, node_id) and one of edges "
            "(graph_id, source, target).\n"
            "Name other ends with --set data.source_column=NAME --set data.target_column=NAME"
        )
    (node_file, nodes), (edge_file, edges) = roles["nodes"], roles["edges"]
    graph_file, listed = roles.get("graphs", (node_file, None))
    for key in ("id_column", "label_column"):
        settings = remembered(settings, known.columns, [key], [] if listed is None else [listed])
    names = _graph_ids(graph_file, nodes if listed is None else listed)
    if listed is None:
        names = names.unique()
        graphs = [Item(name, None, id_is_given=True) for name in names.to_pylist()]
    else:
        columns = Columns.of(graph_file, listed.schema, settings, usual_ids=GRAPH_NAMES)
        is_marked = marks_in(listed, columns.label, lambda: [listed])
        labelled = with_labels(listed, columns.label, is_marked)
        graphs = list(columns.items(labelled, [None] * len(listed), 0))
    owners = _places(_graph_ids(node_file, nodes), names, f"{node_file} has a node in graph")

    node_column = usual_column(nodes.schema.names, NODE_NAMES) or ""
    ids = _within(as_texts(nodes[node_column]), _graph_ids(node_file, nodes))
    if len(ids.unique()) < len(ids):
        raise InputError(f"{node_file} lists a node of one graph twice.")
    found = with_edges[edge_file]
    found.check(edge_file, edges, known.needed_weight)
    ends = [
        _places(_within(end, _graph_ids(edge_file, edges)), ids, f"{edge_file} has an edge to")
        for end in found.ends(edge_file, edges)
    ]
    node_fields = _kinds(nodes, "node_labels")
    if (record := folder / COLUMNS).exists():  # In the order of the first source's.
        first = record.read_json()["names"]
        chosen = Features.trained(node_file, nodes[:200], first, by_a_model=False)
    else:
        chosen = Features.for_model(node_file, nodes[:200], settings, known.names)
    chosen = chosen or _node_features(node_file, nodes, owners, settings, known)
    if categories := [name for name, category in chosen.sources if category]:
        raise InputError(
            f'{node_file} has no numbers in "{categories[0]}". Name a column of categories "type".'
        )
    if not record.exists():
        data = settings.model_dump(include=COLUMN_SETTINGS, exclude_none=True) | found.settings
        record.write_json({"names": chosen.names, "unread": chosen.unread, "data": data})
    if chosen.sources:
        node_fields["x"] = chosen.matrix(nodes, node_file)
    edge_fields = _kinds(edges, "edge_labels") | {"edges": np.column_stack(ends)}
    if found.weight.sources:
        edge_fields["edge_weight"] = found.weights(edge_file, edges)
    if found.features.sources:
        edge_fields["edge_attr"] = found.features.matrix(edges, edge_file)
    return _parts(graphs, owners, node_fields, edge_fields)


def _node_features(
    file: Location, nodes: pa.Table, owners: NDArray[np.int64], settings: Data, known: Known
) -> Features:
    """A column that is named as a label may repeat the graph's. One that varies within graphs does
    not: it is the coordinate `y`, or else it is named as unread."""
    names = nodes.schema.names
    label_names = [*LABEL_NAMES, settings.label_column or known.columns.get("label_column", "")]
    labels = [name for name in names if usual_column([name], label_names)]
    varying = [name for name in labels if _varies(nodes[name], owners)]
    if known.takes_y and usual_column(names, ["x"]):
        labels = [name for name in labels if not (plain(name) == "y" and name in varying)]
    taken = [name for name in names if usual_column([name], (*GRAPH_NAMES, *_KIND_NAMES))]
    taken += [usual_column(names, NODE_NAMES) or "", *labels]
    found = Features.chosen(file, nodes[:200], settings, taken, lambda: [nodes])
    unread = [name for name in varying if name not in (*found.columns, *found.unread)]
    return replace(found, unread=found.unread + unread)


def _varies(column: pa.ChunkedArray, owners: NDArray[np.int64]) -> bool:
    """Within most of the graphs where it could, so that one mistyped label does not count."""
    cells = pa.table({"graph": owners, "cell": as_texts(column)}).drop_null()
    counts = cells.group_by("graph").aggregate([("cell", "count"), ("cell", "count_distinct")])
    several, varied = (counts[f"cell_{n}"].to_numpy() > 1 for n in ("count", "count_distinct"))
    return bool(2 * varied.sum() > several.sum())


def _kinds(table: pa.Table, field: str) -> Arrays:
    """A column called `label` is left alone: it may repeat the graph's, which must not be seen."""
    name = usual_column(table.schema.names, _KIND_NAMES)
    return {field: as_texts(table[name]).to_numpy()} if name else {}


def _graph_ids(file: Location, table: pa.Table) -> pa.ChunkedArray:
    if (name := usual_column(table.schema.names, GRAPH_NAMES)) is None:
        raise InputError(f"{file} has no graph_id. It has: {', '.join(table.schema.names)}.")
    return as_texts(table[name]).fill_null("")


def _within(nodes: pa.ChunkedArray, graphs: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise("node ", nodes.fill_null(""), " of graph ", graphs, "")


def _places(values: pa.ChunkedArray, known: Any, complaint: str) -> NDArray[np.int64]:
    places = pc.index_in(values, value_set=known)
    if places.null_count:
        raise InputError(f"{complaint} {values.filter(places.is_null())[0]}, which is not listed.")
    return places.to_numpy().astype(np.int64)
