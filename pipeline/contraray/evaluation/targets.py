"""Labels as things to predict: one class, several tags, or a quantity."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from contraray.config.finetune import Task
from contraray.errors import InputError
from contraray.evaluation.probes import label_draws
from contraray.reading.cells import LABEL_SEPARATOR, as_numbers, decimal_mark, unclear_number

Rows = NDArray[np.int64]

_MOST_TAGS = 256
_MOST_PLAIN_CLASSES = 20
MOST_CLASSES = 256
"""More are classes only if they repeat, and are not clustered."""
_FEWEST_RECORDS_A_CLASS = 10
_FEWEST_IN_ALL = 2
METRIC_NAMES = {"classes": "accuracy", "tags": "f1_micro", "quantity": "r2"}
_MAY_BE_CLASSES = {"None", "-"}
_MEASURES = {"classes": "accuracy", "tags": "micro F1", "quantity": "R²"}


@dataclass(frozen=True)
class Targets:
    task: Task
    names: tuple[str, ...]
    """Of the classes or tags."""
    values: Tensor
    """`[n]` class numbers, `[n, tags]` of 0 and 1, or `[n, 1]` numbers."""

    @staticmethod
    def of(labels: Sequence[str], task: Task | None = None) -> "Targets":
        task = task or task_of(labels)
        if task == "quantity":
            if label := _unclear(labels):
                raise InputError(
                    f'In the label "{label}", the comma may mark decimals or thousands. Save the '
                    "labels with decimal points, and no marks of thousands."
                )
            if (numbers := _numbers(labels)) is None or not np.isfinite(numbers).all():
                odd = next(each for each in dict.fromkeys(labels) if _numbers([each]) is None)
                raise InputError(f'The label "{odd}" is not a number.')
            return Targets(task, (), torch.tensor(numbers))
        if task == "classes":
            names, classes = np.unique(np.array(labels, object), return_inverse=True)
            return Targets(task, tuple(names), torch.from_numpy(classes))
        tags = [{t.strip() for t in each.split(LABEL_SEPARATOR)} - {""} for each in labels]
        counts = Counter(tag for each in tags for tag in sorted(each))
        kept = sorted(tag for tag, _ in counts.most_common(_MOST_TAGS))
        marks = np.array([[tag in each for tag in kept] for each in tags], np.float32)
        return Targets(task, tuple(kept), torch.from_numpy(marks))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Targets":
        return replace(self, values=self.values[rows])

    @property
    def width(self) -> int:
        """Of a predictor's output: a logit for each class or tag, or the quantity."""
        return len(self.names) or 1

    @property
    def measure(self) -> str:
        return _MEASURES[self.task]

    @property
    def varies(self) -> bool:
        return bool((self.values != self.values[:1]).any())

    def score(self, outputs: Tensor) -> float:
        truth = self.values.double()
        if self.task == "classes":
            return (outputs.argmax(1) == truth).double().mean().item()
        if self.task == "tags":
            found = outputs > 0
            return (2 * truth[found].sum() / (truth.sum() + found.sum()).clamp(min=1)).item()
        error = (outputs - truth).square().mean()
        return (1 - error / truth.var(correction=0)).item() if self.varies else 0.0

    def losses(self, outputs: Tensor, smoothing: float) -> Tensor:
        """One for each record."""
        truth = self.values
        if self.task == "classes":
            return F.cross_entropy(outputs, truth, reduction="none", label_smoothing=smoothing)
        loss = F.binary_cross_entropy_with_logits if self.task == "tags" else F.mse_loss
        return loss(outputs, truth, reduction="none").mean(1)

    def with_noise(self, share: float, random: np.random.Generator) -> "Targets":
        """That share get another class, drawn evenly; or another record's tags or quantity."""
        values, count = self.values.clone(), round(share * len(self))
        chosen = torch.from_numpy(random.permutation(len(self))[:count])
        if self.task == "classes":
            steps = torch.from_numpy(random.integers(1, self.width, count))
            values[chosen] = (values[chosen] + steps) % self.width
        else:
            offsets = torch.from_numpy(random.integers(1, len(self), count))
            values[chosen] = values[(chosen + offsets) % len(self)]
        return replace(self, values=values)


def task_of(labels: Sequence[str]) -> Task:
    """Numbers are a quantity if any has a fraction, or if many differ and they seldom repeat,
    unless they count up from 0 as the numbers of classes do."""
    distinct = list(set(labels))
    if any(LABEL_SEPARATOR in label for label in distinct):
        return "tags"
    if (numbers := _numbers(distinct)) is None:
        return "classes"
    count = len(numbers := numbers[np.isfinite(numbers)])
    are_many = count > max(_MOST_PLAIN_CLASSES, len(labels) // _FEWEST_RECORDS_A_CLASS)
    are_class_numbers = numbers.min() >= 0 and 0.9 * numbers.max() <= count <= len(labels) / 2
    return "quantity" if (numbers % 1).any() or (are_many and not are_class_numbers) else "classes"


def usual_task(labels: Sequence[str]) -> Task | None:
    """What is scored when nothing is asked for. A few numbers, such as half stars, are classes.
    None if the labels are all one, or are names that hardly ever repeat, or unclear numbers."""
    count, task = len(set(labels)), task_of(labels) if labels else None
    if task == "quantity" and count <= _MOST_PLAIN_CLASSES:
        task = "classes"
    are_names = task == "classes" and count > max(MOST_CLASSES, len(labels) // 2)
    are_unclear = task == "quantity" and _unclear(labels)
    return None if count < 2 or are_names or are_unclear else task


def has_label(records: pa.Table, among: Sequence[str] | None = None) -> NDArray[np.bool_]:
    """If the labels are numbers, `NA` and the like stand for none. `among` is all the labels,
    where these records have only some."""
    labels = records["label"]
    among = labels.drop_null().to_pylist() if among is None else among
    distinct = list(set(among))
    if (numbers := _numbers(distinct)) is None:
        return labels.is_valid().to_numpy()
    kept = set(itertools.compress(distinct, np.isfinite(numbers[:, 0])))
    kept |= set() if usual_task(among) == "quantity" else _MAY_BE_CLASSES
    return pc.is_in(labels, pa.array(list(kept), pa.string())).to_numpy()


def _numbers(labels: Sequence[str]) -> NDArray[np.float32] | None:
    """With NaN for those that are missing; None unless the others are numbers."""
    numbers = as_numbers(column := _column(labels), decimal_mark(column) or ".")
    return numbers if numbers is not None and np.isfinite(numbers).any() else None


def _unclear(labels: Sequence[str]) -> str | None:
    return None if decimal_mark(column := _column(labels)) else unclear_number(column)


def _column(labels: Sequence[str]) -> pa.ChunkedArray:
    return pa.chunked_array([labels], pa.string())


@dataclass(frozen=True)
class Budget:
    """How many labels a predictor may learn from: a share of each class, or a number of each.
    Tags and quantities count as one class."""

    share: float = 1
    count: int = 0

    @staticmethod
    def of(given: str | float) -> "Budget":
        """`1%` or `0.01`, `10`, or `all`."""
        text = str(given).strip().lower().replace("all", "100%")
        if re.fullmatch(r"0*[1-9]\d{0,11}", text):
            return Budget(0, int(text))
        if found := re.fullmatch(r"(\d*\.?\d+(?:e-\d+)?) ?(%?)", text):
            share = float(found[1]) / (100 if found[2] else 1)
            if 0 < share <= 1:
                return Budget(share)
        raise InputError(
            f'A budget can\'t be "{given}". Give a share of the labels, such as 1%, a number of '
            "them for each class, such as 10, or all."
        )

    def __str__(self) -> str:
        return str(self.count or ("all" if self.share == 1 else f"{100 * self.share:g}%"))

    def rows(self, targets: Targets, seed: int, draw: int) -> Rows:
        """In their own order. A larger budget's hold a smaller one's."""
        by_class = targets.task == "classes"
        classes = targets.values.numpy() if by_class else np.zeros(len(targets), np.int64)
        fewest = max(self.count, 1 if by_class else _FEWEST_IN_ALL)
        return np.sort(label_draws(classes, self.share, seed, fewest, draw + 1)[-1])
