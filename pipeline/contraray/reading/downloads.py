"""Well-known data sets by name, fetched once into the home folder."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock

from contraray.environment import home
from contraray.errors import InputError

_TIMEOUT_SECONDS = 60


def downloaded(name: str, fetch: Callable[[Path], object]) -> Path:
    """The file or folder `name`, which `fetch` must create at the path that it is given."""
    target = home() / "downloads" / name
    with FileLock(home() / "locks" / f"download-{name}"):
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                try:
                    fetch(Path(scratch, name))
                except (OSError, RuntimeError) as error:
                    raise InputError(
                        f"{target.stem} can't be downloaded: {error}\n"
                        "Pass the path of a copy instead."
                    ) from error
                Path(scratch, name).rename(target)
    return target


def save_url(url: str, file: Path) -> Path:
    file.parent.mkdir(exist_ok=True)
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, file.open("wb") as target:
        shutil.copyfileobj(response, target)
    return file
