"""A pairing makes the two sides of a contrast from a batch. Rows with one id are positives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from contraray.batch import Batch
from contraray.config import contrast
from contraray.contrast.rows import Rows
from contraray.towers import first_tower

Pairing = Callable[[nn.ModuleDict, Batch, Sequence[int]], list[Rows]]
"""Encodes the sides that are asked for with the towers that it is given. Side 2, where a batch
has one, is each record's hard negative."""


def build_pairing(settings: contrast.Pairing) -> Pairing:
    pairings: dict[str, Pairing] = {
        "views": two_views,
        "weights": partial(perturbed_weights, settings.noise),
        "columns": two_columns,
        "future": past_against_future,
    }
    return pairings[settings.kind]


def two_views(towers: nn.ModuleDict, batch: Batch, sides: Sequence[int]) -> list[Rows]:
    """A batch with one view where two are needed holds them end to end, for a single pass."""
    tower = first_tower(towers)
    if len(batch.views) < len(sides):
        return [Rows.of(half, batch) for half in tower(batch.views[0]).chunk(2)]
    return [_rows(tower(batch.views[side]), batch, side) for side in sides]


def _rows(vectors: Tensor, batch: Batch, side: int) -> Rows:
    """A view that stands another record in for its own says which group that one is in."""
    return Rows.of(vectors, batch)._replace(groups=batch.views[side].get("groups", batch.groups))


def perturbed_weights(
    noise: float, towers: nn.ModuleDict, batch: Batch, sides: Sequence[int]
) -> list[Rows]:
    """The second side goes through `W + η·N(0, std(W)²)`, with no gradient (SimGRACE, Xia et al.
    2022). The head is not perturbed, and every rank draws the same noise."""
    tower = first_tower(towers)

    @torch.no_grad()
    def perturbed() -> Tensor:
        random = torch.Generator(batch.ids.device).manual_seed(int(batch.shared_seed))
        state = {name: buffer.clone() for name, buffer in tower.named_buffers()}
        for name, weight in tower.encoder.named_parameters("encoder"):
            draws = torch.empty_like(weight).normal_(generator=random)
            state[name] = weight + noise * weight.std(correction=0) * draws
        return functional_call(tower, state, (batch.views[1],))

    return [_rows(perturbed() if side else tower(batch.views[0]), batch, side) for side in sides]


def two_columns(towers: nn.ModuleDict, batch: Batch, sides: Sequence[int]) -> list[Rows]:
    """The first tower takes the left side, and the last the right side and its hard negative."""
    each = list(towers.values())
    found = [Rows.of(each[-1 if side else 0](batch.views[side]), batch) for side in sides]
    if 2 in sides:  # It is no record's own row, but may be a duplicate of a right side.
        contents = batch.views[2]["contents"][:, None] * batch.contents.new_tensor([0, 1])
        found[-1] = found[-1]._replace(ids=~batch.ids, contents=contents)
    return found


def past_against_future(towers: nn.ModuleDict, batch: Batch, sides: Sequence[int]) -> list[Rows]:
    """Predictions from each sequence's past, and the latents that they are of (CPC)."""
    encoder: Any = first_tower(towers).encoder
    *both, owners = encoder.past_and_future(batch.views[0], batch.seeds)
    past = Rows.of(both[0], batch, owners)
    return [past._replace(vectors=both[side].to(past.vectors.dtype)) for side in sides]
