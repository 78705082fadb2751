"""`tune`: search for settings, and register the trial that won.

`searches/NAME/NUMBER` holds `search.json`, each trial's record, and the best one's checkpoint.
"""

import contextlib
import math
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from contraray.config.loading import fill_unset, override, to_yaml
from contraray.config.settings import Config
from contraray.data.fingerprints import list_compatible_fingerprints
from contraray.data.prepare import prepare
from contraray.environment import home
from contraray.errors import InputError
from contraray.machine import Machine
from contraray.modalities import check_settings, reader_for
from contraray.reading.sources import Source, names_of
from contraray.registry.searches import TrackedSearch
from contraray.search import report
from contraray.search.space import Space
from contraray.search.study import Study
from contraray.search.trials import Trial, Trials
from contraray.storage import Location, check_format, storage_root
from contraray.training.checkpoints import Checkpoints
from contraray.training.job import Job
from contraray.training.resolve import fit_to_machines, resolve
from contraray.workflows.console import say
from contraray.workflows.encoder_files import changed, encoder_digests
from contraray.workflows.names import model_name
from contraray.workflows.prepare import Data, open_sources, prepared
from contraray.workflows.pretrain import pretrain, warn_of_idle_gpus
from contraray.workflows.result import SearchResult
from contraray.workflows.runs import Run, claim, find_run, new_folder, next_in, numbered
from contraray.workflows.runtime import Runtime, open_runtime

FORMAT = 1
_TUNING_SHARE = 0.1
_FREE_TO_CHANGE = {"search": {"trials", "minutes", "at_once"}}


def for_search(config: Config) -> Config:
    """Many small trials use cores better than one wide one. Training memorises pairs and edges, so
    some of those are set aside to score by."""
    check_settings(config)
    Space(config)
    sets_aside = config.pairing.kind == "columns" or reader_for(config).trains_on_every_split
    defaults = {
        "cluster.workers": 1,
        "cluster.threads": 1,
        "data.tuning": _TUNING_SHARE if sets_aside else None,
    }
    return fill_unset(config, defaults)


def tune(
    data: Data, config: Config, name: str | None = None, in_process: bool = False
) -> SearchResult:
    config = for_search(config)
    sources = open_sources(data, config)
    name = model_name(name, sources[0].name)
    with claim(f"{name}.search"):
        fingerprints = list_compatible_fingerprints(sources, config)
        folder = _folder_for(name, config, fingerprints)
        trials = Trials(folder / "trials", storage_root(config.storage.uri) / "cache")
        trials.update_fingerprints(fingerprints)
        with TrackedSearch(name, config, (folder / "search.json").read_json()["id"]) as tracked:
            with open_runtime(in_process) as runtime:
                machines = runtime.machines(config.cluster)
                fit_to_machines(config, machines, in_process)
                warn_of_idle_gpus(config.cluster, machines, in_process)
                runtime.check(storage_root(config.storage.uri), sources)
                prepared(sources, config, runtime)
                plan = partial(plan_trial, sources, machines, in_process)
                study = Study(config, trials, plan, partial(_ended, trials, tracked))
                _search(runtime, study, machines, folder)
            if (best := study.best) is None:
                errors = [trial.error for trial in study.known.values() if trial.error]
                raise InputError(f"No trial finished. {errors[0] if errors else ''}")
            for trial in study.known.values():
                _log(trials, tracked, trial)
            return _register(data, name, study, best, tracked, folder, in_process)


def _search(runtime: Runtime, study: Study, machines: list[Machine], folder: Location) -> None:
    if study.known:
        say(f"Resuming after {len(study.known)} trial(s)")
    length = (
        f"{study.budget} trials" if study.budget < math.inf else "as many trials as time allows"
    )
    say(f"Searching {', '.join(study.space.options)} in {length}")
    try:
        runtime.search(study, machines, folder / "ray")
    except KeyboardInterrupt:
        say("The trials so far are saved. Run the same command to go on.")
        raise


def _folder_for(name: str, config: Config, fingerprints: Sequence[str]) -> Location:
    """The latest search of this config and data, whose budget may have changed; or a new one."""
    asked = config.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    encoders = encoder_digests(config)
    root = storage_root(config.storage.uri) / "searches" / name
    for folder in reversed(numbered(root)):
        if (file := folder / "search.json").exists():
            saved = file.read_json()
            check_format(saved["format"], FORMAT, file)
            before = Config(**saved["asked"]).model_dump(mode="json", exclude=_FREE_TO_CHANGE)
            is_edited = changed(saved.get("encoders", {}), encoders)
            if before == asked and saved["data"] in fingerprints and not is_edited:
                return folder
    folder = next_in(root)
    (folder / "search.json").write_json(
        {
            "format": FORMAT,
            "id": uuid.uuid4().hex,
            "asked": asked,
            "data": fingerprints[0],
            "encoders": encoders,
        }
    )
    return folder


def plan_trial(
    sources: Sequence[Source], machines: list[Machine], in_process: bool, config: Config
) -> Job:
    """Trials find the shards that were prepared, unless they change the records."""
    check_settings(config)
    shards = prepare(sources, config)
    resolved = resolve(
        config,
        shards.count("train"),
        shards.manifest.preprocessing,
        machines,
        in_process,
        names_of(sources),
    )
    return Job(resolved, shards, Checkpoints(shards.folder))


def _ended(trials: Trials, tracked: TrackedSearch, trial: Trial) -> None:
    shown = ", ".join(
        f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in trial.settings.items()
    )
    outcome = trial.error or f"{trial.score:.4f}"
    say(f"Trial {trial.number} {trial.status}: {outcome} ({shown})")
    with contextlib.suppress(*tracked.OUTAGES):  # It is logged at the end, then.
        _log(trials, tracked, trial)


def _log(trials: Trials, tracked: TrackedSearch, trial: Trial) -> None:
    if trial.mlflow_id is None:
        trial.mlflow_id = tracked.add_trial(
            trial.number, trial.settings, trial.scores, trial.status, trial.error
        )
        trials.save(trial)


def _register(
    data: Data,
    name: str,
    study: Study,
    best: Trial,
    tracked: TrackedSearch,
    folder: Location,
    in_process: bool,
) -> SearchResult:
    """The winner becomes a run that has only its publishing left to do."""
    config, job = study.config_of(best).without_search(), study.trials.job(best)
    key, encoders = job.shards.manifest.fingerprint, encoder_digests(config)
    fingerprints = list_compatible_fingerprints(open_sources(data, config), config)
    with claim(name):
        if find_run(name, config, fingerprints, encoders) is None:
            resolved = job.config.without_search()
            run = Run(name, new_folder(name, config), config, resolved, key, encoders)
            checkpoint = job.checkpoints.file(job.checkpoints.steps()[-1])
            (run.folder / "checkpoints" / checkpoint.name).write(checkpoint.read())
            run.save()
    result = pretrain(data, config, name, in_process, fresh=True)

    rows = report.leaderboard(study)
    recipe = override(config, {"data.tuning": None, "cluster": {"workers": None, "threads": None}})
    files = {
        "best.yaml": to_yaml(recipe),
        "leaderboard.csv": report.as_csv(rows),
        "search.html": report.render(f"Search for {name}", study),
    }
    kept = Location.of(home() / "reports" / f"{name}-search-{folder.name}-{tracked.id[:6]}")
    for file, text in files.items():
        (kept / file).write(text.encode())
    tracked.finish(Path(kept.path), best.score or 0, result.model_uri)
    return SearchResult(
        **result.model_dump(),
        search_id=tracked.id,
        measure=best.measure or "",
        best=best.settings,
        trials=rows,
        recipe=str(kept / "best.yaml"),
        leaderboard=str(kept / "leaderboard.csv"),
        search_report=str(kept / "search.html"),
    )
