"""The pair `Feed`: one view of each side, for one shared tower or for two."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from contraray.batch import Inputs
from contraray.config.loading import fill_length, fill_unset, flatten, override
from contraray.config.settings import Config
from contraray.errors import InputError
from contraray.modalities import check_settings, modality_for
from contraray.modalities.pair.sides import (
    LEFT,
    NEGATIVE,
    RIGHT,
    prefixed,
    side_config,
    side_of,
    unprefixed,
)
from contraray.modalities.protocols import Feed, Modality, Preprocessing, TowerPlan
from contraray.randomness import Draw, derive

_SHARED_WIDTH = 256
_SAMPLES, _MOST_EPOCHS = 400_000, 20


class PairFeed(Feed):
    sides = 2

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing, self.kinds = preprocessing, preprocessing["kinds"]
        own = {s: modality_for(self.kinds[s], each) for s, each in preprocessing["towers"].items()}
        self.is_shared = RIGHT not in own
        right = own.get(RIGHT, own[LEFT])
        self.modalities: dict[str, Modality] = {
            s: own[LEFT] if s == LEFT else right for s in self.kinds
        }
        self._configs: tuple[Config, dict[str, Config]] | None = None

    def settle(self, config: Config, records: int) -> Config:
        """Each side suggests its own. Where they differ, the shorter and gentler run wins."""
        sides = [self.modalities[s].settle(side_config(config, s), records) for s in (LEFT, RIGHT)]
        samples = max(records, min(_SAMPLES, _MOST_EPOCHS * records))
        lengths = [-(-samples // config.train.batch_size), *(s.train.max_steps for s in sides)]
        config = fill_length(config, min(filter(None, lengths)))
        suggested: dict[str, Any] = {}
        for name, value in (pair for side in sides for pair in flatten(side.model_dump()).items()):
            if value is not None and name.startswith(("train.lr", "train.weight_decay", "image.")):
                suggested[name] = min(value, suggested.get(name, value))
        found = {f"data.{s}_column": n for s, n in self.preprocessing.get("columns", {}).items()}
        config = fill_unset(config, suggested | found | {"objective.temperature": 0.05})

        # Only a projection can put two kinds of encoder in one space.
        encoders = [side.encoder.model_dump(mode="json", exclude={"head"}) for side in sides]
        head = config.encoder.head
        if head is None:
            head = (
                ()
                if self.kinds[LEFT] == self.kinds[RIGHT] and encoders[0] == encoders[1]
                else (_SHARED_WIDTH,)
            )
        right = head if config.pair.encoder.head is None else config.pair.encoder.head
        if right[-1:] != head[-1:]:
            raise InputError("encoder.head and pair.encoder.head must end in the same width.")
        return override(
            config,
            {
                "encoder": encoders[0] | {"head": head},
                "pair.encoder": encoders[1] | {"head": right},
            },
        )

    def towers(self, config: Config) -> dict[str, TowerPlan]:
        differ = self.is_shared or self.kinds[LEFT] != self.kinds[RIGHT]
        return {
            self.kinds[side] if differ else side: TowerPlan(
                self.kinds[side], own, side_config(config, side).encoder, not self.is_shared
            )
            for side, own in self.preprocessing["towers"].items()
        }

    def contents(self, records: pa.Table) -> NDArray[np.int64]:
        return np.column_stack([records[f"{side}.content"] for side in (LEFT, RIGHT)])

    def collate(self, records: pa.Table) -> Inputs:
        collated = {}
        if NEGATIVE in self.kinds:
            collated["hard"] = torch.tensor(records[f"{NEGATIVE}.content"].to_numpy())
        for side, modality in self.modalities.items():
            collated |= prefixed(side, modality.collate(side_of(records, side)))
        return collated

    def to_device(self, collated: Inputs, device: torch.device) -> Inputs:
        for side, modality in self.modalities.items():
            own = modality.to_device(unprefixed(side, collated), device)
            collated = collated | prefixed(side, own)
        return collated

    def training_views(self, collated: Inputs, draw: Draw, config: Config) -> list[Inputs]:
        if self._configs is None or self._configs[0] is not config:
            self._configs = config, {side: side_config(config, side) for side in self.kinds}
        views = []
        for side, modality in self.modalities.items():
            own = draw._replace(keys=derive(draw.keys, side))
            views += modality.augment(unprefixed(side, collated), own, 1, self._configs[1][side])
        if NEGATIVE in self.kinds:
            views[2]["contents"] = collated["hard"]
        return views


def check(config: Config) -> None:
    if config.pair.shared and config.pair.left != config.pair.right:
        raise InputError(f"{config.pair.left} and {config.pair.right} can't share an encoder.")
    if config.negatives.views == "given" and not config.data.negative_column:
        raise InputError("negatives.views=given needs a column of them: set data.negative_column.")
    for side in (LEFT, RIGHT):
        check_settings(side_config(config, side))


def create(preprocessing: Preprocessing) -> Feed:
    return PairFeed(preprocessing)
