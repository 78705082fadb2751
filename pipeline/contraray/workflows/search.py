"""`search`: the records nearest to a text, an image or another record."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contraray.config.loading import Overrides
from contraray.data.embeddings import Origin, Stored, vectors_of
from contraray.data.packing import list_parts
from contraray.errors import InputError
from contraray.modalities.detection import places_in
from contraray.model import Model
from contraray.nearest import Index
from contraray.storage import Location, scratch_folder
from contraray.workflows.embed import embed
from contraray.workflows.load import load, reading_for, tower_for
from contraray.workflows.prepare import Data, open_sources


def search(
    model: str | os.PathLike[str],
    query: str,
    among: Data | None = None,
    k: int = 10,
    is_id: bool = False,
    tower: str | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """`among` is stored embeddings, or data to embed; unset, the version's published embeddings."""
    encoder, uri = load(model)
    with tempfile.TemporaryDirectory() as scratch:
        stored = _stored(encoder, uri, among, tower, overrides, Path(scratch))
        _check_origin(stored, encoder, uri)
        vector = None if is_id else _embedded(encoder, query, tower, stored.origin)
        is_id = vector is None
        if vector is None:
            if (row := stored.row_of(query)) is None:
                raise InputError(f'No record has the id "{query}", and it is no file.')
            vector = vectors_of(row)
        found, records = nearest_records(
            vector, stored.tables(["id", "embedding", "label"]), k + is_id
        )
    results = [each for each in found if not (is_id and each["id"] == query)][:k]
    if among is not None and stored.files[0].path.startswith(scratch):
        results = _with_texts(results, encoder.side(stored.origin.tower), among, overrides)
    return {"model_uri": uri, "query": query, "searched": records, "results": results}


def _stored(
    model: Model,
    uri: str,
    among: Data | None,
    asking: str | None,
    overrides: Overrides,
    scratch: Path,
) -> Stored:
    place = scratch / "embeddings.parquet"
    if among is None and uri.startswith("models:/"):
        from contraray.registry.versions import fetch_embeddings

        (place,) = fetch_embeddings(uri, scratch)
    elif among is None:
        if not (place := Path(uri, place.name)).is_file():
            raise InputError(f"{uri} has no embeddings. Pass --among, with embeddings or data.")
    elif len(places := places_in(among) or []) == 1 and (own := Stored.at(Location.of(places[0]))):
        return own
    else:
        # Towers have these names only if they are of one kind. Otherwise the data's kind picks one.
        other = (
            {"left": "right", "right": "left"}.get(asking or "") if "left" in model.towers else None
        )
        embed(model, among, place, overrides, tower_for(model, among, other, overrides, "right"))
    if (stored := Stored.at(Location.of(place))) is None:
        raise InputError(f"{place} is damaged, or holds no embeddings.")
    return stored


def _with_texts(
    results: list[dict[str, Any]], model: Model, data: Data, overrides: Overrides
) -> list[dict[str, Any]]:
    """Embeddings hold no text, so it is looked up in the data, by ids that don't repeat."""
    if model.tower.kind != "text":
        return results
    config, reader = reading_for(model, data, overrides)
    texts: dict[str, list[Any]] = {each["id"]: [] for each in results}
    with scratch_folder() as folder:
        parts = list_parts(open_sources(data, config, reader), folder)
        for item in (item for part in parts for item in part if item.id in texts):
            texts[item.id].append(item.value)
    shown = {name: {"text": str(found[0])} for name, found in texts.items() if len(found) == 1}
    return [each | shown.get(each["id"], {}) for each in results]


def _check_origin(stored: Stored, encoder: Model, uri: str) -> None:
    """Cosines between two models' embeddings mean nothing."""
    origin = stored.origin
    if origin.weights:
        is_own = origin.weights in {encoder.side(name).digest for name in encoder.towers}
    else:
        is_own = origin.model == uri or not uri.startswith("models:/")
    if not is_own:
        raise InputError(
            f"{stored.files[0]} was made by {origin.model}, and not by {uri}. "
            "Search with that model, or embed the data again."
        )


def _embedded(encoder: Model, query: str, tower: str | None, origin: Origin) -> NDArray[Any] | None:
    """None if no tower takes it. A file comes before a text and, of two towers that would do,
    the one that did not make the stored embeddings."""
    stored_by = origin.tower or next(iter(encoder.towers))
    sides = {name: encoder.side(name) for name in ([tower] if tower else encoder.towers)}
    items = {name: side.tower.modality.from_query(query) for name, side in sides.items()}
    if not (takers := [name for name, item in items.items() if item is not None]):
        return None
    name = min(takers, key=lambda name: (isinstance(items[name], str), name == stored_by))
    return sides[name].embed([items[name]])


def nearest_records(
    vector: NDArray[Any], tables: Iterable[pa.Table], k: int
) -> tuple[list[dict[str, Any]], int]:
    """The best `k`, and how many there were. One row group is held at a time."""
    best: list[dict[str, Any]] = []
    records = 0
    for table in tables:
        records += len(table)
        best = sorted([*best, *_best_in(table, vector, k)], key=lambda x: -x["similarity"])[:k]
    return best, records


def _best_in(table: pa.Table, vector: NDArray[Any], k: int) -> Iterator[dict[str, Any]]:
    (cosines,), (rows,) = Index(vectors_of(table)).search(vector, k)
    order = np.argsort(rows)  # So that equals stay in the input's order.
    named = table.select(["id", "label"]).take(rows[order]).to_pylist()
    for record, cosine in zip(named, cosines[order].tolist(), strict=True):
        yield record | {"similarity": cosine}
