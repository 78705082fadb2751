"""Damaged texts."""

from collections.abc import Iterator
from typing import Any

import torch

from contraray.modalities.perturbations import Subject
from contraray.modalities.text.views import Words


def drop_words(subject: Subject, chance: float) -> Iterator[Any]:
    for collated, keys in subject.runs():
        kept = Words.of(collated).thinned(chance, keys)
        arrays = {
            "host_counts": kept.counts,
            "host_sizes": kept.sizes,
            "host_pieces": kept.flat()[0],
        }
        fewer = {name: torch.from_numpy(array) for name, array in arrays.items()}
        yield subject.describe(subject.modality.plain(fewer))


PERTURBATIONS = {"drop_words": drop_words}
