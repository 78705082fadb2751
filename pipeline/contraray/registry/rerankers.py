"""Registering a saved re-ranker, and fetching it again."""

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlflow.entities import Param

from contraray.errors import InputError
from contraray.preference.stored import FILE
from contraray.registry.bundles import save_pyfunc
from contraray.registry.models import RERANKER, add_version, check_name_is_for, pull, versions_of
from contraray.registry.store import check_store, connect, experiment_id

_EXPERIMENT = "contraray-rerank"
_INPUT = "ids of its candidates, or a table of new ones with id, embedding, confidence and features"


def register(name: str, saved: bytes, params: Mapping[str, Any], tags: Mapping[str, str]) -> str:
    """The version's URI. There is no new one if the newest holds these very bytes."""
    check_store()
    client, content = connect(), hashlib.sha256(saved).hexdigest()
    versions = sorted(versions_of(client, name), key=lambda each: int(each.version))
    check_name_is_for(client, name, reranker=True)
    if versions and versions[-1].tags.get("content") == content:
        return f"models:/{name}/{versions[-1].version}"
    run, status = client.create_run(experiment_id(client, _EXPERIMENT), run_name=name), "FAILED"
    try:
        client.log_batch(run.info.run_id, params=[Param(k, str(v)) for k, v in params.items()])
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch, FILE)).write_bytes(saved)
            face = Path(__file__).with_name("pyfunc_reranker.py")
            pyfunc = save_pyfunc(Path(scratch), face, {"reranker": file}, ["threadpoolctl"])
            tags = {**tags, "kind": RERANKER, "input": _INPUT, "content": content}
            version = add_version(client, run.info.run_id, name, pyfunc, tags)
        status = "FINISHED"
    finally:
        client.set_terminated(run.info.run_id, status)
    return f"models:/{name}/{version}"


def pull_reranker(reference: str, folder: Path) -> Path:
    found, uri = pull(reference, folder)
    if not (file := found / "artifacts" / FILE).is_file():
        raise InputError(f"{uri} is not a re-ranker.")
    return file
