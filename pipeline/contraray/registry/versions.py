"""What the registry knows of each version: its facts, its aliases and its stored embeddings."""

import contextlib
import datetime
import json
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities.model_registry import ModelVersion

from contraray.errors import InputError
from contraray.registry.models import fetch, find, versions_of
from contraray.registry.store import connect, reaching

CHAMPION = "champion"
_FACTS = ("kind", "width", "health", "data_fingerprint", "parent", "input")
_EMBEDDINGS = "embeddings"
"""The tag of those that were published. Each set that `embed` logged has `embeddings.NAME`."""


@reaching()
def listed(name: str | None) -> list[dict[str, Any]]:
    """Every version of one model, or of all."""
    client = connect()
    if name:
        models = [client.get_registered_model(find(client, name).name)]
    else:
        models = page = client.search_registered_models()
        while page.token:
            models += (page := client.search_registered_models(page_token=page.token))
    return [
        _summary(version, [k for k, v in model.aliases.items() if str(v) == str(version.version)])
        for model in models
        for version in sorted(versions_of(client, model.name), key=lambda each: int(each.version))
    ]


@reaching()
def details(reference: str) -> dict[str, Any]:
    client = connect()
    version = find(client, reference)
    found = _summary(version, version.aliases) | {"embeddings": _embeddings(version)}
    if not version.run_id:
        return found | {"data": None, "scores": {}, "config": {}}
    run = client.get_run(version.run_id).data
    return found | {
        "data": run.tags.get("data"),
        "scores": _beside_baselines(run.metrics),
        "config": {name: _parsed(text) for name, text in sorted(run.params.items())},
    }


def _summary(version: ModelVersion, aliases: list[str]) -> dict[str, Any]:
    made = datetime.datetime.fromtimestamp(version.creation_timestamp / 1000).astimezone()
    return {
        "model_uri": f"models:/{version.name}/{version.version}",
        "aliases": sorted(aliases),
        "created": made.isoformat(timespec="seconds"),
        "run_id": version.run_id,
        **{fact: version.tags.get(fact) for fact in _FACTS},
    }


def _beside_baselines(metrics: dict[str, float]) -> dict[str, dict[str, float]]:
    """A score is a metric that has a baseline; the others were logged while it trained."""
    scores: dict[str, dict[str, float]] = {}
    for baseline in ("untrained", "raw", "popularity", "frozen", "scratch"):
        for name in sorted(metrics):
            if (value := metrics.get(f"{name}_{baseline}")) is not None:
                scores.setdefault(name, {"trained": metrics[name]})[baseline] = value
    return scores


def _parsed(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return text


def champion_of(client: MlflowClient, name: str) -> ModelVersion | None:
    number = client.get_registered_model(name).aliases.get(CHAMPION)
    return client.get_model_version(name, str(number)) if number else None


@reaching()
def promote(reference: str, alias: str = CHAMPION) -> dict[str, Any]:
    client = connect()
    version = find(client, reference)
    title = f"{version.name}/{version.version}"
    if version.tags.get("health") == "collapsed":
        raise InputError(f"{title} collapsed in training, so it can't be promoted.")
    before = client.get_registered_model(version.name).aliases.get(alias)
    try:
        client.set_registered_model_alias(version.name, alias, version.version)
    except MlflowException as error:
        if error.error_code != "INVALID_PARAMETER_VALUE":
            raise
        raise InputError(error.message) from error
    was = f"models:/{version.name}/{before}" if before else None
    return {"model_uri": f"models:/{title}", "alias": alias, "was": was}


def _embeddings(version: ModelVersion) -> dict[str, str]:
    """The URI of each stored set, under its name."""
    tags = version.tags.items()
    return {key: uri for key, uri in tags if key.partition(".")[0] == _EMBEDDINGS}


@reaching()
def fetch_embeddings(reference: str, folder: Path, all_sets: bool = False) -> list[Path]:
    """Those that were published with it and, with `all_sets`, those that `embed` logged."""
    stored = _embeddings(find(connect(), reference))
    wanted = [uri for key, uri in stored.items() if all_sets or key == _EMBEDDINGS]
    if not wanted:
        raise InputError(f"{reference} has no stored embeddings. Make some with contraray embed.")
    return [fetch(uri, folder, f"The embeddings of {reference}") for uri in wanted]


@reaching()
def log_embeddings(reference: str, place: Path, name: str) -> str:
    """Keep a file, or a folder of parts, with a version. Returns its URI."""
    client = connect()
    version, folder = find(client, reference), f"{_EMBEDDINGS}/{name}"
    client.log_artifact(version.run_id, str(place), folder)
    uri = f"runs:/{version.run_id}/{folder}/{place.name}"
    client.set_model_version_tag(version.name, version.version, f"{_EMBEDDINGS}.{name}", uri)
    return uri
