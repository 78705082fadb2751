"""`models pull` and `models export`: a registered model as files of the user's own."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contraray.errors import InputError


def pull(model: str, output: str | None, embeddings: bool) -> dict[str, Any]:
    from contraray.registry import models, versions

    with tempfile.TemporaryDirectory() as scratch:
        found, uri = models.pull(model, Path(scratch, "model"))
        target = _local(output or uri.removeprefix("models:/").replace("/", "-"))
        with _new(target) as draft:
            shutil.copytree(found, draft)
            stored = versions.fetch_embeddings(uri, draft, all_sets=True) if embeddings else []
            kept = [str(target / place.relative_to(draft)) for place in stored]
    return {"model_uri": uri, "output": str(target), "embeddings": kept}


def export(model: str, output: str | os.PathLike[str], tower: str | None) -> dict[str, Any]:
    from contraray.workflows.load import load

    encoder, uri = load(model, "cpu")
    with _new(_local(output)) as draft:
        facts = encoder.side(tower or "left").export(draft)
    return {"model_uri": uri, "output": str(output), **facts}


def _local(output: str | os.PathLike[str]) -> Path:
    if "://" in str(output):
        raise InputError(f"--output must be a path on this machine, not {output}.")
    return Path(output).expanduser()


@contextlib.contextmanager
def _new(target: Path) -> Iterator[Path]:
    """A path that becomes `target` if the block ends well. Nothing of the user's is replaced."""
    if target.is_file() or (target.exists() and any(target.iterdir())):
        raise InputError(f"{target} exists. Remove it, or choose another --output.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        yield (draft := Path(scratch, "draft").absolute())
        draft.replace(target)
