"""k-means on the sphere."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_K_MEANS_ROUNDS = 20
_SEEDING_TRIALS = 8


def k_means(unit: Tensor, clusters: int, random: np.random.Generator) -> Tensor:
    """Unit centres, from a greedy k-means++ start. In torch, it repeats bit for bit."""
    centres = unit[random.integers(len(unit), size=1).tolist()]
    nearest = unit @ centres[0]
    while len(centres) < clusters:
        odds = (1 - nearest).double().clamp(min=1e-12).numpy(force=True)
        trials = unit[random.choice(len(unit), _SEEDING_TRIALS, p=odds / odds.sum()).tolist()]
        outcomes = torch.maximum(nearest, trials @ unit.T)
        best = outcomes.sum(1).argmax()
        centres, nearest = torch.cat([centres, trials[best, None]]), outcomes[best]
    for _ in range(_K_MEANS_ROUNDS):
        members = F.one_hot((unit @ centres.T).argmax(1), clusters).to(unit.dtype)
        centres = F.normalize(members.T @ unit + 1e-6 * centres)  # An empty cluster stays put.
    return centres
