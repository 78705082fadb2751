"""Probes of several descriptions of the same records, over budgets, draws and kinds of damage.

Every description meets the same labels, the same wrong labels and the same random damage.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, product

import numpy as np
from torch import Tensor

from contraray.batch import Inputs
from contraray.config.questions import Questions
from contraray.config.settings import Config
from contraray.errors import InputError
from contraray.evaluation import predictors
from contraray.evaluation.figures import Figure
from contraray.evaluation.pool import Listing, Pool
from contraray.evaluation.predictors import PROBES, Predictor
from contraray.evaluation.targets import Budget, Rows, Targets
from contraray.evaluation.vectors import Stack, Vectors, held, stacked
from contraray.modalities.perturbations import Subject, perturbation_for
from contraray.model import Model
from contraray.randomness import generator, seed_for
from contraray.storage import Location

GUESSING = "guessing"


@dataclass(frozen=True)
class Given:
    name: str
    vectors: Tensor


@dataclass(frozen=True)
class Encoded:
    """A model's embeddings of the records or, if `is_raw`, its modality's baseline."""

    name: str
    model: Model
    listing: Listing
    is_raw: bool = False

    @cached_property
    def vectors(self) -> Vectors:
        folder = self.listing.shards.folder
        embedder, describe = self.model.embedder(folder), self._describer(folder)
        tables = self.listing.records(np.arange(len(self.listing.table)))
        stack = Stack(len(self.listing.table))
        for view in chain.from_iterable(map(embedder.plain_views, tables)):
            stack.add(describe(view))
        return stack.whole

    def perturbed(
        self, name: str, amount: float, rows: Rows, truth: Targets, probe: Predictor, seed: int
    ) -> Vectors:
        def classes() -> Tensor:
            if truth.task != "classes":
                raise InputError(f"{name} needs labels that are classes.")
            return truth.values

        folder, tower = self.listing.shards.folder, self.model.tower
        subject = Subject(
            tower.modality.beside(folder),
            partial(self.listing.records, rows),
            seed,
            self._describer(folder),
            self._describer,
            probe,
            classes,
        )
        return stacked(list(perturbation_for(tower.kind, name)(subject, amount)))

    def _describer(self, folder: Location) -> Callable[[Inputs], Vectors]:
        embedder = self.model.embedder(folder)
        if self.is_raw:
            return lambda view: held(embedder.modality.baseline(view))
        return embedder.encode_plain


def compare(
    columns: Sequence[Given | Encoded], pool: Pool, questions: Questions, config: Config
) -> list[Figure]:
    figures = []
    for budget in dict.fromkeys(map(Budget.of, questions.budgets)):
        draws = [pool.draw(budget, number) for number in range(questions.draws)]
        values: dict[tuple[str, str, str], list[float]] = defaultdict(list)
        for column in columns:
            trial = _Trial(column, pool, questions, config)
            for number, rows in enumerate(draws):
                for condition, probe, score in trial.scores(number, rows):
                    values[condition, probe, column.name].append(score)
        for condition, probe, _ in list(values) if isinstance(columns[0], Given) else ():
            values[condition, probe, GUESSING] = [_guessed(pool, *rows) for rows in draws]
        figures += [
            Figure(
                encoder=name,
                method=probe,
                budget=str(budget),
                labels=len(draws[0][0]),
                condition=condition,
                measure=pool.targets.measure,
                values=scores,
            )
            for (condition, probe, name), scores in values.items()
        ]
    return figures


def _guessed(pool: Pool, known: Rows, asked: Rows) -> float:
    return pool.targets[asked].score(predictors.guessing(pool.targets[known])(asked))


class _Trial:
    def __init__(
        self, column: Given | Encoded, pool: Pool, questions: Questions, config: Config
    ) -> None:
        self.column, self.pool, self.questions, self.config = column, pool, questions, config
        self._rows: tuple[Rows, ...] = ()

    def scores(self, number: int, rows: tuple[Rows, Rows]) -> Iterator[tuple[str, str, float]]:
        """Each condition, probe and score. The same labels as last time are not fitted again."""
        column, questions, seed = self.column, self.questions, self.pool.seed
        known, asked = (column.vectors[each] for each in rows)
        targets, truth = (self.pool.targets[each] for each in rows)
        probes = list(dict.fromkeys(questions.probes))
        if not (self._rows and all(map(np.array_equal, self._rows, rows))):
            needed = {*probes, *["linear"] * bool(questions.perturb)}
            self._rows, self._fitted = (
                rows,
                {p: PROBES[p](known, targets, self.config) for p in needed},
            )
            yield from (("", p, truth.score(self._fitted[p](asked))) for p in probes)
        for share, probe in product(dict.fromkeys(questions.label_noise), probes):
            noisy = targets.with_noise(share, generator(seed, "label noise", number))
            predict = PROBES[probe](known, noisy, self.config)
            yield f"label_noise={share:g}", probe, truth.score(predict(asked))
        for name, amount in dict.fromkeys(questions.perturb):
            assert isinstance(column, Encoded)
            attacked = self._fitted["linear"]
            changed = column.perturbed(
                name, amount, rows[1], truth, attacked, seed_for(seed, number)
            )
            for probe in probes:
                yield f"{name}={amount:g}", probe, truth.score(self._fitted[probe](changed))
