"""Files at local paths or URIs. A file that is written here appears whole or not at all."""

import contextlib
import functools
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from contraray.environment import home
from contraray.errors import InputError, needing_room


@dataclass(frozen=True)
class Location:
    """A file or folder. It can be pickled, so tasks on other machines can open it."""

    filesystem: fs.FileSystem = field(compare=False)
    path: str
    scheme: str = ""

    @staticmethod
    def of(place: str | os.PathLike[str]) -> "Location":
        place = os.fspath(place)
        if "://" not in place:
            return Location(fs.LocalFileSystem(), os.path.abspath(Path(place).expanduser()))  # noqa: PTH100
        parts = urlsplit(place)
        filesystem, root = _connect(parts._replace(path="/").geturl())
        path = root.rstrip("/") + unquote(parts.path).rstrip("/")
        return Location(filesystem, path, f"{parts.scheme}://")

    def __str__(self) -> str:
        return self.path if self.is_local else self.scheme + self.path

    def __truediv__(self, name: str) -> "Location":
        return self.at(f"{self.path}/{name}")

    def at(self, path: str) -> "Location":
        """Another path on the same file system."""
        return Location(self.filesystem, path, self.scheme)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return self.at(self.path.rpartition("/")[0])

    @property
    def is_local(self) -> bool:
        return self.filesystem.type_name == "local"

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def entries(self) -> list[fs.FileInfo]:
        """What a folder holds, in order of name; nothing if there is no such folder."""
        selector = fs.FileSelector(self.path, allow_not_found=True)
        return sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    @contextlib.contextmanager
    def drafting(self) -> Iterator[Path]:
        """A local path whose file becomes this one only if the block ends well."""
        folder = Path(self.path).parent if self.is_local else Path(tempfile.gettempdir())
        draft = folder / f".{uuid.uuid4().hex}.tmp"
        with needing_room(f"in {folder} for {self.name}"), contextlib.ExitStack() as stack:
            folder.mkdir(parents=True, exist_ok=True)
            stack.callback(draft.unlink, missing_ok=True)
            draft.touch()
            mode = draft.stat().st_mode
            yield draft
            draft.chmod(mode)  # A writer may have put a private file in its place.
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            if self.is_local:
                draft.replace(self.path)
            else:  # An object store shows an upload only once it is complete.
                fs.copy_files(str(draft), self.path, destination_filesystem=self.filesystem)

    @contextlib.contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        with self.drafting() as draft, draft.open("wb") as file:
            yield file

    def write(self, content: bytes | pa.Buffer) -> None:
        with self.writing() as file:
            file.write(content)

    def read_json(self) -> Any:
        return json.loads(self.read())

    def write_json(self, content: Any) -> None:
        self.write(json.dumps(content, indent=1).encode())

    def delete_drafts(self) -> None:
        """What a killed process left of its writing, in a folder that has one writer."""
        for draft in Path(self.path).glob(".*tmp*") if self.is_local else ():
            draft.unlink(missing_ok=True)

    def delete(self) -> None:
        kind = self.info().type
        if kind == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path)
        elif kind == fs.FileType.File:
            self.filesystem.delete_file(self.path)


def storage_root(uri: str | None) -> Location:
    """Of the cache, runs and searches, from `storage.uri`."""
    return Location.of(uri or home())


@contextlib.contextmanager
def scratch_folder() -> Iterator[Location]:
    with tempfile.TemporaryDirectory() as folder:
        yield Location.of(folder)


@functools.cache
def _connect(root: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(root)
    except (pa.ArrowException, ValueError):
        scheme = urlsplit(root).scheme  # The rest may hold credentials, and so may the error.
        raise InputError(f"A {scheme}:// address can't be opened. Check its form.") from None


def check_format(found: int, known: int, place: object) -> None:
    """Refuse stored data that a later release wrote."""
    if found > known:
        raise InputError(
            f"{place} has format {found}, and this contraray reads up to {known}. Upgrade it."
        )
