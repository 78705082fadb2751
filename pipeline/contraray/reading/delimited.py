"""Tables with separators, through DuckDB. A cell stays as it was typed.

DuckDB finds title rows, widths and headers, and parses. Left to choose the separator too, it reads
a file with one uneven row as a single column, and cuts `1,5;2,5` at its commas. So it is asked
about each separator in turn, and the answer that leaves the fewest rows uneven is taken.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from contraray.config.settings import Data
from contraray.reading import limits
from contraray.reading.columns import chosen_names, is_known_name
from contraray.reading.headers import header_row

_SELDOM_IN_TEXT = ("\t", "_!_")
_NO_SEPARATOR = "\x1f"
_LAST_LINE = '\x1e"\x1e'
"""DuckDB drops a quote that is open at the file's end, rows and all. This makes it a bad row."""
_ROWS_JUDGED = 200

OnBadRow = Callable[[int, str], None]
"""It is given a line's number, and why that row can't be read."""


@dataclass(frozen=True)
class Layout:
    separator: str
    escape: str
    """What comes before a quote within quotes. Empty if quotes are ordinary characters."""
    width: int = 1
    skip: int = 0
    """Lines of titles."""
    header: int | None = None
    """Its row, after those."""
    names: tuple[str, ...] = ()
    is_unclear: bool = False
    """Whether its first line may be a title, a short row, or a header with too few names."""

    def options(self, path: Path) -> str:
        longest = min(path.stat().st_size, 4 * limits.LONGEST_TEXT) + 1024
        quote = '"' if self.escape else ""
        return (
            f"{_sql(path)}, delim = {_sql(self.separator)}, quote = '{quote}', "
            f"escape = '{self.escape}', comment = '', compression = 'none', parallel = false, "
            f"max_line_size = {longest}, buffer_size = {longest + 1024}"
        )

    def scan(self, path: Path, options: str) -> str:
        columns = ", ".join(f"'{place + 1}': 'VARCHAR'" for place in range(self.width))
        return (
            f"FROM read_csv({self.options(path)}, auto_detect = false, header = false, "
            f"skip = {self.skip}, columns = {{{columns}}}, {options})"
        )


def find_layout(
    database: Any, sample: Path, chosen: str | None, is_prose: bool, settings: Data
) -> Layout | None:
    """None unless a separator was chosen, gives known names, or leaves few rows uneven."""
    text, best, fewest = sample.read_text("utf-8"), None, math.inf
    first = text.lstrip().partition("\n")[0].strip()
    separators, uneven = [*_SELDOM_IN_TEXT, ";", ",", "|"], 0.25
    if chosen:
        separators, uneven = [chosen], math.inf
    elif is_prose:
        separators, uneven = [each for each in _SELDOM_IN_TEXT if each in first], 0.1
    for start, leniently in _attempts(text, separators):
        if best and best.header is not None and start.skip > best.skip + best.header:
            continue  # A header's width stands.
        if (layout := _sniffed(database, sample, start, leniently, settings)) is None:
            continue
        rows, short, long = _count(database, sample, layout)
        is_even = short + long * (layout.separator not in _SELDOM_IN_TEXT) <= uneven * rows
        is_even &= not (layout.skip and (rows < 2 or is_known_name(first, settings)))
        is_named = any(is_known_name(name, settings) for name in layout.names)
        if (is_named or is_even) and layout.skip + short + long < fewest:
            best, fewest = layout, layout.skip + short + long
        if not fewest:
            break
    if best and best.is_unclear and settings.header is not False:
        raise duckdb.InvalidInputException(
            f"its first line has fewer cells than the {best.width} below it. Give each column a "
            "name, or set data.header=false. If it is one column, set data.separator='|'."
        )
    return best


def _attempts(text: str, separators: Sequence[str]) -> Iterator[tuple[Layout, bool]]:
    """The likeliest first, and whether uneven rows are allowed. DuckDB then takes the width of
    the first line that it is given, which may itself have a stray tab."""
    for separator in (each for each in separators if each in text):
        is_seldom = separator in _SELDOM_IN_TEXT  # Such files are seldom quoted, and have quotes.
        escapes = [*(["", '"'] if is_seldom else ['"', ""]), *["\\"] * ('\\"' in text)]
        above = text.count("\n", 0, text.index(separator))
        for escape in escapes if '"' in text else escapes[:1]:
            yield Layout(separator, escape), False
            for skip in range(above, above + 1 + is_seldom):
                yield Layout(separator, escape, skip=skip), True


def one_column(database: Any, sample: Path, settings: Data) -> Layout:
    return _with_header(database, sample, Layout(_NO_SEPARATOR, '"'), True, settings)


def read(
    database: Any, path: Path, layout: Layout, settings: Data, rows: int, on_bad: OnBadRow
) -> Iterator[pa.Table]:
    """A short row is filled with empty cells. A long one may have its cells in the wrong columns,
    so it is a bad row, unless the user has named columns by their places."""
    with path.open("a", encoding="utf-8", newline="") as file:
        print(_LAST_LINE, file=file)
    layout = _best_quoting(database, path, layout)
    by_place = layout.header is None and not layout.escape and chosen_names(settings)
    options = f"null_padding = true, store_rejects = true, strict_mode = {not by_place}"
    query = f"""{layout.scan(path, options)} WHERE "1" IS DISTINCT FROM '{_LAST_LINE}'"""
    reader = database.sql(query).to_arrow_reader(rows + (layout.header or 0))
    tables = itertools.chain([next(reader, reader.schema.empty_table())], reader)
    for number, table in enumerate(map(pa.table, tables)):
        if number == 0 and layout.header is not None:
            table = table.slice(layout.header + 1)
        yield (table if layout.escape else _unquoted(table)).rename_columns(layout.names)
    for line, kinds, text in _rejected(database):
        if kinds == ["TOO MANY COLUMNS"]:
            on_bad(line, f"it has more cells than the table's {layout.width}")
        elif "\n" not in text:
            on_bad(line, "it has a quote within quotes that is not doubled")
        else:  # There is no telling how many rows it took with it.
            raise duckdb.InvalidInputException(
                f"a quote on line {line:,} is not closed where its cell ends: {text[:60]!r}"
            )


def _sql(value: object) -> str:
    return str(duckdb.ConstantExpression(str(value)))


def _rejected(database: Any) -> list[tuple[int, list[str], str]]:
    """The last scan's bad rows: each one's line, faults and text."""
    found = database.sql(
        "SELECT line, list(DISTINCT error_type::TEXT), trim(any_value(csv_line), chr(10)) "
        "FROM reject_errors GROUP BY line ORDER BY line"
    ).fetchall()
    database.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
    return [row for row in found if row[2] != _LAST_LINE]


def _sniffed(
    database: Any, sample: Path, layout: Layout, leniently: bool, settings: Data
) -> Layout | None:
    more = f", ignore_errors = true, skip = {layout.skip}" if leniently else ""
    try:
        ((width, skip, has_header),) = database.sql(
            f"SELECT len(Columns), SkipRows, HasHeader "
            f"FROM sniff_csv({layout.options(sample)}{more})"
        ).fetchall()
    except duckdb.InvalidInputException:
        return None
    if width == 1:
        return None
    found = _with_header(
        database, sample, replace(layout, width=width, skip=skip), has_header, settings
    )
    if skip and found.header is None:  # Titles stand above a header; these lines are records.
        found = _with_header(database, sample, replace(found, skip=0), False, settings)
        if found.header is None:
            return replace(found, is_unclear=found.separator not in _SELDOM_IN_TEXT)
        return replace(found, is_unclear=found.names[-1] == str(width))
    return found


def _count(database: Any, path: Path, layout: Layout) -> tuple[int, int, int]:
    """How many rows there are, how many have too few cells, and how many have another fault."""
    query = f"SELECT count(*) {layout.scan(path, 'store_rejects = true')}"
    ((even,),) = database.sql(query).fetchall()
    faults = _rejected(database)
    short = sum(kinds == ["MISSING COLUMNS"] for _, kinds, _ in faults)
    other = sum(1 + text.count("\n") for _, kinds, text in faults if kinds != ["MISSING COLUMNS"])
    return even + short + other, short, other


def _best_quoting(database: Any, path: Path, layout: Layout) -> Layout:
    """A file's first quote may come long after its sample."""
    best, fewest = layout, math.inf
    for escape in dict.fromkeys([layout.escape, '"', ""]):
        uneven = sum(_count(database, path, replace(layout, escape=escape))[1:])
        if uneven < fewest:
            best, fewest = replace(layout, escape=escape), uneven
        if not fewest:
            break
    return best


def _unquoted(table: pa.Table) -> pa.Table:
    """Where quotes can't hold separators, a cell that is properly quoted still loses them."""
    for number, cells in enumerate(table.columns):
        if pc.any(pc.starts_with(cells, '"')).as_py():
            inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
            is_quoted = pc.match_substring_regex(cells, r'^"(?:[^"]|"")*"$')
            table = table.set_column(number, str(number + 1), pc.if_else(is_quoted, inner, cells))
    return table


def _with_header(
    database: Any, sample: Path, layout: Layout, sniffed: bool, settings: Data
) -> Layout:
    scan = layout.scan(sample, "null_padding = true, ignore_errors = true")
    first = database.sql(f"{scan} LIMIT {_ROWS_JUDGED}").fetchall()
    rows = [[(cell or "").strip().strip('"') for cell in row] for row in first]
    names = [str(place + 1) for place in range(layout.width)]
    if (header := header_row(rows, sniffed, settings)) is not None:
        cells, seen = [rows[header][0] or "index", *rows[header][1:]], {""}  # As pandas leaves it.
        for place, cell in enumerate(cells):
            names[place] = names[place] if cell in seen else cell
            seen.add(cell)
    return replace(layout, header=header, names=tuple(names))
