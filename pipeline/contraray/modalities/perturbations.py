"""Damage done to the scored records, to see how a probe holds up.

A modality's `perturbation.py` has `PERTURBATIONS`, by name.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from contraray.batch import Inputs
from contraray.errors import InputError
from contraray.modalities.optional import optional_part
from contraray.modalities.protocols import Modality
from contraray.randomness import Keys, derive
from contraray.storage import Location


@dataclass(frozen=True)
class Subject:
    """The records, and an encoder or baseline with a probe on top."""

    modality: Modality
    records: Callable[[], Iterator[pa.Table]]
    seed: int
    describe: Callable[[Inputs], Any]
    """From a plain view to its features."""
    describe_beside: Callable[[Location], Callable[[Inputs], Any]]
    """The same where what the records share, such as a graph, is in another folder."""
    logits: Callable[[Any], Tensor]
    """The linear probe's, from features."""
    classes: Callable[[], Tensor]
    """The records' true classes, which only an adversary asks for."""

    def runs(self) -> Iterator[tuple[Inputs, Keys]]:
        """Collated records, each with a key that is the same whichever encoder reads it."""
        size = self.modality.records_at_once
        for table in self.records():
            for start in range(0, len(table), size):
                run = table.slice(start, size)
                yield self.modality.collate(run), derive(run["order"], self.seed, "perturbation")


Perturbation = Callable[[Subject, float], Iterator[Any]]
"""From an amount to the features of the changed records, a run at a time."""


def perturbation_for(kind: str, name: str) -> Perturbation:
    known = optional_part(kind, "perturbation", "has no perturbations").PERTURBATIONS
    if name not in known:
        raise InputError(
            f'There is no perturbation "{name}" of {kind} data. Use: {", ".join(known)}.'
        )
    return known[name]


def margins(logits: Tensor, classes: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """By how much each true class leads its closest rival, and that rival."""
    best = logits.scatter(1, classes[:, None], -torch.inf).max(1)
    return (logits.gather(1, classes[:, None])[:, 0] - best.values).numpy(), best.indices.numpy()
