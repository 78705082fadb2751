"""A rank's records kept on its GPU, so that a step reads no file and uploads only row numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from contraray.batch import Batch, Inputs, upload
from contraray.data.stream import Stream


@dataclass(frozen=True)
class Resident:
    stream: Stream
    first: int
    """The position of its first record."""
    identities: pa.Table
    collated: Inputs

    @staticmethod
    def of(stream: Stream, device: torch.device, room: int) -> "Resident | None":
        """None if they take more than `room` bytes, or can't be picked from by row."""
        shards, feed, owned = (
            stream.shards,
            stream.feed,
            stream.plan.owned(stream.rank, stream.world),
        )
        on_disk = shards.manifest.bytes // stream.world
        if on_disk > room or feed.collated_bytes(next(iter(shards.head("train", 1)))) is None:
            return None
        blocks, rows = shards.blocks_holding("train", np.asarray(owned))
        records = blocks.slice(int(rows[0]), len(owned))
        if (feed.collated_bytes(records) or 0) > room:
            return None
        identities = records.select(["content", "group"]).take(np.arange(len(records)))
        collated = feed.to_device(feed.collate(records), device)
        return Resident(stream, owned.start, identities, collated)

    def batches(self, steps: range) -> Iterator[Batch]:
        """The same as `Stream.batches` gives, when the worker makes the views."""
        stream = self.stream
        for task in stream.plan.tasks(steps):
            positions = stream.plan.positions(task, stream.rank, stream.world)
            for step, ids in zip(task, positions, strict=True):
                rows = ids - self.first
                picked = {k: v[upload(rows, v.device)] for k, v in self.collated.items()}
                yield stream.batch(step, ids, self.identities.take(rows), picked)
