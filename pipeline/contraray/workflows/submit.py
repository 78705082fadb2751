"""`submit`: a command of contraray's as a job on a cluster, with this code and its recipe."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from contraray.cluster.jobs import Jobs
from contraray.config.loading import RECIPES, asked_for, recipes
from contraray.config.yaml_text import read_yaml
from contraray.environment import tracking_uri
from contraray.errors import InputError, without_credentials
from contraray.workflows.console import say

COMMANDS = ("pretrain", "tune", "embed")
_SHIPPED_FILES = ("text.dictionary", "text.synonyms")


def submit(
    address: str, arguments: Sequence[str], wait: bool, runtime_env: str | None
) -> dict[str, Any]:
    """The job's `id`, `status` and `exit_code` and, once it has succeeded, its `result`."""
    if not arguments or arguments[0] not in COMMANDS:
        raise InputError(f"Give a command to submit: {', '.join(COMMANDS)}.")
    words = [each for word in arguments for each in _split(word) if each != "--json"]
    for word in (word for word in words if without_credentials(word) != word):
        raise InputError(
            f"{word} holds credentials, which anyone who lists jobs would see.\n"
            "Set them in the cluster's environment instead."
        )
    environment = _environment(runtime_env)
    with tempfile.TemporaryDirectory() as scratch:
        words = _ship(words, Path(scratch))
        jobs = Jobs(address)
        say("Checking the cluster")
        check = jobs.submit([*words, "--dry-run", "--json"], Path(scratch), environment, "check")
        _await_check(jobs, check)
        job = jobs.submit([*words, "--json"], Path(scratch), environment, words[0])
    say(f"Submitted {job}")
    return follow(jobs, job) if wait else jobs.describe(job)


def _await_check(jobs: Jobs, check: str) -> None:
    lines = []
    try:
        for line in jobs.follow(check):
            lines.append(line)
            if line.startswith("Waiting up to"):
                say(line)
    except KeyboardInterrupt:
        jobs.stop(check)  # Or it would go on asking for nodes.
        raise
    if (ended := jobs.describe(check))["exit_code"]:
        cause = (_answer(lines) or {}).get("error") or "\n".join(lines[-20:])
        raise InputError(f"On the cluster: {cause or ended['message']}")


def follow(jobs: Jobs, job: str) -> dict[str, Any]:
    answer = None
    try:
        for line in jobs.follow(job):
            if found := _answer([line]):
                answer = found
            else:
                say(line)
    except KeyboardInterrupt:
        say(f"The job goes on. To stop it: contraray jobs stop {job}")
        raise
    described = jobs.describe(job)
    return described | {"result": None if described["exit_code"] else answer}


def _split(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _answer(lines: Sequence[str]) -> dict[str, Any] | None:
    """The JSON object that a command printed among its other lines."""
    for line in reversed(lines):
        if line.startswith('{"') and line.endswith("}"):
            try:
                return json.loads(line)
            except ValueError:
                continue
    return None


def _environment(file: str | None) -> dict[str, Any]:
    """Credentials are never shipped: a job's environment is shown to whoever can list jobs."""
    environment = (read_yaml(Path(file)) if file else None) or {}
    if not isinstance(environment, dict):
        raise InputError(f"{file} should hold a runtime environment, such as `pip: [numpy]`.")
    settings = {"MLFLOW_TRACKING_URI": tracking_uri()} | environment.get("env_vars", {})
    store = urlsplit(settings["MLFLOW_TRACKING_URI"])
    if not store.scheme.startswith(("http", "databricks")) and store.path != "databricks":
        raise InputError(
            "A job needs an MLflow server, or its model would stay on the cluster's head.\n"
            "Set MLFLOW_TRACKING_URI to an address that the cluster can reach."
        )
    if without_credentials(store.geturl()) != store.geturl():
        raise InputError(
            "MLFLOW_TRACKING_URI holds a password, which anyone who lists jobs would see.\n"
            "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD on the cluster instead."
        )
    return environment | {"env_vars": settings}


def _ship(words: list[str], folder: Path) -> list[str]:
    """Copy the package, and the user's recipe, lists and encoders. Returns the words that name
    the copies."""
    package, clutter = Path(__file__).parents[1], shutil.ignore_patterns("__pycache__", ".*")
    shutil.copytree(package, folder / "contraray", ignore=clutter)
    shutil.copytree(RECIPES, folder / "contraray/config/recipes", dirs_exist_ok=True)
    places = {
        name: [n + 1 for n, word in enumerate(words[:-1]) if word == name]
        for name in ("--recipe", "--set")
    }
    words, recipe = list(words), None
    for place in places["--recipe"]:
        recipe = words[place]
        if recipe not in recipes() and Path(recipe).is_file():
            words[place] = Path(shutil.copy(recipe, folder / "recipe.yaml")).name
    settings = asked_for(recipe, [words[place] for place in places["--set"]])
    for name in _SHIPPED_FILES:
        if settings.get(name) and Path(settings[name]).is_file():
            words += ["--set", f"{name}={Path(shutil.copy(settings[name], folder / name)).name}"]
    for name in ("encoder.name", "pair.encoder.name"):
        module, is_own, _ = str(settings.get(name, "")).partition(":")
        if is_own and (found := PathFinder.find_spec(module.partition(".")[0], [str(Path.cwd())])):
            if found.submodule_search_locations:
                source = next(iter(found.submodule_search_locations))
                shutil.copytree(source, folder / found.name, ignore=clutter, dirs_exist_ok=True)
            else:
                shutil.copy(str(found.origin), folder)
    return words
