"""From files and Python objects to a `Listing` of one graph."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import fs

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.modalities.graph.edge_tables import (
    EDGE_LISTS,
    EdgeColumns,
    find_edges,
    for_headers,
    remembered,
    trained_columns,
)
from contraray.modalities.graph.labels import are_marks, label_of, marks_in, with_labels
from contraray.modalities.graph.records import as_mapping, is_pyg_data, pairs_in
from contraray.modalities.node import from_planetoid
from contraray.modalities.node.building import NODE_SCHEMA, Links, Listing, Nodes
from contraray.modalities.protocols import Preprocessing
from contraray.reading import tables
from contraray.reading.cells import is_list, without_empty_rows
from contraray.reading.columns import (
    NODE_NAMES,
    Columns,
    chosen_names,
    usual_column,
)
from contraray.reading.features import THE_USUAL, Features
from contraray.reading.files import files_in
from contraray.reading.sources import table_of
from contraray.storage import Location

PLANETOID_FILE = re.compile(r"(.*\bind\.[^/]+)\.graph", re.IGNORECASE)
_MASKS = {"train": "train_mask", "validation": "val_mask", "test": "test_mask"}


class Table(NamedTuple):
    head: pa.Table
    read: Callable[[], Iterable[pa.Table]]
    """It can be called more than once."""


def find_graph(places: Sequence[str]) -> tuple[str, dict[str, tuple[Location, fs.FileInfo]]]:
    """The graph's name, and every file that the places hold."""
    roots = []
    for place in places:
        is_named = place.lower() in from_planetoid.NAMED_SETS and not Location.of(place).exists()
        roots.append(Location.of(from_planetoid.download(place.lower()) if is_named else place))
    found = [files_in(root) for root in roots]
    files = {str(base / n): (base / n, info) for base, each in found for n, info in each.items()}
    return (roots[0] if len(roots) == 1 else roots[0].parent).name, files


def used_files(names: Sequence[str]) -> list[str]:
    sets = [match[1] for name in names if (match := PLANETOID_FILE.fullmatch(name))]
    if len(sets) > 1:
        raise InputError(f"There are several graphs. Name the folder of one: {', '.join(sets)}.")
    if not sets:
        return [name for name in names if name.lower().endswith(tables.TABLES + EDGE_LISTS)] or [
            name for name in names if name.lower().endswith(".txt")
        ]
    by_plain_name = {name.lower(): name for name in names}
    wanted = [f"{sets[0]}.{kind}" for kind in from_planetoid.KINDS]
    for name in wanted:
        if name.lower() not in by_plain_name:
            raise InputError(f"{name} is missing.")
    return [by_plain_name[name.lower()] for name in wanted]


def list_files(
    files: Sequence[Location],
    settings: Data,
    sides: int | None,
    trained: Preprocessing | None,
    needs_weights: bool = True,
) -> Listing:
    """`trained` is a model's, whose columns are looked for first."""
    if any(PLANETOID_FILE.fullmatch(file.name) for file in files):
        by_kind = dict(zip(from_planetoid.KINDS, files, strict=True))
        named = str(by_kind["graph"])
        return _list_tables(
            as_tables(from_planetoid.read_planetoid(by_kind), named), Data(), 1, None
        )
    parsing = for_headers(settings, trained_columns(trained))
    reads = {str(file): _opened(file, parsing) for file in files}
    return _list_tables(reads, settings, sides, trained, needs_weights)


def _opened(file: Location, settings: Data) -> Table:
    """Edge lists are published with spaces or tabs between ids, and with comments."""
    as_words = not file.name.lower().endswith(tables.TABLES)
    read = partial(tables.batches, file, settings, as_words=as_words)
    return Table(tables.head(file, settings, as_words), read)


def list_object(graph: Any, trained: Preprocessing) -> Listing:
    """A path, a PyG `Data`, or `{"nodes": ..., "edges": ...}` with anything that Arrow takes."""
    paths = graph if isinstance(graph, list | tuple) else [graph]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        _, files = find_graph([os.fspath(path) for path in paths])
        used = [files[name][0] for name in used_files(list(files))]
        return list_files(used, Data(), None, trained)
    return _list_tables(as_tables(graph, "the graph"), Data(), None, trained)


def as_tables(graph: Any, name: str) -> dict[str, Table]:
    if hasattr(graph, "__len__") and not isinstance(graph, Mapping) and not is_pyg_data(graph):
        is_table = hasattr(graph, "columns") or len(graph) != 1
        graph = {"edges": graph} if is_table else graph[0]
    graph = as_mapping(graph)
    if "edge_index" in graph:
        found = _from_arrays(graph, name)
    elif "edges" in graph:
        found = {key: _as_table(rows, key) for key, rows in graph.items() if rows is not None}
    else:
        raise InputError('A graph needs an "edge_index", or a table of "edges".')
    return {
        name if key == "edges" else f"{name}'s {key}": Table(table[:200], partial(list, [table]))
        for key, table in found.items()
    }


def _as_table(rows: Any, what: str) -> pa.Table:
    try:
        if isinstance(rows, list | np.ndarray) and not (len(rows) and isinstance(rows[0], Mapping)):
            names = ["source", "target", "weight"] if what == "edges" else ["id"]
            columns: list[Any] = list(zip(*rows, strict=True)) if what == "edges" else [rows]
            columns = columns or [[], []]
            return pa.table([pa.array(each) for each in columns], names[: len(columns)])
        return tables.as_table(list(rows) if isinstance(rows, np.ndarray) else rows)
    except (pa.ArrowException, TypeError, ValueError) as error:
        cause = error.__cause__ or error
        raise InputError(f'The graph\'s "{what}" is not a table: {cause}') from error


def _from_arrays(graph: Mapping[str, Any], name: str) -> dict[str, pa.Table]:
    arrays = {key: np.asarray(value) for key, value in graph.items() if value is not None}
    if "x" not in arrays and "num_nodes" not in arrays:
        raise InputError(f"{name} needs x or num_nodes, since edges don't show isolated nodes.")
    count = int(arrays["num_nodes"]) if "num_nodes" in arrays else len(arrays["x"])

    def lists(key: str) -> pa.Array:
        values = arrays[key].astype(np.float32).reshape(len(arrays[key]), -1)
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    try:
        nodes = {"id": np.arange(count)} | ({"x": lists("x")} if "x" in arrays else {})
        if "y" in arrays and len(y := arrays["y"].reshape(len(arrays["y"]), -1)) == count:
            nodes["label"] = _labels(y)
        nodes["split"] = splits = np.full(count, "", object)
        for split, mask in _MASKS.items():
            if mask in arrays:  # Some sets give several splits, side by side.
                splits[arrays[mask].reshape(count, -1)[:, 0].astype(bool)] = split
        edges = dict(zip(("source", "target"), pairs_in(arrays).T, strict=True))
        edges |= {"weight": arrays["edge_weight"]} if "edge_weight" in arrays else {}
        edges |= {"edge_attr": lists("edge_attr")} if "edge_attr" in arrays else {}
        return {"nodes": pa.table(nodes), "edges": pa.table(edges)}
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"The arrays of {name} don't fit together: {error}") from error


def _labels(y: NDArray[Any]) -> pa.Array:
    """Among classes, the one negative number means unknown, unless they are -1 and 1."""
    if y.shape[1] > 1:
        is_marked = are_marks(row.tolist() for row in y)
        return pa.array(label_of(row.tolist(), is_marked) for row in y)
    if y.dtype.kind not in "if":
        return pa.array(y[:, 0])
    values = np.unique(y[np.isfinite(y)])
    are_classes = not (values % 1).any() and (values < 0).sum() == 1 and values.tolist() != [-1, 1]
    return pa.array(y[:, 0], mask=(y[:, 0] < 0) & are_classes)


def _edge_tables(
    reads: Mapping[str, Table], settings: Data, known: Mapping[str, str]
) -> dict[str, EdgeColumns]:
    heads = {name: table.head for name, table in reads.items()}
    edges = find_edges(heads, settings, known)
    layouts = {name: tuple(heads[name].schema.names) for name in edges}
    if len(set(layouts.values())) > 1:  # A table of users may have another column of ids.
        linking = {layouts[n] for n, each in edges.items() if not each.lists_users(reads[n].read())}
        edges = {name: edges[name] for name in edges if layouts[name] in linking} or edges
    if not edges:
        found_instead = "".join(
            f"\n{name} has: {', '.join(h.schema.names)}." for name, h in heads.items()
        )
        raise InputError(
            f"There is no obvious table of edges.{found_instead}\n"
            "Pass --set data.source_column=NAME --set data.target_column=NAME"
        )
    if len({layouts[name] for name in edges}) > 1:
        raise InputError(
            f"These tables hold edges of different kinds. Name one: {', '.join(edges)}."
        )
    return edges


def _coordinate(name: str, head: pa.Table, settings: Data, trained: Sequence[str]) -> list[str]:
    """The column `y`, where it is a feature and no label: beside `x`, with `z` or fractions."""
    x, y, z = (usual_column(head.schema.names, [axis]) for axis in "xyz")
    if not y or usual_column(chosen_names(settings), [y]):
        return []
    if usual_column([*trained, *(settings.feature_columns or ())], [y]):
        return [y]
    if trained or not x or is_list(head[x]):
        return []
    return [y] if z or (Features.named(name, head, [y]).matrix(head) % 1 > 0).any() else []


def _list_tables(
    reads: Mapping[str, Table],
    settings: Data,
    sides: int | None,
    trained: Preprocessing | None,
    needs_weights: bool = True,
) -> Listing:
    heads, known = {name: table.head for name, table in reads.items()}, trained_columns(trained)
    edges = _edge_tables(reads, settings, known)
    for name, each in edges.items():
        each.check(name, heads[name], known.get("weight_column") if needs_weights else None)
    for key in ("id_column", "label_column"):
        settings = remembered(settings, known, [key], (heads[n] for n in heads if n not in edges))
    ends = next(iter(edges.values()))
    sides = trained["sides"] if trained else sides or (2 if ends.starts_at_users else 1)
    id_names = [(ends.source, "user_id"), (ends.target, "item_id")] if sides == 2 else [NODE_NAMES]
    listed: list[list[Callable[[], Iterable[Nodes]]]] = [[] for _ in range(sides)]
    features: list[list[str]] = [[] for _ in range(sides)]
    unread: list[str] = []
    for name in (name for name in reads if name not in edges):
        names = heads[name].schema.names
        side = next((n for n, usual in enumerate(id_names) if usual_column(names, usual)), None)
        if side is None and (sides == 2 or not settings.id_column):
            raise InputError(
                f"{name} has neither edges nor a column of node ids. It has: {', '.join(names)}."
                + "\nPass --set data.id_column=NAME" * (sides == 1)
            )
        own = settings
        if sides == 2:  # Only one side may have the columns that were named.
            has_label = usual_column(names, [settings.label_column or ""])
            label = settings.label_column if has_label else None
            asked = settings.feature_columns
            asked = asked and tuple(n for n in asked if n == THE_USUAL or usual_column(names, [n]))
            own = Data(label_column=label, feature_columns=asked)
        before = trained["columns"][side or 0] if trained else []
        coordinate = _coordinate(name, heads[name], own, features[side or 0] or before)
        columns = Columns.of(name, heads[name].schema, own, coordinate, id_names[side or 0])
        if features[side or 0]:
            chosen = Features.trained(name, heads[name], features[side or 0], bool(before))
        else:
            chosen = Features.for_model(name, heads[name], own, before)
        chosen = chosen or Features.chosen(name, heads[name], own, columns.names, reads[name].read)
        features[side or 0] = chosen.names
        unread += chosen.unread
        listed[side or 0].append(partial(_nodes, name, reads[name], columns, chosen))
    return Listing(
        ", ".join(edges),
        lambda: (links for name in edges for links in _links(name, reads[name], edges[name])),
        tuple(partial(_chained, each) if each else None for each in listed),
        features,
        unread,
        settings.model_dump(include={"id_column", "label_column"}) | ends.settings,
    )


def _chained(reads: Sequence[Callable[[], Iterable[Nodes]]]) -> Iterator[Nodes]:
    return (nodes for read in reads for nodes in read())


def _links(name: str, source: Table, columns: EdgeColumns) -> Iterator[Links]:
    for table in map(without_empty_rows, source.read()):
        values = columns.features.matrix(table, name)
        yield Links(*columns.ends(name, table), columns.weights(name, table), values)


def _nodes(name: str, source: Table, columns: Columns, features: Features) -> Iterator[Nodes]:
    is_marked = marks_in(source.head, columns.label, source.read)
    for table in filter(len, map(without_empty_rows, source.read())):
        labelled = with_labels(table, columns.label, is_marked)
        rows = [
            (item.id if item.id_is_given else None, item.label, item.split, item.group)
            for item in columns.items(labelled, [None] * len(table), 0)
        ]
        listed = table_of(rows, NODE_SCHEMA)
        yield Nodes(name, listed, features.matrix(table, name))
