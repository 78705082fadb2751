"""Labels that lie in a table of their own, and are joined to records by id."""

from collections.abc import Sequence

import pyarrow as pa

from contraray.config.settings import Data
from contraray.errors import InputError
from contraray.reading import tables
from contraray.reading.cells import as_label, as_text
from contraray.reading.columns import IMAGE_NAMES, LABEL_NAMES, NODE_NAMES, find_column
from contraray.storage import Location

_ID_NAMES = ("id", *NODE_NAMES, "graph_id", *IMAGE_NAMES)


class LabelFile:
    def __init__(self, file: Location, settings: Data, sources: Sequence[str] = ()) -> None:
        """Where several `sources` put their names before their ids, the file may leave them out."""
        if not file.info().is_file:
            raise InputError(f"The labels, {file}, are not a file.")
        table = tables.read_table(file, settings)
        ids, labels = (table[name].to_pylist() for name in _columns(file, table, settings))
        self.file = file
        self.labels: dict[str, str] = {}
        for name, label in zip(map(as_text, ids), map(as_label, labels), strict=True):
            if name and label and self.labels.setdefault(name, label) != label:
                raise InputError(
                    f'{file} gives "{name}" two labels, "{self.labels[name]}" and "{label}". '
                    "Write several tags in one cell, as a|b."
                )
        if not self.labels:
            raise InputError(f"{file} holds no labels.")
        self._sources = set(sources) if len(sources) > 1 else set()
        self._used: dict[str, str] = {}

    def join(self, records: pa.Table) -> pa.Table:
        """Its labels replace the records' own."""
        labels = pa.array(map(self._label, records["id"].to_pylist()), pa.string())
        return records.set_column(records.schema.get_field_index("label"), "label", labels)

    def _label(self, record: str) -> str | None:
        source, _, rest = record.partition("/")
        name = rest if record not in self.labels and source in self._sources else record
        if name in self.labels and self._used.setdefault(name, record) != record:
            raise InputError(
                f'"{name}" in {self.file} could be "{self._used[name]}" or "{record}". '
                "Write its ids in full."
            )
        return self.labels.get(name)

    def unjoined(self, data: str, example: object) -> InputError:
        return InputError(
            f'No id in {self.file} is in {data}. Its ids look like "{next(iter(self.labels))}", '
            f'and the records\' like "{example}".'
        )

    @property
    def notes(self) -> list[str]:
        """Once it has met every record."""
        if not (left := [name for name in self.labels if name not in self._used]):
            return []
        return [f'{len(left):,} id(s) in {self.file.name} match no record, such as "{left[0]}".']


def _columns(file: Location, table: pa.Table, settings: Data) -> tuple[str, str]:
    """By their names. Of two columns, the one that has no telling name is the other's partner."""
    names = table.schema.names
    usual_ids = [*filter(None, [settings.id_column]), *_ID_NAMES]
    label = find_column(file, names, "data.label_column", settings.label_column, LABEL_NAMES)
    ids = find_column(file, [name for name in names if name != label], "", None, usual_ids)
    if len(names) == 2:
        ids = ids or next(name for name in names if name != label)
        label = label or next(name for name in names if name != ids)
    if not (ids and label):
        what = "label" if ids else "id"
        raise InputError(
            f"{file} has no column of {what}s. It has: {', '.join(names)}.\n"
            f"Pass --set data.{what}_column=NAME"
        )
    return ids, label
