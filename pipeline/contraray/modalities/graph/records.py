"""One small graph, checked and in its stored form.

Every graph is simple and undirected: a one-way edge counts both ways, a repeated edge once (with
its largest weight and first features), and a self-loop not at all, since encoders add their own.
"""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contraray.errors import BadRecord, InputError
from contraray.randomness import digest
from contraray.reading.cells import as_text, flat_lists
from contraray.reading.columns import plain
from contraray.reading.tables import as_table, is_table

SCHEMA = pa.schema(
    {
        "nodes": pa.int32(),
        "ends": pa.large_list(pa.int32()),  # Each edge once, lower node first.
        "node_values": pa.large_list(pa.float32()),  # Row after row.
        "node_kinds": pa.large_list(pa.int64()),  # Hashes of the labels.
        "weights": pa.large_list(pa.float32()),
        "edge_values": pa.large_list(pa.float32()),
        "edge_kinds": pa.large_list(pa.int64()),
    }
)
MOST_NODES = 1_000_000

FIELDS = {
    "edge_index": ("edge_index",),
    "edges": ("edges", "edge_list"),
    "nodes": ("nodes", "node_ids"),
    "num_nodes": ("num_nodes", "n_nodes", "node_count"),
    "x": ("x", "node_feat", "node_features", "node_attr", "node_attributes", "features"),
    "node_labels": ("node_labels", "node_label"),
    "edge_attr": ("edge_attr", "edge_feat", "edge_features", "edge_attributes"),
    "edge_labels": ("edge_labels", "edge_label"),
    "edge_weight": ("edge_weight", "edge_weights", "weights"),
}
_FIELD_OF = {plain(name): field for field, names in FIELDS.items() for name in names}
_NONE = np.empty(0, np.float32)


@functools.lru_cache(maxsize=1024)
def field_of(name: str) -> str | None:
    return _FIELD_OF.get(plain(name))


def as_mapping(graph: Any) -> Mapping[str, Any]:
    """From a line of JSON, a mapping or a PyG `Data`."""
    if isinstance(graph, str):
        try:
            graph = json.loads(graph)
        except (ValueError, RecursionError) as error:
            raise BadRecord(f"it is not JSON: {error}") from error
    if is_pyg_data(graph):
        tensors = {k: v for k, v in graph.to_dict().items() if hasattr(v, "numpy")}
        arrays = {k: v.to_dense().numpy(force=True) for k, v in tensors.items()}
        # Left with no features and no count, PyG would guess one from the edges.
        return {"edge_index": np.empty((2, 0), int)} | graph.to_dict() | arrays
    if not isinstance(graph, Mapping):
        raise BadRecord(f"it is a {type(graph).__name__}, not a mapping or a PyG Data")
    return graph


def graphs_in(objects: Any) -> Iterator[Any]:
    """From one graph or many. A table has one in each row, or its JSON in the only column."""
    if isinstance(objects, Mapping | str) or is_pyg_data(objects):
        objects = [objects]
    elif is_table(objects):
        objects = (next(iter(row.values())) if len(row) == 1 else row for row in _rows(objects))
    for each in objects:
        yield from each.to_data_list() if hasattr(each, "to_data_list") else [each]  # A Batch.


def _rows(table: Any) -> Iterator[dict[str, Any]]:
    """A data frame's cells may be matrices, which Arrow does not take."""
    if not hasattr(table, "itertuples"):
        for batch in as_table(table).to_batches(256):
            yield from batch.to_pylist()
        return
    if (index := table.index.name) and index not in table.columns and len(table.columns) > 1:
        table = table.reset_index()
    for row in table.itertuples(index=False, name=None):
        yield dict(zip(map(str, table.columns), map(_cell, row), strict=True))


def _cell(value: Any) -> Any:
    import pandas as pd

    if isinstance(value, np.ndarray) and value.dtype == object:  # Lists of lists, from Parquet.
        return list(map(_cell, value))
    return None if pd.isna(value) is True else value


def is_pyg_data(value: Any) -> bool:
    return hasattr(value, "edge_index") and hasattr(value, "to_dict")


def pack(graph: Any) -> tuple[Any, ...]:
    given = {field_of(str(k)): v for k, v in as_mapping(graph).items() if v is not None}
    try:
        count = _node_count(given)
        ends = _ends(given, count)
        weights = _values(given, "edge_weight", len(ends), "edges").ravel()
        node_values = _values(given, "x", count, "nodes")
        edge_values = _values(given, "edge_attr", len(ends), "edges")
        node_kinds = _kinds(given, "node_labels", count, "nodes")
        edge_kinds = _kinds(given, "edge_labels", len(ends), "edges")
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise BadRecord(f"its nodes or edges are not regular lists of numbers: {error}") from error
    if len(weights) not in (0, len(ends)) or (weights < 0).any():
        raise BadRecord("each edge's weight must be one number, and not negative")

    low, high = ends.min(1), ends.max(1)
    pairs, first, pair_of = np.unique(low * count + high, return_index=True, return_inverse=True)
    if len(weights):
        largest = np.zeros(len(pairs), np.float32)
        np.maximum.at(largest, pair_of, weights)
        weights = largest[pair_of]
    kept = first[low[first] != high[first]]
    by_edge = [x[kept].ravel() if len(x) else x for x in (weights, edge_values, edge_kinds)]
    stored_ends = np.column_stack([low[kept], high[kept]]).astype(np.int32).ravel()
    return count, stored_ends, node_values.ravel(), node_kinds, *by_edge


def row_counts(table: pa.Table) -> dict[str, NDArray[Any]]:
    """Each graph's number of nodes, and of edges."""
    return {"node": table["nodes"].to_numpy(), "edge": flat_lists(table, "ends")[1] // 2}


def check_widths(table: pa.Table, trained: Mapping[str, Any]) -> None:
    """Refuse graphs that lack what an encoder with this preprocessing takes."""
    for what, counts in row_counts(table).items():
        width, sizes = len(trained[f"{what}s"]["mean"]), flat_lists(table, f"{what}_values")[1]
        if (wrong := sizes != counts * width).any():
            raise InputError(
                f"A graph has {sizes[wrong][0] // counts[wrong][0]} feature(s) for each {what}, "
                f"and the encoder takes {width}."
            )
        if trained[f"{what}s"]["kinds"] and (flat_lists(table, f"{what}_kinds")[1] != counts).any():
            raise InputError(f"A graph has no {what}_labels, and the encoder takes them.")


def content_of(record: tuple[Any, ...]) -> bytes:
    return b"%d/" % record[0] + b"/".join(array.tobytes() for array in record[1:])


def _node_count(given: Mapping[Any, Any]) -> int:
    if "edge_index" not in given and "edges" not in given:
        raise BadRecord("it has no edge_index or edges")
    if "num_nodes" in given:
        count = int(given["num_nodes"])
    elif listed := next((name for name in ("nodes", "x", "node_labels") if name in given), None):
        count = len(given[listed])
    else:
        raise BadRecord("it needs num_nodes, since edges don't show isolated nodes")
    if not 0 < count <= MOST_NODES:
        raise BadRecord(f"it has {count:,} nodes, and a graph may have 1 to {MOST_NODES:,}")
    return count


def pairs_in(given: Mapping[Any, Any]) -> NDArray[Any]:
    """`[edges, 2]` nodes, as the graph names them."""
    ends = (
        np.asarray(given["edge_index"]).T if "edge_index" in given else np.asarray(given["edges"])
    )
    if not ends.size:
        return np.empty((0, 2), np.int64)
    if ends.shape[1:] != (2,):
        raise BadRecord("edge_index must be two rows of nodes, or edges a list of pairs")
    return ends


def _ends(given: Mapping[Any, Any], count: int) -> NDArray[np.int64]:
    """`[edges, 2]` places of nodes."""
    if not len(ends := pairs_in(given)):
        return ends
    if "nodes" in given:
        places = {as_text(name): place for place, name in enumerate(given["nodes"])}
        if len(places) != count:
            raise BadRecord(f"its {count} nodes have {len(places)} distinct ids")
        found = np.array([places.get(as_text(end), -1) for end in ends.ravel().tolist()])
        found = found.reshape(ends.shape)
    elif ends.dtype.kind == "U":
        raise BadRecord("its edges join strings, which need a list of them in nodes")
    else:
        found = np.where(ends == ends.astype(np.int64), ends, -1).astype(np.int64)
    if (missing := (found < 0) | (found >= count)).any():
        known = "its nodes" if "nodes" in given else f"its nodes 0 to {count - 1}"
        hint = ". List other ids in nodes" * ("nodes" not in given)
        raise InputError(
            f"an edge leads to node {ends[missing][0]}, which is not one of {known}{hint}"
        )
    return found


def _values(given: Mapping[Any, Any], name: str, count: int, what: str) -> NDArray[np.float32]:
    if name not in given or not count:
        return _NONE
    values = np.asarray(given[name], np.float32)
    if len(values) != count:
        raise BadRecord(f"{name} has {len(values)} rows for its {count} {what}")
    if not np.isfinite(values).all():
        raise BadRecord(f"{name} holds a value that is NaN or infinite")
    return values.reshape(count, -1)


def _kinds(given: Mapping[Any, Any], name: str, count: int, what: str) -> NDArray[np.int64]:
    labels = given.get(name, ())
    if name in given and len(labels) != count:
        raise BadRecord(f"{name} has {len(labels)} rows for its {count} {what}")
    labels = labels.tolist() if isinstance(labels, np.ndarray) else labels
    return np.array([_hashed(as_text(label)) for label in labels], np.int64)


@functools.lru_cache(maxsize=4096)
def _hashed(label: str | None) -> int:
    return digest((label or "").encode())
