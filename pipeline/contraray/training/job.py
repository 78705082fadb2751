"""What one rank does, whether Ray started it or the user's own process did."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import psutil
import torch

from contraray import distributed
from contraray.batch import Batch
from contraray.config.settings import Config
from contraray.contrast.contrastive import Contrastive
from contraray.contrast.local_global import LocalGlobal
from contraray.contrast.pairings import build_pairing
from contraray.contrast.rows import Space
from contraray.data.resident import Resident
from contraray.data.shards import Shards
from contraray.data.stream import Stream
from contraray.environment import keep_freed_memory
from contraray.method import Method
from contraray.modalities.parents import storage_of
from contraray.model import Model
from contraray.randomness import digest
from contraray.towers import first_tower, inherit, untrained_towers
from contraray.training.checkpoints import Checkpoint, Checkpoints
from contraray.training.compilation import compile_encoders
from contraray.training.loop import Observer, train


@dataclass(frozen=True)
class Job:
    config: Config
    """Resolved: nothing is left for the machine or the data to decide."""
    shards: Shards
    checkpoints: Checkpoints
    pause_at: int | None = None

    def method(self) -> Method:
        config = self.config
        towers = untrained_towers(config, self.shards.manifest.preprocessing)
        inherit(towers, storage_of(self.shards.folder))
        tower = first_tower(towers)
        if config.objective.kind == "local-global":
            return LocalGlobal(towers, config.train.seed)
        populations = tuple(digest(name.encode()) for name in tower.modality.populations)
        space = Space(
            self.shards.count("train"),
            tower.projection_width,
            self.shards.feed().sides,
            populations,
        )
        return Contrastive(config, towers, build_pairing(config.pairing), space, config.train.seed)

    def model(self, checkpoint: Checkpoint, device: str | None = None) -> Model:
        """Return the encoder of `checkpoint` on `device`, by default the training device."""
        towers = untrained_towers(self.config, self.shards.manifest.preprocessing)
        towers.load_state_dict(checkpoint.under("method.towers."))
        settings = self.config.model_dump(mode="json", exclude={"storage", "search"})
        model = Model(towers, settings, device or self.config.cluster.device)
        model.unseen = self.shards.scored_digest
        return model

    def load_latest_model(self, device: str) -> Model:
        checkpoint = self.checkpoints.latest()
        assert checkpoint is not None
        return self.model(checkpoint, device)

    def stream(self, rank: int, world: int) -> Stream:
        return Stream(self.shards, self.config, rank, world)

    def run(
        self, observer: Observer, feed: Callable[[range], Iterable[Batch]] | None = None
    ) -> None:
        """`feed` stands in for `Stream.batches` when other processes do that work."""
        stream = self.stream(distributed.rank(), distributed.world_size())
        device = torch.device(self.config.cluster.device or "cpu")
        method = self.method()
        # Ranks may cut their rows into different numbers of micro-batches, so those can't sync.
        if device.type == "cuda" and stream.world > 1 and not self.config.train.micro_batch:
            distributed.synchronize_batch_norms(method)

        if device.type == "cuda" and self.config.cluster.views_in == "worker":
            room = min(torch.cuda.mem_get_info()[0], psutil.virtual_memory().available // 2) // 4
            feed = resident.batches if (resident := Resident.of(stream, device, room)) else feed

        def batches(steps: range) -> Iterator[Batch]:
            return (stream.deliver(batch, device) for batch in (feed or stream.batches)(steps))

        with (
            tuned_for_training(self.config.cluster.threads or 1, device),
            compile_encoders(method, self.config.train.compile, device),
        ):
            train(
                method.to(device),
                batches,
                self.config.train,
                self.checkpoints,
                observer,
                self.pause_at,
            )


@contextlib.contextmanager
def tuned_for_training(threads: int, device: torch.device) -> Iterator[None]:
    """Set torch up for training, and leave the caller's threads and random state as they were."""
    keep_freed_memory()
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]
