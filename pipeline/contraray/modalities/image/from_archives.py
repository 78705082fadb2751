"""Images in zip and tar archives, WebDataset shards included. Nothing is unpacked to disk."""

import contextlib
import gzip
import json
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from contraray.errors import BadRecord, InputError
from contraray.modalities.image.records import SUFFIXES
from contraray.modalities.image.references import check_size
from contraray.reading import limits
from contraray.reading.cells import as_text
from contraray.reading.columns import LABEL_NAMES
from contraray.reading.files import is_clutter, opened, splits_and_classes
from contraray.reading.sources import Item, Part, parts_of
from contraray.storage import Location

ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_UNREADABLE = (".heic", ".heif", ".jxl", ".svg", ".dng", ".cr2", ".nef", ".arw", ".dcm", *ARCHIVES)
"""Members that hold images, and are listed as skipped, so that none is lost unnoticed."""
_LARGEST_SIDECAR = 16 << 20
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    gzip.BadGzipFile,
    UnicodeError,
    RuntimeError,
    pa.ArrowInvalid,
)

Member = tarfile.TarInfo | zipfile.ZipInfo
Archive = tarfile.TarFile | zipfile.ZipFile


def archive_parts(file: Location, label_key: str | None, images_per_part: int) -> list[Part]:
    members: dict[str, list[Member]] = {}
    labels: dict[str, str | None] = {}
    unreadable = []
    with _open(file) as archive:
        for name, member in _members(file, archive):
            stem, dot, suffix = name.rpartition(".")
            if is_clutter(name):
                continue
            if (dot + suffix).lower() in SUFFIXES:
                members.setdefault(name, []).append(member)
            elif name.lower().endswith(_UNREADABLE):
                unreadable.append(name)
            elif suffix.lower() in ("cls", "json") and _size(member) <= _LARGEST_SIDECAR:
                label = _sidecar_label(suffix.lower(), _read(archive, member), label_key)
                labels[stem] = labels.get(stem) or label
    if not members:
        raise InputError(f"{file} holds no images.")
    items = [
        Item(name, member, labels.get(name.rpartition(".")[0]) or folder, split)
        for name, (split, folder) in zip(members, splits_and_classes(list(members)), strict=True)
        for member in members[name]
    ]
    # A compressed tar can only be read from its start, so cutting it up would repeat the work.
    size = images_per_part if file.name.lower().endswith((".zip", ".tar")) else len(items)
    stems = {name.rpartition(".")[0] for name in members}  # A camera may save a photo twice.
    reason = BadRecord("this kind of file is not read in an archive")
    skipped = [Item(name, reason) for name in unreadable if name.rpartition(".")[0] not in stems]
    return parts_of(items, size, partial(_items, file)) + parts_of(skipped, images_per_part)


def _items(file: Location, items: list[Item]) -> Iterator[Item]:
    with _open(file) as archive:
        for item in items:
            try:
                yield item._replace(value=_read(archive, item.value))
            except BadRecord as error:
                yield item._replace(value=error)
            except (zipfile.BadZipFile, zlib.error) as error:  # A zip's members stand alone.
                yield item._replace(value=BadRecord(f"it is damaged: {error}"))


@contextlib.contextmanager
def _open(file: Location) -> Iterator[Archive]:
    try:
        with opened(file) as stream:
            is_zip = file.name.lower().endswith(".zip")
            with zipfile.ZipFile(stream) if is_zip else tarfile.open(fileobj=stream) as archive:
                yield archive
    except _DAMAGE as error:
        raise InputError(f"{file} can't be read as an archive: {error}") from error


def _members(file: Location, archive: Archive) -> Iterator[tuple[str, Member]]:
    if isinstance(archive, zipfile.ZipFile):
        limits.check_zip(file, archive)
        yield from ((info.filename, info) for info in archive.infolist() if not info.is_dir())
        return
    packed, expanded = file.info().size, 0
    for info in archive:  # Each is checked before it has to be decompressed to reach the next.
        expanded += tarfile.BLOCKSIZE + info.size
        limits.check_expansion(file, packed, expanded)
        if not info.isdir():  # A name that is not UTF-8 must still do as an id.
            name = info.name.encode(errors="surrogateescape").decode(errors="backslashreplace")
            yield name.removeprefix("./"), info


def _size(member: Member) -> int:
    return member.file_size if isinstance(member, zipfile.ZipInfo) else member.size


def _read(archive: Any, member: Member) -> bytes | None:
    check_size(_size(member))
    if isinstance(member, zipfile.ZipInfo):
        with archive.open(member) as stream:
            return stream.read(member.file_size + 1)  # However much its data would expand to.
    try:
        stream = archive.extractfile(member)
    except (KeyError, RecursionError):  # A link to something outside the archive, or to itself.
        return None
    return stream.read() if stream else None


def _sidecar_label(suffix: str, content: bytes | None, key: str | None) -> str | None:
    if suffix == "cls":
        return as_text(content)
    try:
        fields = json.loads(content or b"")
    except (
        ValueError,
        RecursionError,
    ):  # Archives hold JSON for many purposes; only labels matter here.
        return None
    names = [key] if key else LABEL_NAMES
    if not isinstance(fields, dict):
        return None
    return next((as_text(fields[name]) for name in names if name in fields), None)
