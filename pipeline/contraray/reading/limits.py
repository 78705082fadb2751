"""How large an input may be. Each limit is checked before the memory is spent."""

import functools
import re
import zipfile
from collections.abc import Iterator

from contraray.errors import InputError
from contraray.storage import Location

LONGEST_TEXT = 64 << 20
"""Characters in a text, or in a line or row of a text file."""
LARGEST_IMAGE_FILE = 1 << 30
MOST_PIXELS = 178_956_970
"""Pillow's own default, which any other library in the process may switch off."""
FREE_EXPANSION = 2 << 30
"""Any file may expand to this many bytes, and a larger one to `MOST_EXPANSION` times its size."""
MOST_EXPANSION = 200
MOST_CELLS = 100_000_000
_FIRST_SHEET = "xl/worksheets/sheet1.xml"
_FAR = re.compile(rb' r="(?:[A-Z]{3}|[A-Z]+\d{6})')
"""A sheet that ends by ZZ99999 is within the limit, and this is quicker to look for."""
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,9})(\d{1,12})"[^<>]*(?<!/)>\s*<(?!/)')


def check_expansion(file: object, packed: int, expanded: int) -> None:
    if expanded > max(FREE_EXPANSION, MOST_EXPANSION * packed):
        raise InputError(
            f"{file} has {packed:,} bytes and expands to {expanded:,} or more. The limit is "
            f"{FREE_EXPANSION >> 30} GiB or {MOST_EXPANSION} times its size, whichever is more.\n"
            "If you trust it, store it uncompressed."
        )


def check_sheet(file: Location, archive: zipfile.ZipFile) -> None:
    """A sheet is held as a full grid, so one stray cell far away could take terabytes. The extent
    that it states won't do: it may be missing, and it counts cells that are only styled."""
    if _FIRST_SHEET not in archive.namelist() or not any(map(_FAR.search, _pieces(archive))):
        return
    column, row = b"A", 1
    for cells in filter(None, map(_FILLED_CELL.findall, _pieces(archive))):
        letters, numbers = map(set, zip(*cells, strict=True))
        column = max(column, *letters, key=lambda each: (len(each), each))
        row = max(row, *map(int, numbers))
    columns = functools.reduce(lambda count, letter: 26 * count + letter - 64, column, 0)
    if columns * row > MOST_CELLS:
        raise InputError(
            f"{file} reaches to the cell {column.decode()}{row}, and the limit is "
            f"{MOST_CELLS:,} cells. Delete what lies outside the table, or save it as CSV."
        )


def _pieces(archive: zipfile.ZipFile) -> Iterator[bytes]:
    """Of the first sheet. They overlap, so that each tag is whole in one."""
    with archive.open(_FIRST_SHEET) as sheet:
        text = b""
        while more := sheet.read(1 << 20):
            yield (text := text[-1000:] + more)


def check_zip(file: Location, archive: zipfile.ZipFile) -> None:
    """Python bounds what a read expands to only for Deflate, so other members could lie."""
    for info in archive.infolist():
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(
                f"{file} holds {info.filename} with a compression other than Deflate, the usual "
                "one. Unpack it, or zip it again."
            )
    check_expansion(file, file.info().size, sum(info.file_size for info in archive.infolist()))
