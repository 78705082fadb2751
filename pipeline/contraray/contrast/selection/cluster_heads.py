"""Two ways to assign unit vectors to clusters. Each gives logits, and starts from k-means."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class CentresHead(nn.Module):
    """`q_ik ∝ (1 + ‖h_i − μ_k‖²/ν)^(−(ν+1)/2)`, trained by `10⁻³·KL(p‖q)` towards `p ∝ q²/Σ_i q`.

    Unit vectors are at most 2 apart, so with `ν = 1` no record could ever be sure of its cluster.
    Here `h` lies on a larger sphere and the kernel has lighter tails.
    """

    RADIUS_SQUARED = 20
    NU = 30

    def __init__(self, clusters: int, width: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.zeros(clusters, width))

    def forward(self, unit: Tensor) -> Tensor:
        squared = 1 + self.centres.square().sum(1) - 2 * unit @ self.centres.T
        return -(self.NU + 1) / 2 * torch.log1p(self.RADIUS_SQUARED / self.NU * squared)

    def loss(self, unit: Tensor, positives: Tensor, noise: Tensor, progress: float) -> Tensor:
        log_q = self(unit).log_softmax(1)
        log_p = (2 * log_q - log_q.logsumexp(0)).log_softmax(1).detach()
        return 1e-3 * F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


class GumbelHead(nn.Module):
    """A linear layer with Gumbel-Softmax. The balance term alone would be content with any even
    split, so a record's two views are also asked to agree."""

    SHARPNESS = 10
    BALANCE = 0.05
    AGREEMENT = 0.05

    def __init__(self, clusters: int, width: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.zeros(clusters, width))
        self.bias = nn.Parameter(torch.zeros(clusters))

    def forward(self, unit: Tensor) -> Tensor:
        return self.SHARPNESS * F.linear(unit, self.centres, self.bias)

    def loss(self, unit: Tensor, positives: Tensor, noise: Tensor, progress: float) -> Tensor:
        logits = self(unit)
        q = ((logits + noise) / max(0.1, (1 - progress) ** 0.5)).softmax(1)
        imbalance = (q.mean(0) - 1 / len(self.bias)).abs().sum()
        disagreement = F.cross_entropy(logits, self(positives).softmax(1).detach())
        return self.BALANCE * imbalance + self.AGREEMENT * disagreement
