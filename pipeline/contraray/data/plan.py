"""Which records make up each step: a pure function of the seed and the step's number.

A batch is cut into a fixed number of lanes, whatever the number of workers. Each lane owns a
run of the shuffled shards in proportion to its share of the batch, and goes through it again
and again: its blocks in a new order each time, and each block's records in a new order. A rank
owns neighbouring lanes, so it reads only its own blocks. An epoch's leftover records run on
into the next.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from contraray.ragged import offsets_of, spread
from contraray.randomness import Keys, derive, mixed, seed_for

Numbers = NDArray[np.int64]

_BLOCKS_PER_TASK = 8
"""A task reads a block twice where it shares one with the next task; more blocks, less waste."""
_SAMPLES_WORTH_A_TASK = 1 << 15


@dataclass(frozen=True)
class Plan:
    records: int
    batch_size: int
    lanes: int
    block_rows: int
    seed: int

    def __post_init__(self) -> None:
        assert self.lanes <= self.batch_size <= self.records

    def positions(self, steps: range, rank: int = 0, world: int = 1) -> NDArray[np.int64]:
        """`[len(steps), rows]` the records that `rank` holds at each step."""
        lanes = self._lanes(rank, world)
        slots = np.arange(lanes.start, lanes.stop + 1) * self.batch_size // self.lanes
        edges = slots * self.records // self.batch_size
        widths, sizes = np.diff(slots), np.diff(edges)
        starts, stops = steps.start * widths, steps.stop * widths
        # A lap is one lane in one epoch. On small data there are several to a step.
        lane, later = spread((stops - 1) // sizes - starts // sizes + 1)
        epochs = (starts // sizes)[lane] + later
        passed = starts[lane] - epochs * sizes[lane]
        wanted = passed, passed + (stops - starts)[lane]
        lap, places, records = self._orders(edges[lane], edges[lane + 1], epochs, *wanted)
        rows, columns = np.divmod(places - passed[lap], widths[lane[lap]])
        found = np.empty((len(steps), widths.sum()), np.int64)
        found[rows, slots[lane[lap]] - slots[0] + columns] = records
        return found

    def keys(self, step: int, rank: int = 0, world: int = 1) -> Keys:
        """A random key for each of those records, from its place in the global batch."""
        lanes = self._lanes(rank, world)
        slots = np.arange(self._slot(lanes.start), self._slot(lanes.stop))
        return derive(slots, self.seed, "record", step)

    def owned(self, rank: int, world: int) -> range:
        """All the records that `rank` ever holds."""
        lanes = self._lanes(rank, world)
        ends = (self._slot(lanes.start), self._slot(lanes.stop))
        return range(*(slot * self.records // self.batch_size for slot in ends))

    def tasks(self, steps: range) -> list[range]:
        """Runs of steps that are worth reading together."""
        samples = _BLOCKS_PER_TASK * self.block_rows * self.lanes
        if samples >= self.records:  # It holds them all, so it may as well be long.
            samples = max(samples, _SAMPLES_WORTH_A_TASK)
        length = -(-samples // self.batch_size)
        return [steps[start : start + length] for start in range(0, len(steps), length)]

    def _lanes(self, rank: int, world: int) -> range:
        assert world <= self.lanes
        return range(rank * self.lanes // world, (rank + 1) * self.lanes // world)

    def _slot(self, lane: int) -> int:
        return lane * self.batch_size // self.lanes

    def _orders(
        self, firsts: Numbers, lasts: Numbers, epochs: Numbers, starts: Numbers, stops: Numbers
    ) -> tuple[Numbers, Numbers, Numbers]:
        """For laps over the records `[first, last)`: the lap, place and record of the places
        `[start, stop)` in their orders. Blocks that hold none of those are not opened."""
        rows = self.block_rows
        lap, blocks = spread((lasts - 1) // rows - firsts // rows + 1)
        blocks = self._shuffled(blocks + firsts[lap] // rows, lap, "blocks", epochs[lap])
        low = np.maximum(blocks * rows, firsts[lap])
        sizes = np.minimum((blocks + 1) * rows, lasts[lap]) - low
        before = offsets_of(sizes)[:-1] - offsets_of(lasts - firsts)[lap]
        opened = np.flatnonzero((before + sizes > starts[lap]) & (before < stops[lap]))
        block, within = spread(sizes[opened])
        lap, places = lap[opened][block], before[opened][block] + within
        records = self._shuffled(low[opened][block] + within, block, "records", epochs[lap])
        kept = (places >= starts[lap]) & (places < stops[lap])
        return lap[kept], places[kept], records[kept]

    def _shuffled(self, numbers: Numbers, runs: Numbers, what: str, epochs: Numbers) -> Numbers:
        """Within each run, in that epoch's order."""
        distinct, places = np.unique(epochs, return_inverse=True)
        seeds = np.array([seed_for(self.seed, what, int(epoch)) for epoch in distinct], np.uint64)
        bits = max(1, int(runs[-1]).bit_length())  # One sort of both is far quicker than two.
        keys = runs.astype(np.uint64) << 64 - bits | mixed(numbers, seeds[places]) >> bits
        return numbers[keys.argsort()]
