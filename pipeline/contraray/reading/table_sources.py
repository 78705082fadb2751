"""Sources that are one table, or a folder of tables, with a record in each row."""

import re
from collections.abc import Callable, Sequence

from pyarrow import fs

from contraray.errors import InputError
from contraray.reading.files import files_in, split_of, stamp
from contraray.reading.sources import Part, Source
from contraray.reading.tables import TABLES
from contraray.storage import Location

PartsOf = Callable[[Location, Location], list[Part]]
"""From a table, and the folder that `Source.parts` is given."""


def open_tables(
    places: Sequence[str],
    what: str,
    parts_of: PartsOf,
    other_suffixes: tuple[str, ...] = (),
    not_data: re.Pattern[str] | None = None,
) -> list[Source]:
    """Names such as `test.csv` mark splits only where some file is named for training: a lone
    `dev.txt` beside other files is more data."""
    listed = []
    for root in map(Location.of, places):
        base, files = files_in(root)
        used = [name for name in files if name.lower().endswith(TABLES + other_suffixes)]
        if not_data and not root.info().is_file:
            used = [name for name in used if not not_data.fullmatch(name)]
        if not used:
            kinds = ", ".join(TABLES + other_suffixes)
            raise InputError(f"{root} holds no {what}. These kinds of file are read: {kinds}.")
        listed.append((root, base, files, used))
    names = [f"{root.name}/{name}" for root, _, _, used in listed for name in used]
    has_splits = "train" in map(split_of, names)

    def source(
        root: Location, base: Location, files: dict[str, fs.FileInfo], used: list[str]
    ) -> Source:
        def parts(folder: Location) -> list[Part]:
            return [
                part.within(
                    f"{name}:" if len(used) > 1 else "",
                    split_of(f"{root.name}/{name}") if has_splits else None,
                )
                for name in used
                for part in parts_of(base / name, folder)
            ]

        stamps = [stamp(files[name]) for name in used]
        return Source(
            root.name,
            stamps,
            parts,
            [str(base / n) for n in files if n not in used],
            [base / n for n in used],
        )

    return [source(*each) for each in listed]
