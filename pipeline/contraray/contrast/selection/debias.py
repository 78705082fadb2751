"""Count less the negatives in the anchor's own cluster: they are likely of its class (GDCL).

Clusters live in the space of unit projections, the only one that batch, queue and bank share.
Each population, such as users and items, has a head and clusters of its own.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from contraray import distributed
from contraray.clustering import k_means
from contraray.config import contrast
from contraray.contrast.kernel import Index, Rule
from contraray.contrast.rows import Comparison, Ring, Rows, Space
from contraray.contrast.selection.cluster_heads import CentresHead, GumbelHead
from contraray.contrast.selection.rules import Selection
from contraray.method import Step
from contraray.randomness import derive, generator, uniform

_K_MEANS_SAMPLE = 4096
_ROWS_AT_ONCE = 8192


def cluster_count(settings: contrast.Debias, records: int) -> int:
    return settings.clusters or round(12 * max(1, math.sqrt(records / 100_000)))


class Debias(Selection):
    def __init__(self, settings: contrast.Debias, space: Space, seed: int) -> None:
        super().__init__()
        self.settings, self.seed = settings, seed
        self.clusters = cluster_count(settings, space.records)
        head = CentresHead if settings.head == "centres" else GumbelHead
        self.head = head(self.clusters, space.width)
        self.populations = space.populations
        self.other_heads = nn.ModuleList(
            head(self.clusters, space.width) for _ in space.populations[1:]
        )
        self.recent = Ring(_K_MEANS_SAMPLE, space)
        self.started = nn.Buffer(torch.tensor(False))
        self._started = False
        """The same on the host, where reading it makes no GPU wait."""
        self.register_load_state_dict_post_hook(_recall)

    def rules(
        self, comparison: Comparison, allowed: Sequence[Rule], normalised: bool, step: Step
    ) -> list[Rule]:
        if not self._started or step.progress < self.settings.warmup:
            return []
        left = self._sure_clusters(comparison.anchors)
        right = self._sure_clusters(comparison.candidates)

        def rule(similarity: Tensor, rows: Index, columns: Index) -> Tensor:
            apart = torch.ne(left[rows, None], right[columns], out=torch.empty_like(similarity))
            return apart.clamp_(min=self.settings.weight)

        return [rule]

    def _heads(self, rows: Rows) -> Iterator[tuple[Any, Tensor]]:
        """Each head, with the places of the rows that are its own."""
        places = torch.arange(len(rows.ids), device=rows.ids.device)
        own = [places[rows.groups == group] for group in self.populations] or [places]
        return zip([self.head, *self.other_heads], own, strict=True)

    @torch.no_grad()
    def _assigned(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """How sure each row is of its cluster, and the cluster's number over all heads."""
        confidence, cluster = rows.vectors.new_zeros(len(rows.ids)), torch.zeros_like(rows.ids)
        for number, (head, own) in enumerate(self._heads(rows)):
            for chunk in own.split(_ROWS_AT_ONCE):
                confidence[chunk], found = head(F.normalize(rows.vectors[chunk])).softmax(1).max(1)
                cluster[chunk] = found + number * self.clusters
        return confidence, cluster

    def _sure_clusters(self, rows: Rows) -> Tensor:
        """Each row's cluster; where it is unsure, NaN, which equals nothing."""
        confidence, cluster = self._assigned(rows)
        return cluster.to(confidence.dtype).where(confidence >= self.settings.confidence, math.nan)

    def forward(
        self, comparison: Comparison, step: Step
    ) -> tuple[Tensor | float, dict[str, float]]:
        anchors = comparison.anchors.gathered()
        unit = F.normalize(anchors.vectors)
        self._latest: Rows = anchors._replace(vectors=unit.detach())
        if not self._started:
            return 0.0, {}
        (positives,) = distributed.gather(F.normalize(comparison.positives.detach()))
        noise = unit.new_zeros(len(unit), self.clusters)
        if isinstance(self.head, GumbelHead):
            keys = derive(anchors.ids.numpy(force=True), self.seed, step.index)
            draws = uniform(keys, "gumbel", self.clusters).T.clip(min=1e-12)
            noise = unit.new_tensor(-np.log(-np.log(draws)))
        loss = sum(
            head.loss(unit[own], positives[own], noise[own], step.progress)
            for head, own in self._heads(anchors)
            if len(own)
        )
        return loss, self._metrics(self._latest) if step.measure else {}

    def _metrics(self, rows: Rows) -> dict[str, float]:
        confidence, cluster = self._assigned(rows)
        clusters = self.clusters * (1 + len(self.other_heads))
        shares = cluster.bincount(minlength=clusters) / len(cluster)
        sizes = {f"cluster_share/{k:02}": share for k, share in enumerate(shares.tolist())}
        return {
            "cluster_confidence": confidence.mean().item(),
            "largest_cluster": max(sizes.values()),
        } | sizes

    def freezes_towers(self, step: Step) -> bool:
        return self.settings.freeze and self._started and step.progress < self.settings.warmup

    @torch.no_grad()
    def after_step(self, step: Step) -> None:
        if self._started:
            return
        self.recent.push(self._latest)
        if step.progress >= self.settings.warmup / 2:
            random, recent = generator(self.seed, "k-means"), self.recent.filled()
            for head, own in self._heads(recent):
                sample = recent.vectors[own] if len(own) else recent.vectors
                centres = k_means(sample, self.clusters, random)
                distributed.copy_from_first_rank([centres])
                head.centres.copy_(centres)
            self.started.fill_(True)
            self._started = True


def _recall(debias: Debias, _: object) -> None:
    debias._started = bool(debias.started)
