"""The graph `Reader`: files to records, and the encodings of their nodes and edges."""

import contextlib
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from contraray.config.settings import Config, Data
from contraray.errors import BadRecord, InputError
from contraray.modalities.detection import Glimpse
from contraray.modalities.graph import records, sources
from contraray.modalities.graph.edge_tables import GRAPH_NAMES, EdgeColumns
from contraray.modalities.graph.encoding import commonest_kinds
from contraray.modalities.graph.from_lists import TU_MARK, Known
from contraray.modalities.protocols import Preprocessing, Reader
from contraray.modalities.scaling import fit_scaling, summarise_values
from contraray.reading import text_tables
from contraray.reading.cells import flat_lists
from contraray.reading.columns import usual_column
from contraray.reading.features import COLUMNS
from contraray.reading.sources import Source
from contraray.storage import Location


@dataclass
class GraphReader(Reader):
    data: Data
    degrees: bool
    known: Known
    trained: Preprocessing | None

    schema = records.SCHEMA

    @property
    def settings(self) -> Mapping[str, Any]:
        found: dict[str, Any] = {"names": self.known.names} if self.known.names else {}
        if self.trained and (self.known.columns or not self.known.takes_y):
            found["data"] = self.trained.get("data")
        return {"degrees": self.degrees} | found

    def open(self, places: Sequence[str]) -> list[Source]:
        return sources.open_sources(places, self.data, self.known)

    def save(self, objects: Any, folder: Path) -> None:
        with (folder / "graphs.jsonl").open("w", encoding="utf-8") as file:
            for graph in records.graphs_in(objects):
                row = dict(records.as_mapping(graph))
                print(json.dumps(row, default=_as_json), file=file)

    def holdout(self, records: int) -> float:
        """Graphs are scored by cross-validation, after pretraining on all of them."""
        return self.data.holdout or 0

    def pack(self, value: Any) -> tuple[tuple[Any, ...], bytes]:
        record = records.pack(value)
        return record, records.content_of(record)

    def check(self, table: pa.Table) -> None:
        if self.trained:
            records.check_widths(table, self.trained)

    def summarise(self, table: pa.Table) -> dict[str, Any]:
        counts = records.row_counts(table)
        return {what: _summary(table, what, rows) for what, rows in counts.items()}

    def fit(self, summaries: Sequence[dict[str, Any]], folder: Location) -> Preprocessing:
        file = folder / COLUMNS
        fitted: Preprocessing = file.read_json() if file.exists() else {"data": {}}
        for what in ("node", "edge"):
            own = [each[what] for each in summaries if each[what]["layouts"]] or [
                summaries[0][what]
            ]
            layouts = {tuple(key): name for each in own for *key, name in each["layouts"]}
            if len(layouts) > 1:
                examples = [
                    f"{name} has {width} feature(s) and {'a' if labelled else 'no'} label"
                    for (width, labelled), name in list(layouts.items())[:2]
                ]
                raise InputError(f"For each {what}, graph {', and graph '.join(examples)}.")
            kinds = commonest_kinds([each["kinds"] for each in own])
            fitted[f"{what}s"] = {"kinds": kinds} | fit_scaling([s["values"] for s in own])
        has_features = fitted["nodes"]["kinds"] or fitted["nodes"]["mean"]
        return fitted | {"degrees": self.degrees or not has_features}


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _summary(table: pa.Table, what: str, rows: Any) -> dict[str, Any]:
    values, sizes = flat_lists(table, f"{what}_values")
    kinds, labels = flat_lists(table, f"{what}_kinds")
    some = np.flatnonzero(rows)
    layouts = np.column_stack([sizes[some] // rows[some], labels[some] > 0])
    layouts, examples = np.unique(layouts, axis=0, return_index=True)
    names = table["id"].take(some[examples]).to_pylist()
    width = layouts[0, 0] if len(layouts) == 1 else 0
    return {
        "layouts": [[*layout, name] for layout, name in zip(layouts.tolist(), names, strict=True)],
        "kinds": np.column_stack(np.unique(kinds, return_counts=True)).tolist(),
        "values": summarise_values(values.reshape(-1, width) if width else np.empty((0, 0))),
    }


def recognises(data: Glimpse) -> bool:
    if data.objects is not None:
        return hasattr(data.objects, "__getitem__") and _are_graphs(data.objects)
    if any(map(sources.tu_name, data.names)) or data.ending(TU_MARK):
        return True
    for file in data.ending(".jsonl", ".ndjson")[:1]:  # Its other lines may be broken.
        with contextlib.suppress(BadRecord):
            first = next(text_tables.lines(file, data.settings.encoding), [""])[0]
            if sources.has_edges(list(records.as_mapping(first))):
                return True
    return any(
        sources.has_edges(head.schema.names)
        or (usual_column(head.schema.names, GRAPH_NAMES) and EdgeColumns.of(f, head, data.settings))
        for f, head in data.heads
    )


def _are_graphs(objects: Any) -> bool:
    """Two or more. A table of their statistics may have a number called `edges`."""
    if len(some := list(itertools.islice(records.graphs_in(objects), 2))) < 2:
        return False
    fields = some[0].items() if isinstance(some[0], Mapping) else ()
    lists = [str(name) for name, value in fields if not np.isscalar(value)]
    return records.is_pyg_data(some[0]) or sources.has_edges(lists)


def create(config: Config, preprocessing: Preprocessing | None) -> Reader:
    trained = None if config.encoder.start_from else preprocessing  # `transfer.py` judges those.
    known = Known.of(preprocessing, needs_weights=trained is not None)
    return GraphReader(config.data, config.graph.degrees, known, trained)
