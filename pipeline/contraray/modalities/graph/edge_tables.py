"""Finding the columns of a table of edges, for one graph or many."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.modalities.graph.records import FIELDS
from contraray.modalities.protocols import Preprocessing
from contraray.reading.cells import as_texts
from contraray.reading.columns import END_NAMES, USER_NAMES, find_column, plain, usual_column
from contraray.reading.features import Features, numeric_columns

EDGE_LISTS = (".edges", ".edgelist")
GRAPH_NAMES = ("graph_id", "graph")
COLUMN_SETTINGS = {f"{job}_column" for job in ("id", "label", "source", "target", "weight")}
"""Those that a model keeps, as the `data` of its preprocessing."""
_ITEM_NAMES = ("item_id", "item", "movie_id", "movie", "product_id", "product", "iid")
_WEIGHT_NAMES = ("weight", "edge_weight")
_LONGEST_ID = 100
_USERS_COMPARED = 1_000_000


@dataclass(frozen=True)
class EdgeColumns:
    source: str
    target: str
    weight: Features
    features: Features
    rivals: list[str] = field(default_factory=list)
    """Other columns that could as well be the target."""

    @staticmethod
    def of(
        file: object, head: pa.Table, settings: Data, trained_weight: str | None = None
    ) -> "EdgeColumns | None":
        """None if it is not a table of edges."""
        names = head.schema.names
        chosen = settings.source_column, settings.target_column
        if not _has_all(head, chosen):
            return None
        if any(chosen):
            source = find_column(file, names, "data.source_column", chosen[0], _firsts())
            target = find_column(file, names, "data.target_column", chosen[1], _seconds())
            ends = [source, target] if source and target else []
        else:
            ends = _usual_ends(file, head)
        if not ends:
            return None
        usual = [*filter(None, [trained_weight]), *_WEIGHT_NAMES]
        weight = find_column(file, names, "data.weight_column", settings.weight_column, usual)
        features = usual_column(names, [*FIELDS["edge_attr"], "features"])
        weights, values = (Features.named(file, head, [n] if n else []) for n in (weight, features))
        return EdgeColumns(ends[0], ends[1], weights, values, ends[2:])

    @property
    def settings(self) -> dict[str, str]:
        """What a model remembers. A column's number says nothing of another table."""
        names = {"source_column": self.source, "target_column": self.target}
        if self.weight.sources:
            names["weight_column"] = self.weight.names[0]
        return {key: name for key, name in names.items() if not name.isdecimal()}

    def check(self, file: object, head: pa.Table, needed_weight: str | None) -> None:
        """Refuse what would be read by a guess. It is still a table of edges, for detection."""
        if self.rivals:
            raise InputError(
                f'{file} may link "{self.source}" to any of: {self.target}, '
                f"{', '.join(self.rivals)}.\n"
                "Pass --set data.target_column=NAME, or --set modality=NAME if it is no graph."
            )
        if not needed_weight or self.weight.sources:
            return
        taken = [self.source, self.target, *self.features.columns]
        taken.append(usual_column(head.schema.names, GRAPH_NAMES) or "")
        if spare := numeric_columns(head[:200], taken):
            raise InputError(
                f'{file} has no column "{needed_weight}", the weights that the encoder was trained '
                f"on.\nPass --set data.weight_column={spare[0]} or, for no weights, remove it."
            )

    def lists_users(self, tables: Iterable[pa.Table]) -> bool:
        """Whether each user has one row, as in a table of customers. The first rows can't tell:
        in a shuffled log of many users, none of them may repeat."""
        if not self.starts_at_users:
            return False
        seen, rows = set[str](), 0
        for table in tables:
            users = as_texts(table[self.source]).drop_null().to_pylist()
            seen.update(users)
            rows += len(users)
            if len(seen) < rows or rows > _USERS_COMPARED:
                break
        return len(seen) == rows > 2

    @property
    def starts_at_users(self) -> bool:
        return usual_column([self.source], USER_NAMES) is not None

    def ends(self, file: object, table: pa.Table) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        source, target = as_texts(table[self.source]), as_texts(table[self.target])
        if source.null_count or target.null_count:
            raise InputError(f'{file} has an edge with no "{self.source}" or "{self.target}".')
        return source, target

    def weights(self, file: object, table: pa.Table) -> NDArray[np.float32]:
        if not self.weight.sources:
            return np.ones(len(table), np.float32)
        weights = self.weight.matrix(table, file)[:, 0]
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError(f'{file} has a "{self.weight.names[0]}" that is missing or negative.')
        return weights


def trained_columns(trained: Preprocessing | None) -> dict[str, str]:
    """The columns that a model was trained on, under the names of their settings."""
    return {key: name for key, name in (trained or {}).get("data", {}).items() if name}


def for_headers(settings: Data, known: Mapping[str, str]) -> Data:
    """To parse tables with: a model's names show a row to be a header, as they did in training."""
    names = {k: name for k, name in known.items() if not (getattr(settings, k) or name.isdecimal())}
    return settings.model_copy(update=names)


def remembered(
    settings: Data, known: Mapping[str, str], keys: Sequence[str], heads: Iterable[pa.Table]
) -> Data:
    """With a model's columns for those `keys` that are unset, if one table has them together."""
    names = {key: getattr(settings, key) or known.get(key) for key in keys}
    is_there = any(_has_all(head, names.values()) for head in heads)
    return settings.model_copy(update=names) if is_there else settings


def find_edges[File](
    heads: Mapping[File, pa.Table], settings: Data, known: Mapping[str, str]
) -> dict[File, EdgeColumns]:
    """The tables of edges among these, by a model's `known` columns where they have them."""
    settings = remembered(settings, known, ["source_column", "target_column"], heads.values())
    weight = known.get("weight_column")
    found = {file: EdgeColumns.of(file, head, settings, weight) for file, head in heads.items()}
    return {file: columns for file, columns in found.items() if columns}


def edges_note(trained: Preprocessing) -> tuple[str, ...]:
    """Ends under any names but the plainest were a choice, so users are told which they are."""
    known = trained_columns(trained)
    source, target, weight = (known.get(f"{job}_column") for job in ("source", "target", "weight"))
    if not (source and target) or (source, target) == END_NAMES[0]:
        return ()
    weighted = f", weighted by {weight}" if weight else ""
    return (f"Its edges join the columns {source} and {target}{weighted}.",)


def _has_all(head: pa.Table, names: Iterable[str | None]) -> bool:
    return all(usual_column(head.schema.names, [name]) for name in names if name)


def _firsts() -> list[str]:
    return [*(first for first, _ in END_NAMES), *USER_NAMES]


def _seconds() -> list[str]:
    return [*(second for _, second in END_NAMES), *_ITEM_NAMES]


def _usual_ends(file: object, head: pa.Table) -> list[str]:
    """The source, then each column that may be the target."""
    names = head.schema.names
    pairs = [[usual_column(names, [a]), usual_column(names, [b])] for a, b in END_NAMES]
    if user := usual_column(names, USER_NAMES):
        ids = [name for name in names if name != user and plain(name).endswith("id")]
        ids = [name for name in ids if plain(name) != "id"]
        item = usual_column(names, _ITEM_NAMES)
        pairs.append([user, *([item] if item or not ids else ids)])
    is_list = len(names) == 2 and all(map(str.isdecimal, names))
    if is_list and (str(file).lower().endswith(EDGE_LISTS) or _cells(head, names, str.isdecimal)):
        pairs.append([*names])
    for first, second, *rivals in pairs:
        if first and second and _cells(head, [first, second], _could_be_an_id):
            return [first, second, *filter(None, rivals)]
    return []


def _could_be_an_id(cell: str) -> bool:
    """`source` and `target` are also what a table of translations calls its columns."""
    return len(cell) <= _LONGEST_ID and cell.count(" ") < 5


def _cells(head: pa.Table, names: list[str], test: Callable[[str], bool]) -> bool:
    cells = (cell for name in names for cell in head[name].drop_null().to_pylist())
    return all(not isinstance(cell, list | dict) and test(str(cell).strip()) for cell in cells)
