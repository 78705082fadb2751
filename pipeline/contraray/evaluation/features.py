"""Three descriptions of the same records: trained, untrained and raw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from contraray.batch import Inputs
from contraray.config.settings import Config
from contraray.data.shards import Shards, Split
from contraray.evaluation.scores import KINDS
from contraray.evaluation.targets import has_label
from contraray.evaluation.vectors import Stack, Vectors, held, stacked
from contraray.modalities.pair.sides import side_of
from contraray.modalities.parents import storage_of
from contraray.model import Embedder, Model
from contraray.towers import inherit, untrained_towers

_KEPT = ["order", "id", "label", "split", "group"]


@dataclass(frozen=True)
class Features:
    records: pa.Table
    """Their `order`, `id`, `label`, `split` and `group`."""
    vectors: dict[str, Vectors]
    by_group: bool = False
    """Whether the groups are populations, which are clustered separately."""

    def __len__(self) -> int:
        return len(self.records)

    @staticmethod
    def joined(each: Sequence["Features"]) -> "Features":
        if len(each) == 1:
            return each[0]
        vectors = {kind: stacked([one.vectors[kind] for one in each]) for kind in KINDS}
        return Features(pa.concat_tables(one.records for one in each), vectors, each[0].by_group)

    def take(self, rows: NDArray[Any]) -> "Features":
        if np.array_equal(rows, np.arange(len(self))):
            return self
        vectors = {kind: each[rows.copy()] for kind, each in self.vectors.items()}
        return replace(self, records=self.records.take(rows), vectors=vectors)

    def labelled(self, among: list[str] | None = None) -> "Features":
        return self.take(np.flatnonzero(has_label(self.records, among)))

    def first(self, count: int) -> "Features":
        return self.take(np.arange(min(count, len(self))))

    def in_order(self) -> "Features":
        return self.take(self.records["order"].to_numpy().argsort())

    @property
    def labels(self) -> list[str]:
        return self.records["label"].to_pylist()

    def classes(self, *others: "Features") -> tuple[Tensor, ...]:
        """Class numbers, on which these and `others` agree."""
        labels = [each.labels for each in (self, *others)]
        return classes_of([name for each in labels for name in each]).split(list(map(len, labels)))

    def populations(self) -> list[NDArray[np.int64]]:
        groups = self.records["group"].to_numpy() * self.by_group
        return [np.flatnonzero(groups == group) for group in np.unique(groups)]


def classes_of(labels: Sequence[str | None]) -> Tensor:
    """Class numbers, with -1 for no label."""
    numbers = {name: n for n, name in enumerate(sorted(filter(None, set(labels))))}
    return torch.tensor([numbers.get(label or "", -1) for label in labels], dtype=torch.long)


def starting_point(model: Model, shards: Shards, config: Config) -> Model:
    """The untrained encoder or, in a run that started from a parent, that parent."""
    if not config.parents:
        return model.untrained()
    towers = untrained_towers(config, shards.manifest.preprocessing)
    inherit(towers, storage_of(shards.folder), blank=True)
    return Model(towers, model.settings, str(model.device))


class Describer:
    """Of one tower. `side` says which side of pairs it describes."""

    def __init__(
        self, model: Model, untrained: Model, shards: Shards, side: str | None = None
    ) -> None:
        self.model, self.shards, self.side = model, shards, side
        models = {"trained": model, "untrained": untrained}
        if _new_norms_in(untrained.tower):
            sample = self.records("train", model.tower.modality.records_at_once)
            calibrate(untrained.embedder(shards.folder), sample)
        self.embedders = {kind: each.embedder(shards.folder) for kind, each in models.items()}
        self.modality = self.embedders["trained"].modality

    def records(self, split: Split, count: int) -> pa.Table:
        return pa.concat_tables(self._head(split, count))

    def _head(self, split: Split, count: int) -> Iterator[pa.Table]:
        return (side_of(t, self.side) if self.side else t for t in self.shards.head(split, count))

    def describe(self, view: Inputs) -> dict[str, Tensor]:
        """For a random view."""
        encoded = {kind: embedder.encode(view) for kind, embedder in self.embedders.items()}
        return encoded | {"raw": held(self.modality.baseline(view))}

    def describe_plain(self, kind: str, view: Inputs) -> Tensor:
        if kind == "raw":
            return held(self.modality.baseline(view))
        return self.embedders[kind].encode_plain(view)

    def describe_nodes(self, kind: str, nodes: NDArray[np.int64]) -> Tensor:
        views = self.embedders["trained"].plain_views(pa.table({"node": nodes}))
        return torch.cat([self.describe_plain(kind, view) for view in views])

    @torch.no_grad()
    def project(self, described: dict[str, Tensor]) -> dict[str, Tensor]:
        """The same after each encoder's projection head, which is where the loss acts."""
        return described | {
            kind: embedder.tower.head(described[kind].to(embedder.device)).cpu()
            for kind, embedder in self.embedders.items()
            if not embedder.tower.plan.projected
        }

    def features(self, split: Split, count: int) -> Features:
        records: list[pa.Table] = []
        stacks = {kind: Stack(min(count, self.shards.count(split))) for kind in KINDS}
        for table in self._head(split, count):
            # `take` copies the columns, so that the shard's pixels can be freed.
            records.append(table.select(_KEPT).take(np.arange(len(table))))
            for view in self.embedders["trained"].plain_views(table):
                for kind, stack in stacks.items():
                    stack.add(self.describe_plain(kind, view))
        vectors = {kind: stack.whole for kind, stack in stacks.items()}
        return Features(pa.concat_tables(records), vectors, bool(self.modality.populations))


def _new_norms_in(tower: nn.Module) -> list[Any]:
    """A parent's have their statistics."""
    norms = (each for each in tower.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm))
    return [each for each in norms if not each.num_batches_tracked]


@torch.no_grad()
def calibrate(embedder: Embedder, sample: pa.Table) -> None:
    """Give BatchNorm the data's statistics. Without them the baseline would be needlessly weak."""
    tower = embedder.tower
    momenta = {layer: layer.momentum for layer in _new_norms_in(tower)}
    if len(sample) < 2 or not momenta:
        return
    for layer in momenta:
        layer.train().momentum = 1.0
    rows = embedder.encode_plain(next(embedder.plain_views(sample)))
    if not tower.plan.projected:
        tower.head(rows.to(embedder.device))
    for layer, momentum in momenta.items():
        layer.eval().momentum = momentum
