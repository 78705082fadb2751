"""The losses, as functions of plain tensors, and the module that holds their state."""

import math

import torch
from torch import Tensor, nn

from contraray.config import contrast
from contraray.contrast.objectives import margins, softmax
from contraray.contrast.objectives.nce import estimate_log_z, nce
from contraray.contrast.objectives.terms import AnchorLosses, Terms
from contraray.contrast.rows import Comparison
from contraray.contrast.selection.rules import dealt, same_group
from contraray.method import Step

LARGEST_SCALE = 100


class Objective(nn.Module):
    def __init__(self, settings: contrast.Objective, records: int, seed: int) -> None:
        super().__init__()
        self.settings, self.records, self.seed = settings, records, seed
        assert settings.temperature is not None
        self.fixed_scale = 1 / settings.temperature
        if settings.learn_temperature:
            self.log_scale = nn.Parameter(torch.tensor(math.log(self.fixed_scale)))
        if settings.kind == "nce":
            self.log_z, self._has_log_z = nn.Buffer(torch.tensor(math.nan)), False

    @property
    def normalised(self) -> bool:
        """Whether it takes unit vectors."""
        return self.settings.kind not in ("n-pair", "tuplet")

    @property
    def scale(self) -> float | Tensor:
        return self.log_scale.exp() if self.settings.learn_temperature else self.fixed_scale

    def forward(self, terms: Terms, comparison: Comparison, step: Step) -> AnchorLosses:
        settings, who = self.settings, (comparison.anchors, comparison.candidates)
        match settings.kind:
            case "infonce":
                return softmax.infonce(terms, self.scale)
            case "decoupled":
                return softmax.decoupled(terms, self.scale)
            case "supervised":
                return softmax.supervised(terms, self.scale, same_group(*who))
            case "n-pair":
                return softmax.n_pair(terms, settings.norm_penalty)
            case "tuplet":
                own = dealt(*who, settings.tuplet_size, self.seed, step.index)
                return softmax.tuplet(terms._replace(rules=[*terms.rules, own], symmetric=False))
            case "triplet":
                return margins.triplet(terms, settings.margin)
            case "cosine-triplet":
                return margins.cosine_triplet(terms, settings.margin)
            case "pair-margin":
                return margins.pair_margin(terms, settings.margin)
            case "nce":
                if not self._has_log_z:  # From the first batch, or else from the checkpoint.
                    first = estimate_log_z(terms, self.fixed_scale, self.records)
                    self.log_z.copy_(first.where(self.log_z.isnan(), self.log_z))
                    self._has_log_z = True
                return nce(terms, self.fixed_scale, self.log_z, self.records, settings.proximal)
        raise AssertionError(f"{settings.kind} is a method of its own")

    @torch.no_grad()
    def after_step(self) -> None:
        if self.settings.learn_temperature:
            self.log_scale.clamp_(max=math.log(LARGEST_SCALE))
