"""A term that spreads a batch over all directions."""

import torch.nn.functional as F
from torch import Tensor


def diversity(vectors: Tensor) -> Tensor:
    """`log(d·mean_ij s(z_i, z_j)²)`: `log d` if all rows lie on a line, 0 if evenly spread.

    The mean is the squared norm of the `[d, d]` second moment, so no `[n, n]` matrix is made.
    """
    unit = F.normalize(vectors)
    moment = unit.T @ unit / len(unit)
    return (unit.shape[1] * moment.square().sum()).clamp(min=1e-12).log()
