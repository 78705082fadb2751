"""One rank's batches, read from the shards in the order of the plan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from contraray.batch import Batch, Inputs
from contraray.config.settings import Config
from contraray.data.plan import Plan
from contraray.data.shards import Shards
from contraray.modalities.protocols import Feed
from contraray.randomness import Draw, seed_for


@dataclass(frozen=True)
class Stream:
    shards: Shards
    config: Config
    rank: int = 0
    world: int = 1

    @property
    def plan(self) -> Plan:
        train = self.config.train
        records, block_rows = self.shards.count("train"), self.shards.manifest.block_rows
        return Plan(records, train.batch_size, train.lanes, block_rows, train.seed)

    @cached_property
    def feed(self) -> Feed:
        return self.shards.feed()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A task opens the feed again, with whatever that holds in memory."""
        return Stream, (self.shards, self.config, self.rank, self.world)

    def batches(self, steps: range) -> Iterator[Batch]:
        """The data side's work."""
        plan, feed = self.plan, self.feed
        for task in plan.tasks(steps):
            positions = plan.positions(task, self.rank, self.world)
            blocks, rows = self.shards.blocks_holding("train", positions)
            blocks = blocks.drop_columns(["order", "id", "label", "split"])
            for step, ids, places in zip(task, positions, rows, strict=True):
                records = blocks.take(places)
                batch = self.batch(step, ids, records, feed.collate(records))
                yield batch if self._worker_makes_views else self._augment(batch)

    def batch(
        self, step: int, ids: NDArray[np.int64], records: pa.Table, collated: Inputs
    ) -> Batch:
        return Batch(
            ids=torch.tensor(ids),
            contents=torch.tensor(self.feed.contents(records)),
            groups=torch.tensor(records["group"].to_numpy()),
            seeds=torch.tensor(self.plan.keys(step, self.rank, self.world).view(np.int64)),
            views=(collated,),
            shared_seed=torch.tensor(seed_for(self.config.train.seed, "shared", step)),
        )

    def deliver(self, batch: Batch, device: torch.device) -> Batch:
        """The training side's work on a batch from `batches`."""
        if self._worker_makes_views:
            batch = self._augment(
                replace(batch, views=(self.feed.to_device(batch.views[0], device),))
            )
        return batch.to(device)

    @property
    def _worker_makes_views(self) -> bool:
        return self.config.cluster.views_in == "worker"

    def _augment(self, batch: Batch) -> Batch:
        draw = Draw(batch.seeds.numpy().view(np.uint64), int(batch.shared_seed))
        views = self.feed.training_views(batch.views[0], draw, self.config)
        return replace(batch, views=tuple(views))
