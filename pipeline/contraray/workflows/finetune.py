"""`finetune`: train an encoder on few labels, beside training from scratch, and register it."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from contraray.config.finetune import Task
from contraray.config.loading import Overrides, override, pairs_of
from contraray.config.settings import Config
from contraray.environment import collecting_less_often, home
from contraray.errors import InputError, UnpublishedError
from contraray.evaluation.figures import Figure, table_of
from contraray.evaluation.targets import METRIC_NAMES, Budget
from contraray.finetuning.settings import defaults_for, resolved
from contraray.finetuning.trial import Outcome, Trial
from contraray.registry.models import check_name_is_for, register, tag_version
from contraray.registry.store import OUTAGES, check_store, connect, described, reaching
from contraray.registry.tracking import TrackedRun
from contraray.training.loop import Observer, Unwatched
from contraray.training.progress import Metrics
from contraray.workflows.console import say, training_progress
from contraray.workflows.labelled import Labels, Opened, open_labelled
from contraray.workflows.load import Named, load, tower_for
from contraray.workflows.names import checked_name, name_after
from contraray.workflows.prepare import Data
from contraray.workflows.result import Finetuned

_MOST_SEEDS = 100
_ARMS = {"finetuned": "fine-tuned", "scratch": "from scratch", "frozen": "frozen probe"}
_FIXED = ("encoder.", "pair.", "finetune.outputs")


@collecting_less_often()
def finetune(
    model: Named,
    data: Data,
    *,
    test: Data | None = None,
    labels: Labels = None,
    budget: str | float = "all",
    seeds: int = 3,
    task: Task | None = None,
    settings: Overrides = (),
    name: str | None = None,
    tower: str | None = None,
) -> Finetuned:
    """Fine-tune and register an encoder, as `contraray finetune` does.

    `budget` is a share of the labels, such as "1%", or a number for each class. Each seed draws
    its own labels. The first seed's model is registered, whatever the scores.
    """
    allowed, asked = Budget.of(budget), pairs_of(settings)
    if not 1 <= seeds <= _MOST_SEEDS:
        raise InputError(f"--seeds must be from 1 to {_MOST_SEEDS}, not {seeds}.")
    if fixed := [each for each in asked if each.startswith(_FIXED)]:
        raise InputError(f"{fixed[0]} comes from the model and the labels, and can't be set here.")
    name = name and checked_name(name)
    check_store()
    source, parent = load(model)
    source = source.side(tower_for(source, data, tower, asked))
    changes = defaults_for(source.tower.kind) | {"finetune.task": task} | asked
    if asked.keys() & {"train.max_steps", "train.epochs"}:
        changes = changes | {"finetune.scratch_steps": 1} | asked
    opened = open_labelled(source, data, test, labels, changes, in_process=True)
    name = name or f"{name_after(opened.sources[0].name)[:70]}-finetuned"
    with reaching():
        check_name_is_for(connect(), name)
    pool = opened.pool(opened.config.finetune.task)

    scores: dict[str, list[float]] = {arm: [] for arm in _ARMS}
    for number in range(seeds):
        rows = pool.draw(allowed, number)
        if not (targets := pool.targets[rows[0]]).varies:
            raise InputError(f"The {len(targets):,} label(s) to learn from are all the same.")
        config = override(opened.config, {"train.seed": opened.config.train.seed + number})
        trial = Trial(opened.listing, pool.targets, rows, resolved(config, source, targets))
        watch = partial(_watching, f"Seed {number + 1} of {seeds}, on {len(targets):,} labels")
        scores["frozen"].append(trial.frozen(source))
        outcome = trial.from_scratch(source, watch)
        scores["scratch"].append(outcome.score)
        scratch_steps = outcome.progress.step
        outcome = trial.finetuned(source, watch)
        scores["finetuned"].append(outcome.score)
        if number == 0:
            kept, lengths = outcome, {"labels": len(targets), "scratch_steps": scratch_steps}

    figures = {
        arm: Figure(
            encoder=title,
            method="",
            budget=str(allowed),
            labels=lengths["labels"],
            measure=pool.targets.measure,
            values=scores[arm],
        )
        for arm, title in _ARMS.items()
    }
    metrics = {}
    for arm, figure in figures.items():
        key = f"{METRIC_NAMES[pool.targets.task]}_{arm}".removesuffix("_finetuned")
        metrics[key] = figure.mean
        if figure.deviation is not None:
            metrics[f"{key}_deviation"] = figure.deviation
    uri, run_id = _publish(name, kept, parent, opened, metrics)
    unbeaten = [
        f"Fine-tuning did not beat {what}."
        for arm, what in (("scratch", "training from scratch"), ("frozen", "the frozen probe"))
        if figures[arm].mean >= figures["finetuned"].mean
    ]
    return Finetuned(
        metrics=metrics,
        table=table_of(list(figures.values()), pool.basis),
        figures=[figure.model_dump() for figure in figures.values()],
        health=kept.health,
        notes=[*opened.warnings, *opened.notes, *unbeaten, *source.tower.modality.caveats],
        skipped=opened.shards.manifest.skipped,
        model_uri=uri,
        parent=parent,
        run_id=run_id,
        steps=kept.progress.step,
        **lengths,
    )


def _publish(
    name: str, outcome: Outcome, parent: str, opened: Opened, metrics: Metrics
) -> tuple[str, str]:
    tags = {"data_fingerprint": opened.shards.manifest.fingerprint, "parent": parent}
    tags["health"] = outcome.health
    model, about = outcome.model, tags | {"data": opened.names[:1000]}
    # What it will be asked about comes in the form of what it learned from.
    if (reading := opened.shards.manifest.preprocessing.get("reading", {})).get("unit"):
        model.tower.modality.preprocessing = model.tower.modality.preprocessing | {
            "reading": reading
        }
    try:
        run = TrackedRun.found_or_made(connect(), uuid.uuid4().hex, name, model.config, about)
        version = register(run, name, model)
        tag_version(run.client, name, version, tags)
        for row in outcome.progress.history:
            run.log_step(row)
        run.log(metrics, outcome.progress.step)
        run.end("FINISHED")
    except OUTAGES as error:
        model.save(folder := home() / "unpublished" / f"{name}-{uuid.uuid4().hex[:6]}")
        raise UnpublishedError(
            f"Fine-tuning is finished, but MLflow failed: {described(error)}\n"
            f"The model is in {folder}, which commands take as MODEL."
        ) from error
    return f"models:/{name}/{version}", run.id


@dataclass
class _Shown(Unwatched):
    show: Callable[[Metrics], None]

    def log(self, metrics: Metrics) -> None:
        self.show(metrics)


@contextlib.contextmanager
def _watching(draw: str, name: str, config: Config) -> Iterator[Observer]:
    train = config.train
    assert train.max_steps is not None
    say(f"{draw}: {name} for {train.max_steps:,} step(s), at a rate of {train.lr:g}")
    with training_progress(train.max_steps, train.batch_size) as show:
        yield _Shown(show)
