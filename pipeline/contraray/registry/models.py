"""Registering models, and finding them again."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import mlflow
from mlflow import MlflowClient, MlflowException
from mlflow.entities.model_registry import ModelVersion

from contraray.environment import tracking_uri
from contraray.errors import InputError, UnknownModelError, suggestion
from contraray.registry.bundles import save_pyfunc
from contraray.registry.store import connect, exclusive, reaching, registry_uri

if TYPE_CHECKING:
    from contraray.model import Model
    from contraray.registry.tracking import TrackedRun

RERANKER = "reranker"
"""The `kind` of a version that is no encoder."""
_REFERENCE = re.compile(r"(?:models:/)?(?P<name>[^/@:]+)(?:/(?P<version>\d+)|@(?P<alias>.+))?")


def register(run: TrackedRun, name: str, model: Model) -> str:
    """The version that holds this run's encoder. Publishing a run twice makes no second one."""
    if version := version_of(run.client, name, run.id):
        return version
    tags = {"kind": model.kind, "width": str(model.tower.width), "input": model.input_format}
    with tempfile.TemporaryDirectory() as scratch:
        model.save(saved := Path(scratch, "encoder"))
        face, needed = Path(__file__).with_name("pyfunc_model.py"), {"torch", *model.requirements}
        pyfunc = save_pyfunc(Path(scratch), face, {"encoder": saved}, needed)
        return add_version(run.client, run.id, name, pyfunc, tags)


def check_name_is_for(client: MlflowClient, name: str, reranker: bool = False) -> None:
    """A bare name means its newest version, so encoders and re-rankers can't share one."""
    if any((each.tags.get("kind") == RERANKER) != reranker for each in versions_of(client, name)):
        whose = "an encoder's" if reranker else "a re-ranker's"
        raise InputError(f'"{name}" is {whose} name in the registry. Pass another --name.')


def add_version(
    client: MlflowClient, run_id: str, name: str, pyfunc: Path, tags: Mapping[str, str]
) -> str:
    client.log_artifacts(run_id, str(pyfunc), "model")
    source = f"{client.get_run(run_id).info.artifact_uri}/model"
    with exclusive():
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        return str(client.create_model_version(name, source, run_id, dict(tags)).version)


def version_of(client: MlflowClient, name: str, run_id: str) -> str | None:
    found = client.search_model_versions(f"run_id = '{run_id}'")
    return next((str(each.version) for each in found if each.name == name), None)


def tag_version(client: MlflowClient, name: str, version: str, tags: Mapping[str, str]) -> None:
    for key, value in tags.items():
        client.set_model_version_tag(name, version, key, value)


@reaching()
def pull(reference: str, folder: Path) -> tuple[Path, str]:
    """A model's folder and its exact URI. It is downloaded into `folder`, unless it is on disk."""
    source = uri = reference
    if _REFERENCE.fullmatch(reference):
        client = connect()
        version = find(client, reference)
        source = client.get_model_version_download_uri(version.name, version.version)
        uri = f"models:/{version.name}/{version.version}"
    elif ":" not in reference:
        raise UnknownModelError(f'There is no model "{reference}".')
    return fetch(source, folder, reference), uri


def fetch(uri: str, folder: Path, what: str) -> Path:
    try:
        stores = {"tracking_uri": tracking_uri(), "registry_uri": registry_uri()}
        target = None if uri.startswith("file:") else str(folder)
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=target, **stores))
    except (MlflowException, OSError) as error:
        raise InputError(f"{what} can't be fetched: {error}") from error


def find(client: MlflowClient, reference: str) -> ModelVersion:
    """A bare name is its newest version that did not collapse, if it has one."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise InputError(
            f"{reference} is not a registered model, such as name, name/3 or name@alias."
        )
    name, version, alias = match.groups()
    _check_name(client, name)
    try:
        if alias:
            return client.get_model_version_by_alias(name, alias)
        if version:
            return client.get_model_version(name, version)
    except MlflowException as error:
        raise InputError(error.message) from error
    if not (versions := versions_of(client, name)):
        raise InputError(f'Name a version of "{name}", such as {name}/1.')
    newest = max(versions, key=lambda each: (each.tags.get("health") == "ok", int(each.version)))
    return client.get_model_version(name, newest.version)  # A search leaves out the aliases.


def versions_of(client: MlflowClient, name: str) -> list[ModelVersion]:
    """MLflow's filters have no escapes, so a name with a quote in it is matched here."""
    query = None if re.search(r"['\"\\]", name) else f"name = '{name}'"
    return [each for each in client.search_model_versions(query) if each.name == name]


def _check_name(client: MlflowClient, name: str) -> None:
    try:
        client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        known = [model.name for model in client.search_registered_models(max_results=1000)]
        raise UnknownModelError(f'There is no model "{name}". {suggestion(name, known)}') from None
