"""`probe`: how well frozen embeddings predict labels."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from contraray.config.loading import Overrides, checked, data_settings, load_config, pairs_of
from contraray.config.questions import Questions
from contraray.config.settings import Config
from contraray.errors import InputError
from contraray.evaluation.comparison import GUESSING, Encoded, Given, compare
from contraray.evaluation.evaluate import evaluate
from contraray.evaluation.features import calibrate
from contraray.evaluation.figures import table_of
from contraray.evaluation.health import has_collapsed, judge
from contraray.evaluation.label_file import LabelFile
from contraray.evaluation.pool import Pool, judge_test
from contraray.evaluation.targets import Budget
from contraray.modalities.detection import Glimpse, places_in
from contraray.modalities.pair.columns import named_pair
from contraray.modalities.perturbations import perturbation_for
from contraray.model import Model
from contraray.storage import Location
from contraray.workflows.labelled import Labels, Opened, open_labelled
from contraray.workflows.load import Named, columns_in_common, load, shared_names, tower_for
from contraray.workflows.prepare import Data
from contraray.workflows.result import Comparison, Scores
from contraray.workflows.stored import stored_columns

_OF_THE_FILE = ("data.id_column", "data.label_column")


def probe(
    model: Named,
    data: Data | None = None,
    test: Data | None = None,
    settings: Overrides = (),
    in_process: bool = False,
    tower: str | None = None,
    *,
    labels: Labels = None,
    beside: Sequence[Named] = (),
    **asked: Any,
) -> Scores:
    """Score frozen embeddings, as `contraray probe` does. With no `data`, they are stored ones.

    The scores are those that `pretrain` gives, unless more is `asked`: `probes`, `budgets`,
    `draws`, `task`, `label_noise` or `perturb`, as in `perturb={"noise": [0.1, 0.2]}`.
    """
    asked = {name: value for name, value in asked.items() if value is not None}
    questions, beside = _questions(asked), _listed(beside)
    if len(set(names := [str(each) for each in (model, *beside)])) < len(names):
        raise InputError("A model is named twice.")
    if data is None:
        return _of_stored(names, test, labels, questions, settings)
    encoder, _ = load(model)
    is_usual = not (asked or labels or beside)
    may_be_pairs = encoder.tower.kind == "text" or encoder.config.pairing.kind == "columns"
    if is_usual and tower is None and may_be_pairs and _are_pairs(encoder, data, settings):
        return _usual(encoder, open_labelled(encoder, data, test, None, settings, in_process, True))
    tower = tower_for(encoder, data, tower, settings)
    first = encoder.side(tower)
    for name, _ in questions.perturb:
        perturbation_for(first.tower.kind, name)
    others = {name: _like(first, each, tower) for name, each in zip(names[1:], beside, strict=True)}
    opened = open_labelled(first, data, test, labels, settings, in_process)
    if is_usual:
        return _usual(encoder, opened, tower)

    pool, listing, untrained = opened.pool(questions.task), opened.listing, first.untrained()
    sample = pool.draw(Budget(), 0)[0][: first.tower.modality.records_at_once]
    calibrate(untrained.embedder(opened.shards.folder), pa.concat_tables(listing.records(sample)))
    columns = [Encoded(_shown(names[0]) if others else "trained", first, listing)]
    for name, other in others.items():
        shards = open_labelled(other, data, test, labels, settings, in_process).shards
        columns.append(Encoded(_shown(name), other, listing.in_shards(shards)))
    columns.append(Encoded("untrained", untrained, listing))
    columns.append(Encoded("raw", first, listing, is_raw=True))
    notes = [*opened.warnings, *opened.notes, *_overlap(encoder, opened)]
    found = _compared(columns, pool, questions, opened.config, notes)
    found.table[0][-1] = first.tower.modality.baseline_name
    return found.model_copy(update={"skipped": opened.shards.manifest.skipped})


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike | Model | int | float) else list(given)


def _shown(name: str) -> str:
    return f"model {name}" if name in ("untrained", "raw", GUESSING) else name


def _questions(asked: Mapping[str, Any]) -> Questions:
    """One value stands for a list of it, and `perturb` may be `name=amount` or a mapping."""
    values = {k: v if k in ("draws", "task") else _listed(v) for k, v in asked.items()}
    if isinstance(perturb := asked.get("perturb"), Mapping):
        values["perturb"] = [(k, amount) for k, v in perturb.items() for amount in _listed(v)]
    elif perturb:
        if odd := [each for each in values["perturb"] if "=" not in each]:
            raise InputError(f'--perturb takes NAME=AMOUNT, and "{odd[0]}" has no "=".')
        values["perturb"] = [each.split("=", 1) for each in values["perturb"]]
    questions = checked(Questions, values, "probe")
    for budget in questions.budgets:
        Budget.of(budget)
    return questions


def _usual(model: Model, opened: Opened, tower: str | None = None) -> Scores:
    evidence = evaluate(model, opened.shards, opened.config, tower)
    verdict = judge(evidence)
    return Scores(
        metrics=evidence.metrics,
        table=evidence.table,
        health=verdict.health,
        notes=[*verdict.notes, *opened.warnings, *_overlap(model, opened)],
        skipped=opened.shards.manifest.skipped,
    )


def _overlap(model: Model, opened: Opened) -> list[str]:
    if opened.shards.scored_digest in (None, model.unseen):
        return []
    return [
        "The scored records are not those that pretraining kept apart. If it saw them, the scores "
        "may flatter it."
    ]


def _like(first: Model, name: Named, tower: str) -> Model:
    other, kind = load(name)[0], first.tower.kind
    other = other.side(next((each for each in (tower, kind) if each in other.towers), "left"))
    if other.tower.kind != kind:
        raise InputError(f"{name} encodes {other.tower.kind} data, and the first model {kind}.")
    return other


def _of_stored(
    names: list[str], test: Data | None, labels: Labels, questions: Questions, settings: Overrides
) -> Comparison:
    if questions.perturb:
        raise InputError("Stored embeddings can't be perturbed. Name a model and its DATA.")
    if (tests := [] if test is None else places_in(test)) is None or (tests and names[1:]):
        raise InputError("For stored embeddings, --test names more embeddings from one model.")
    config, file = load_config(None, settings), None
    if labels:
        file = LabelFile(Location.of(labels), config.data)
    config = load_config(None, pairs_of(settings) | dict.fromkeys(_OF_THE_FILE if file else ()))
    columns, records = stored_columns(names, tests, file, config)
    notes = (judge_test(records) if tests else []) + (file.notes if file else [])
    pool = Pool.of(records, config, questions.task, names[0])
    return _compared(columns, pool, questions, config, notes)


def _compared(
    columns: Sequence[Given | Encoded],
    pool: Pool,
    questions: Questions,
    config: Config,
    notes: list[str],
) -> Comparison:
    figures, first = compare(columns, pool, questions, config), columns[0].name
    metrics, own = {}, {(f.title, f.budget): f.mean for f in figures if f.encoder == first}
    for figure in figures:
        whose = "" if figure.encoder == first else figure.encoder
        key = "_".join(filter(None, [figure.method, figure.budget, figure.condition, whose]))
        metrics[key] = figure.mean
    for baseline in ("untrained", "raw", GUESSING):
        rows = [
            f.title for f in figures if f.encoder == baseline and f.mean >= own[f.title, f.budget]
        ]
        notes = notes + [f"It did not beat {baseline} on: {'; '.join(rows)}."] * bool(rows)
    collapsed = has_collapsed(columns[0].vectors)
    return Comparison(
        metrics=metrics,
        table=table_of(figures, pool.basis),
        figures=[figure.model_dump() for figure in figures],
        health="collapsed" if collapsed else "ok",
        notes=["All records have nearly the same embedding."] * collapsed + notes,
        skipped=0,
    )


def _are_pairs(model: Model, data: Data, overrides: Overrides) -> bool:
    """If the user says so, or the columns' names do."""
    asked = pairs_of(overrides)
    if "modality" in asked or asked.keys() & {"data.text_column", "data.image_column"}:
        return asked.get("modality") == "pair"
    if asked.keys() & {"data.left_column", "data.right_column"}:
        return True
    reading = data_settings(asked)
    names = shared_names(data, trained := model.config.data, reading)
    if len(columns_in_common(trained, ("left", "right"), names)) == 2:
        return True
    return any(named_pair(head.schema.names) for _, head in Glimpse.of(data, reading).heads)
