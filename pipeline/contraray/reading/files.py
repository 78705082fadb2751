"""Finding a source's files, and what their names say about splits and classes."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Sequence

from pyarrow import fs

from contraray.errors import InputError
from contraray.storage import Location

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini"}


def is_clutter(path: str) -> bool:
    """Whether a relative path is something that a file manager or editor left behind."""
    return any(
        (name.startswith(".") and name not in (".", "..")) or name.lower() in _CLUTTER
        for name in path.split("/")
    )


def find_files(root: Location) -> list[fs.FileInfo]:
    """The file at `root`, or the files below it in order of name. Links are followed."""
    info = root.info()
    if info.type == fs.FileType.NotFound:
        raise InputError(f"{root} does not exist.")
    return [info] if info.is_file else list(_walk(root, ()))


def files_in(root: Location) -> tuple[Location, dict[str, fs.FileInfo]]:
    """The folder that `root` is or lies in, and `find_files` by their paths from there."""
    found = find_files(root)
    base = root.parent if root.info().is_file else root
    return base, {info.path.removeprefix(f"{base.path}/"): info for info in found}


def _walk(folder: Location, above: tuple[str, ...]) -> Iterator[fs.FileInfo]:
    real = os.path.realpath(folder.path) if folder.is_local else folder.path
    if real in above:  # A link back to a folder that is being read.
        return
    for info in _entries(folder):
        if is_clutter(info.base_name):
            continue
        if info.type == fs.FileType.Directory:
            yield from _walk(folder.at(info.path), (*above, real))
        else:
            yield info


def _entries(folder: Location) -> list[fs.FileInfo]:
    """With links that lead nowhere, which Arrow leaves out: they may stand for records."""
    try:
        found = folder.entries()
    except UnicodeDecodeError as error:
        raise InputError(f"{error.object!r} has a name that is not UTF-8. Rename it.") from None
    except PermissionError as error:
        raise InputError(f"{folder} can't be read: {error}") from error
    if not folder.is_local:
        return found
    with os.scandir(folder.path) as listed:
        broken = {each.path for each in listed if each.is_symlink()} - {f.path for f in found}
    found += [fs.FileInfo(path, fs.FileType.NotFound) for path in broken]
    return sorted(found, key=lambda info: info.path) if broken else found


@contextlib.contextmanager
def opened(file: Location) -> Iterator[io.BufferedReader]:
    try:
        stream = file.open()
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{file} can't be opened: {error}") from error
    with io.BufferedReader(stream) as buffered:
        yield buffered


def stamp(info: fs.FileInfo) -> tuple[str, int | None, int | None]:
    return info.path, info.size, info.mtime_ns


def words(name: str) -> list[str]:
    return re.findall(r"t10k|idx\d|[^\W\d_]+|\d+", name.lower())


def split_in(name: str) -> str | None:
    """The split that a name such as `test-00001.parquet` or `x_train` points to, if just one."""
    found = {SPLITS[word] for word in words(name) if word in SPLITS}
    return found.pop() if len(found) == 1 else None


def split_of(path: str) -> str | None:
    """The split that a relative path's innermost telling name points to."""
    return next(filter(None, map(split_in, reversed(path.split("/")))), None)


def splits_and_classes(paths: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """The split and class that each relative path's folders name.

    A folder is a split only when there are both a training folder and another split's, since
    `train` and `valid` are also names of classes. Folders that all files share are no class.
    """
    folders = [tuple(path.split("/")[:-1]) for path in paths]
    distinct = set(folders)
    named = {SPLITS.get(name.lower()) for folder in distinct for name in folder} - {None}
    has_splits = "train" in named and len(named) > 1
    splits: dict[tuple[str, ...], str | None] = {}
    rest = {folder: list(folder) for folder in distinct}
    for folder in distinct if has_splits else ():
        if name := next((name for name in folder if name.lower() in SPLITS), None):
            splits[folder] = SPLITS[name.lower()]
            rest[folder].remove(name)
    shared = len(os.path.commonprefix(list(rest.values())))  # noqa: RUF071 (these are lists)
    return [(splits.get(f), rest[f][-1] if rest[f][shared:] else None) for f in folders]
