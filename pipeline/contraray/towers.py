"""A tower: a modality with its preprocessing, an encoder, and the projection head above it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from contraray.batch import Inputs
from contraray.config.settings import Config
from contraray.errors import InputError
from contraray.modalities import feed_for, modality_for
from contraray.modalities.parents import parent_folder, parent_tower, transfer_of
from contraray.modalities.protocols import Preprocessing, TowerPlan
from contraray.randomness import seed_for
from contraray.storage import Location


class Tower(nn.Module):
    def __init__(self, plan: TowerPlan, micro_batch: int | None = None) -> None:
        super().__init__()
        self.plan, self.kind, self.micro_batch = plan, plan.kind, micro_batch
        self.modality = modality_for(plan.kind, plan.preprocessing)
        self.encoder, width = self.modality.encoder(plan.encoder)
        assert plan.encoder.head is not None
        widths = [width, *plan.encoder.head]
        self.head, self.projection_width = _head(widths), widths[-1]
        self.width = self.projection_width if plan.projected else width
        """Of the embedding."""

    def forward(self, view: Inputs) -> Tensor:
        """What the loss sees. Users get `encoder(view)`, before the head, unless it is `projected`.

        With a micro-batch, each chunk's activations are dropped, and computed again, under the
        same dropout masks, once the loss over the whole batch has given that chunk's gradient.
        This is gradient caching (Gao et al. 2021).
        """
        if self.micro_batch is None:
            return self.head(self.encoder(view))
        # Masks are replayed only on the arguments' devices, and a view may be all on the host.
        weight = next(self.encoder.parameters(), None)
        rows = [
            checkpoint(lambda chunk, _: self.encoder(chunk), each, weight, use_reentrant=False)
            for each in self.modality.chunks(view, self.micro_batch)
        ]
        return self.head(torch.cat(rows))


def first_tower(towers: nn.ModuleDict) -> Tower:
    return cast(Tower, next(iter(towers.values())))


def untrained_towers(config: Config, preprocessing: Preprocessing) -> nn.ModuleDict:
    """A tower that has a parent is left for `inherit` to fill."""
    plans = feed_for(config.modality, preprocessing).towers(config)
    towers = initial_towers(plans, config.train.seed, config.train.micro_batch, will_inherit=True)
    if len(widths := {cast(Tower, tower).projection_width for tower in towers.values()}) > 1:
        raise InputError(f"The towers end in different widths, {widths}. Set encoder.head.")
    return towers


def initial_towers(
    plans: Mapping[str, TowerPlan],
    seed: int,
    micro_batch: int | None = None,
    will_inherit: bool = False,
) -> nn.ModuleDict:
    """The weights that training starts from; they depend on the seed alone."""
    towers = nn.ModuleDict()
    for name, plan in plans.items():
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed_for(seed, "weights"))
            towers[name] = tower = Tower(plan, micro_batch)
            if not (will_inherit and plan.encoder.start_from):
                tower.modality.initialise(tower.encoder, plan.encoder)
    return towers


@torch.no_grad()
def inherit(towers: nn.ModuleDict, storage: Location, blank: bool = False) -> None:
    """Give each tower that has a parent its weights, and its head if that has the same shape.

    Rows for words or ids that the parent never saw stay random or, if `blank`, become zeros.
    """
    for tower in cast(Iterable[Tower], towers.values()):
        if not (settings := tower.plan.encoder).start_from:
            continue
        parent = parent_tower(storage, settings)
        saved = (parent_folder(storage, settings) / "weights.safetensors").read()
        weights = {k.partition(".")[2]: v for k, v in safetensors.torch.load(saved).items()}
        same_head = tuple(parent["encoder"]["head"]) == settings.head
        for name, own in tower.state_dict().items():
            if name.startswith("head.") and not same_head:
                continue
            if own.shape == weights[name].shape:
                own.copy_(weights[name])
                continue
            places = transfer_of(tower.kind).places(
                parent["preprocessing"], tower.plan.preprocessing
            )
            longer = next(n for n in range(own.ndim) if own.shape[n] != weights[name].shape[n])
            (own.zero_() if blank else own).index_copy_(longer, torch.tensor(places), weights[name])


def _head(widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inner, outer in itertools.pairwise(widths[:-1]):
        layers += [
            nn.Linear(inner, outer, bias=False),
            nn.BatchNorm1d(outer),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers, *([nn.Linear(widths[-2], widths[-1])] if len(widths) > 1 else []))
