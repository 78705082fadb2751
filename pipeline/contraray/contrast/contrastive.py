"""The method that every recipe builds: a pairing, negatives, a selection and an objective."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from contraray import distributed
from contraray.batch import Batch
from contraray.config.contrast import Contrast
from contraray.contrast.measures import ANCHORS_MEASURED, geometry, global_ratios
from contraray.contrast.negatives import build_negatives
from contraray.contrast.objectives import Objective
from contraray.contrast.objectives.diversity import diversity
from contraray.contrast.objectives.terms import AnchorLosses, Terms
from contraray.contrast.pairings import Pairing
from contraray.contrast.rows import Comparison, Space
from contraray.contrast.selection import build_selection
from contraray.contrast.selection.rules import other_records, own_negative
from contraray.method import Loss, Method, Step, parameter_groups


class Contrastive(Method):
    def __init__(
        self, settings: Contrast, towers: nn.ModuleDict, pairing: Pairing, space: Space, seed: int
    ) -> None:
        super().__init__()
        self.settings, self.towers, self.pairing = settings, towers, pairing
        negatives = settings.negatives
        if settings.objective.kind == "n-pair":  # Its negatives are the other pairs' positives.
            negatives = negatives.model_copy(update={"views": "other"})
        self.negatives = build_negatives(negatives, towers, space, seed)
        self.selection = build_selection(settings.selection, space, seed)
        objective = settings.objective
        if negatives.views == "given":  # Dealing would take an anchor's own negative from it.
            objective = objective.model_copy(update={"tuplet_size": space.records})
        self.objective = Objective(objective, space.records, seed)

    def forward(self, batch: Batch, step: Step) -> Loss:
        comparisons: list[Comparison] = self.negatives(self.pairing, self.towers, batch, step)
        in_bf16 = torch.is_autocast_enabled(batch.ids.device.type)
        with torch.autocast(batch.ids.device.type, enabled=False):
            terms = [self._terms(comparison, step, in_bf16) for comparison in comparisons]
            losses = self._losses(terms, comparisons, step)
            count = losses.counted.sum()

            # These terms span the global batch, so each rank adds its share of the same value.
            shared, metrics = self.selection(comparisons[0], step)
            if weight := self.settings.objective.diversity:
                anchors = torch.cat([comparison.anchors.vectors for comparison in comparisons])
                shared = shared + weight * diversity(*distributed.gather(anchors))
            if step.measure:
                metrics |= self._measure(terms, comparisons, step)
        return Loss(losses.sum() + count * shared, count, metrics)

    def after_step(self, step: Step) -> None:
        self.negatives.after_step(self.towers)
        self.selection.after_step(step)
        self.objective.after_step()

    def frozen(self, step: Step) -> Iterable[nn.Parameter]:
        return self.towers.parameters() if self.selection.freezes_towers(step) else ()

    def parameter_groups(self) -> list[dict[str, Any]]:
        own = [*self.selection.parameters(), *self.objective.parameters()]
        return [*parameter_groups(self.towers), {"params": own, "weight_decay": 0}]

    def _terms(self, comparison: Comparison, step: Step, in_bf16: bool) -> Terms:
        """The first rule is always the one that sets a record's own rows aside."""
        anchors, positives, candidates = comparison
        normalised = self.objective.normalised
        rules = [other_records(anchors, candidates, self.settings.selection.mask_duplicates)]
        if self.settings.negatives.views == "given":
            rules = [own_negative(anchors, candidates, rules[0])]
        rules += self.selection.rules(comparison, rules, normalised, step)
        symmetric = candidates is anchors and self.selection.symmetric
        coarse = in_bf16 and not self.selection.ranks_similarities
        terms = Terms(anchors.vectors, positives, candidates.vectors, rules, symmetric, coarse)
        return terms.normalised() if normalised else terms

    def _losses(
        self, terms: list[Terms], comparisons: list[Comparison], step: Step
    ) -> AnchorLosses:
        each = [self.objective(*pair, step) for pair in zip(terms, comparisons, strict=True)]
        return AnchorLosses(*map(torch.cat, zip(*each, strict=True)))

    @torch.no_grad()
    def _measure(
        self, terms: list[Terms], comparisons: list[Comparison], step: Step
    ) -> dict[str, float]:
        terms = [each.first(ANCHORS_MEASURED) for each in terms]
        # A curriculum raises the loss as it goes, so progress shows only over all the negatives.
        unweighted = [each._replace(rules=each.rules[:1]) for each in terms]
        plain = self._losses(unweighted, comparisons, step)
        chance = self._losses([each.collapsed() for each in unweighted], comparisons, step)
        losses = {
            "unweighted_loss": (plain.sum(), plain.counted.sum()),
            "chance_loss": (chance.sum(), chance.counted.sum()),
        }
        metrics = global_ratios(losses) | geometry(terms[0], self.settings.selection.kind != "all")
        if self.settings.objective.learn_temperature:
            metrics["temperature"] = 1 / float(self.objective.scale)
        return metrics
