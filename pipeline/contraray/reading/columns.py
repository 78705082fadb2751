"""Which column of a table holds what."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.reading.cells import as_label, as_text, filled_rows
from contraray.reading.files import SPLITS
from contraray.reading.sources import Item

LABEL_NAMES = ("label", "labels", "class", "category", "target", "y", "fine_label", "标签", "类别")
IMAGE_NAMES = (
    *("image", "img", "image_path", "img_path", "path", "file_path", "filepath"),
    *("file_name", "filename", "file", "image_url", "url", "uri"),
)
NODE_NAMES = ("node_id", "node", "id")
END_NAMES = (
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("u", "v"), ("head", "tail")),
    *(("source_id", "target_id"), ("src_id", "dst_id"), ("from_id", "to_id")),
    *(("node_1", "node_2"), ("id_1", "id_2"), ("start", "end"), ("source", "destination")),
)
USER_NAMES = ("user_id", "user", "customer_id", "customer", "uid")
TEXT_NAMES = (
    *("text", "sentence", "content", "review", "body", "document", "tweet", "comment", "message"),
    *("文本", "内容", "正文", "句子", "评论"),
)
PAIR_NAMES = (
    *(("anchor", "positive"), ("query", "positive"), ("query", "passage"), ("query", "document")),
    *(("query", "answer"), ("question", "answer"), ("sentence1", "sentence2"), ("sent0", "sent1")),
    *(("text1", "text2"), ("text_a", "text_b"), ("left", "right"), ("source", "target")),
    *(("image", "caption"), ("image", "text"), ("问题", "答案")),
)
SCORE_NAMES = ("score", "similarity", "similarity_score")


def plain(name: str) -> str:
    """`User ID`, `userId` and `user_id` are one name."""
    return re.sub(r"[\s_-]", "", name.lower())


_KNOWN = {
    plain(name)
    for names in (
        LABEL_NAMES,
        IMAGE_NAMES,
        NODE_NAMES,
        USER_NAMES,
        TEXT_NAMES,
        *END_NAMES,
        *PAIR_NAMES,
    )
    for name in names
    if len(name) > 1
}


def chosen_names(settings: Data) -> list[str]:
    """The columns that the user has named."""
    return [name for key, name in settings if key.endswith("_column") and name]


def is_known_name(cell: str, settings: Data) -> bool:
    """Whether a cell shows its row to be a header."""
    chosen = map(plain, chosen_names(settings))
    return plain(cell) in _KNOWN or (not cell.isdecimal() and plain(cell) in chosen)


def usual_column(names: Sequence[str], usual: Sequence[str]) -> str | None:
    by_plain_name = {plain(name): name for name in names}
    return next(filter(None, (by_plain_name.get(plain(name)) for name in usual)), None)


def label_names(names: Sequence[str]) -> list[str]:
    """The usual ones, for a table with these columns. Between `x` and `z`, `y` is a coordinate."""
    is_coordinate = ",x,y,z," in f",{','.join(map(plain, names))},"
    return [name for name in LABEL_NAMES if not (name == "y" and is_coordinate)]


def column_groups(chosen: str, names: Sequence[str]) -> list[list[str]]:
    """`a,b` takes a text from each column, and `a+b` joins them into one."""
    return [[chosen]] if chosen in names else [each.split("+") for each in chosen.split(",")]


def has_columns(names: Sequence[str], chosen: str) -> bool:
    """Whether a setting that suited one table suits this one. A column's number says nothing."""
    wanted = [name for group in column_groups(chosen, names) for name in group]
    return all(usual_column(names, [name]) and not name.isdecimal() for name in wanted)


def is_named_as_ids(name: str) -> bool:
    """Such as `customer_id` or `PassengerId`."""
    return bool(re.search(r"[\s_-](?i:id)$|[a-z]I[dD]$|[编序]号$", name))


def find_column(
    file: object, names: Sequence[str], setting: str, chosen: str | None, usual: Sequence[str]
) -> str | None:
    """The column that `setting` chose, else the first with a `usual` name, in any letter case."""
    if chosen is None:
        return usual_column(names, usual)
    if found := chosen if chosen in names else usual_column(names, [chosen]):
        return found
    raise InputError(
        f'{file} has no column "{chosen}". It has: {", ".join(names)}.\nPass --set {setting}=NAME'
    )


@dataclass(frozen=True)
class Columns:
    """Where a table keeps the things that any record may have."""

    id: str | None
    label: str | None
    split: str | None
    group: str | None
    class_names: list[str]

    @staticmethod
    def of(
        file: object,
        schema: pa.Schema,
        settings: Data,
        taken: Sequence[str] = (),
        usual_ids: Sequence[str] = ("id",),
    ) -> "Columns":
        names = [name for name in schema.names if name not in taken]
        label = find_column(
            file, names, "data.label_column", settings.label_column, label_names(names)
        )
        group = label
        if settings.group_column != "label":
            group = find_column(file, names, "data.group_column", settings.group_column, ())
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        return Columns(
            find_column(file, names, "data.id_column", settings.id_column, usual_ids),
            label,
            usual_column(names, ["split"]),
            group,
            features.get("info", {}).get("features", {}).get(label, {}).get("names", []),
        )

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.id, self.label, self.split, self.group])))

    def items(self, table: pa.Table, values: Iterable[Any], first: int) -> Iterator[Item]:
        """One for each row that is not empty, named by its number where the table gives no id."""
        cells = (
            table[name].to_pylist() if name else [None] * len(table)
            for name in (self.id, self.label, self.split, self.group)
        )
        items = map(self._item, range(first, first + len(table)), values, *cells)
        return itertools.compress(items, filled_rows(table).tolist())

    def item(self, row: Mapping[Any, Any], value: Any, number: int) -> Item:
        names = self.id, self.label, self.split, self.group
        return self._item(number, value, *map(row.get, names))

    def _item(self, number: int, value: Any, name: Any, label: Any, split: Any, group: Any) -> Item:
        given = as_text(name)
        split = split and SPLITS.get((as_text(split) or "").lower())
        label, group = self._label(label), as_text(group)
        return Item(given or str(number), value, label, split or None, group, given is not None)

    def _label(self, cell: Any) -> str | None:
        if self.class_names and isinstance(cell, int):  # Hugging Face stores "unknown" as -1.
            return self.class_names[cell] if 0 <= cell < len(self.class_names) else None
        return as_label(cell)


def only_label(table: pa.Table, taken: Sequence[str]) -> str | None:
    """In a table with no header, the one column left over, if its values repeat."""
    names = table.schema.names
    rest = [name for name in names if name not in taken]
    is_label = len(rest) == 1 and all(map(str.isdecimal, names))
    return rest[0] if is_label and len(table[rest[0]].unique()) < len(table) else None


def text_columns(head: pa.Table, settings: Data) -> list[str]:
    """The columns that read as prose: longer than a name or two and, if any is, mostly distinct."""
    prose, distinct = [], []
    for name in head.schema.names:
        cells = [cell for cell in head[name].to_pylist() if isinstance(cell, str) and cell.strip()]
        wordy = [c for c in cells if len(c.encode()) >= 12 and (" " in c or not c.isascii())]
        has_a_job = name in (settings.id_column, settings.label_column, settings.group_column)
        if 2 * len(wordy) > len(cells) and not (has_a_job or usual_column([name], LABEL_NAMES)):
            prose.append(name)
            distinct += [name] * (2 * len(set(wordy)) > len(cells))
    return distinct or prose
