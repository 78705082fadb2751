"""One draw of labels, put to three uses: a frozen probe, fine-tuning, and training from scratch."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from contraray.batch import Batch
from contraray.config.loading import override
from contraray.config.settings import Config
from contraray.data.plan import Plan
from contraray.evaluation import predictors
from contraray.evaluation.features import calibrate
from contraray.evaluation.health import has_collapsed
from contraray.evaluation.pool import Listing
from contraray.evaluation.targets import Rows, Targets
from contraray.finetuning.method import Head, Supervised
from contraray.finetuning.prediction import outputs_of
from contraray.model import Model
from contraray.randomness import Draw, seed_for
from contraray.storage import Location
from contraray.towers import initial_towers
from contraray.training.checkpoints import Checkpoints
from contraray.training.job import tuned_for_training
from contraray.training.loop import Observer, train
from contraray.training.progress import Progress

Watch = Callable[[str, Config], AbstractContextManager[Observer]]
"""From a training run's name and settings to whoever follows it."""


@dataclass(frozen=True)
class Outcome:
    score: float
    model: Model
    progress: Progress
    health: str


class Trial:
    def __init__(
        self, listing: Listing, targets: Targets, rows: tuple[Rows, Rows], config: Config
    ) -> None:
        """`config` is resolved, and `rows` are those to learn from and those to score."""
        self.listing, self.config, self.folder = listing, config, listing.shards.folder
        self.records = pa.concat_tables(listing.records(rows[0])).combine_chunks()
        self.targets, self.scored, self.truth = targets[rows[0]], rows[1], targets[rows[1]]

    def frozen(self, source: Model) -> float:
        probe = predictors.linear(self._known(source), self.targets, self.config)
        return self.truth.score(probe(self._asked(source)))

    def finetuned(self, source: Model, watch: Watch) -> Outcome:
        model = self._model(copy.deepcopy(source.towers))
        features = self._known(model)
        head = Head(features, self.targets)
        is_smoothed = self.targets.task == "classes" and self.config.finetune.smoothing > 0
        head.start_as(predictors.linear(features, self.targets, self.config), is_smoothed)
        assert self.config.train.lr is not None
        gentler = {"train.lr": self.config.train.lr * self.config.finetune.lr_share}
        return self._trained(model, head, override(self.config, gentler), watch, "fine-tuning")

    def from_scratch(self, source: Model, watch: Watch) -> Outcome:
        settings, (name,) = self.config.train, source.towers
        model = self._model(initial_towers({name: source.tower.plan}, settings.seed))
        calibrate(model.embedder(self.folder), self.records)
        assert settings.max_steps is not None
        steps = max(2 * settings.max_steps, self.config.finetune.scratch_steps)
        longer = override(self.config, {"train.max_steps": steps})
        head = Head(self._known(model), self.targets)
        return self._trained(model, head, longer, watch, "training from scratch")

    def _model(self, towers: nn.ModuleDict) -> Model:
        """Its embedding is the encoder's own output, even if that had been projected."""
        settings = self.config.model_dump(mode="json", exclude={"storage", "search"})
        model = Model(towers, settings, self.config.cluster.device)
        tower = model.tower
        tower.plan = tower.plan._replace(encoder=self.config.encoder, projected=False)
        tower.micro_batch, tower.projection_width = (
            self.config.train.micro_batch,
            self.targets.width,
        )
        return model

    def _trained(
        self, model: Model, head: Head, config: Config, watch: Watch, name: str
    ) -> Outcome:
        model.tower.width = head.in_features
        method = Supervised(model.tower, head, self.targets, config.finetune.smoothing)
        method.to(model.device)
        with tuned_for_training(config.cluster.threads or 1, model.device):
            with watch(name, config) as observer:
                progress = train(
                    method,
                    lambda steps: self._batches(model, steps),
                    config.train,
                    _Unsaved(self.folder),
                    observer,
                )
            method.zero_grad()
            model.tower.head = head.folded()
            model.towers.eval()
            embeddings = self._asked(model)
        health = "collapsed" if len(embeddings) > 1 and has_collapsed(embeddings) else "ok"
        return Outcome(self.truth.score(outputs_of(model, embeddings)), model, progress, health)

    def _batches(self, model: Model, steps: range) -> Iterator[Batch]:
        """One random view of each record."""
        settings, modality = self.config.train, model.tower.modality.beside(self.folder)
        count = len(self.records)
        plan = Plan(count, min(count, settings.batch_size), 1, count, settings.seed)
        for step in steps:
            rows, keys = plan.positions(range(step, step + 1))[0], plan.keys(step)
            collated = modality.to_device(modality.collate(self.records.take(rows)), model.device)
            draw = Draw(keys, seed_for(settings.seed, "shared", step))
            views = tuple(modality.augment(collated, draw, 1, self.config))
            ids, seeds = torch.from_numpy(rows), torch.from_numpy(keys.view(np.int64))
            yield Batch(ids, ids[:, None], ids, seeds, views).to(model.device)

    def _known(self, model: Model) -> Tensor:
        return torch.from_numpy(model.embedder(self.folder)(self.records))

    def _asked(self, model: Model) -> Tensor:
        embedder = model.embedder(self.folder)
        return torch.cat([torch.from_numpy(embedder(t)) for t in self.listing.records(self.scored)])


@dataclass(frozen=True)
class _Unsaved(Checkpoints):
    """A run on few labels is over before a checkpoint would repay its writing."""

    folder: Location

    def steps(self) -> list[int]:
        return []

    def save(self, *_: Any) -> None:
        pass
