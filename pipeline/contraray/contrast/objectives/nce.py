"""Noise-contrastive estimation against a memory bank (Wu et al. 2018)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from contraray import distributed
from contraray.contrast.kernel import log_sum_exp, weighted_sum
from contraray.contrast.objectives.terms import AnchorLosses, Terms


def nce(terms: Terms, scale: float, log_z: Tensor, records: int, proximal: float) -> AnchorLosses:
    """Binary cross-entropy on `v·f/τ − log Z − log(m/N)`: 1 for the record's own row, 0 for each
    of the `m` noise rows, summed; plus `proximal·‖f − v_own‖²`."""
    offset = log_z + math.log(len(terms.candidates) / records)
    noise, weight = weighted_sum(
        lambda s, _: F.softplus(scale * s - offset), terms.anchors, terms.candidates, terms.rules
    )
    own = F.softplus(offset - scale * terms.positive_similarity())
    drift = (terms.anchors - terms.positives).square().sum(1)
    return AnchorLosses(own + noise + proximal * drift, weight != 0)


@torch.no_grad()
def estimate_log_z(terms: Terms, scale: float, records: int) -> Tensor:
    """`Z = N·mean(e^{v·f/τ})` over every rank's anchors and the noise rows."""
    (rows,) = distributed.gather(log_sum_exp(terms.anchors, terms.candidates, scale, unit=True))
    return rows.logsumexp(0) + math.log(records / (len(rows) * len(terms.candidates)))
