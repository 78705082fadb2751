"""A GRU over sequences of tokens or of vectors, with the predictors that CPC trains.

A view of sequences has `host_starts`: where each begins among the steps of all of them.
"""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from contraray.batch import Inputs, upload
from contraray.config.section import Section
from contraray.networks.sparse import pooled

LONGEST_IN_TRAINING = 128
"""A longer sequence is cropped at random for each step. All of it is embedded."""


class GruOptions(Section):
    width: int = Field(default=256, ge=1, le=16_384)
    ahead: int = Field(default=4, ge=1, le=64)
    """The most steps ahead that CPC predicts."""


class Recurrent(nn.Module):
    """An embedding is the mean of a sequence's latents beside the mean of the GRU's states."""

    def __init__(self, latents: Callable[[Inputs], Tensor], options: GruOptions) -> None:
        super().__init__()
        self.latents, self.ahead, self.width = latents, options.ahead, 2 * options.width
        self.gru = nn.GRU(options.width, options.width)
        self.predictors = nn.Linear(options.width, options.ahead * options.width, bias=False)

    def forward(self, view: Inputs) -> Tensor:
        return means(torch.cat(self._run(view), dim=1), view)

    def past_and_future(self, view: Inputs, seeds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each step but a sequence's last: its prediction of a latent up to `ahead` steps on,
        that latent, and the sequence's number (van den Oord et al. 2018)."""
        latents, states = self._run(view)
        owners, places = _places(view["host_starts"])
        left = view["host_starts"].diff()[owners] - 1 - places
        now = left.nonzero()[:, 0]
        turns = (seeds >> 8)[owners[now]] + places[now]
        skips = turns % left[now].clamp(max=self.ahead)
        now, skips, owners = (upload(each, states.device) for each in (now, skips, owners[now]))
        every = self.predictors(states.index_select(0, now)).unflatten(1, (self.ahead, -1))
        chosen = every.flatten(0, 1).index_select(
            0, torch.arange(len(now), device=now.device) * self.ahead + skips
        )
        return chosen, latents.index_select(0, now + 1 + skips), owners

    def _run(self, view: Inputs) -> tuple[Tensor, Tensor]:
        latents, (owners, places) = self.latents(view).float(), _places(view["host_starts"])
        # A packed sequence goes a step at a time, the longest sequences first, with no padding.
        turn = view["host_starts"].diff().argsort(descending=True, stable=True).argsort()
        order = upload((places * len(turn) + turn[owners]).argsort(), latents.device)
        with torch.autocast(latents.device.type, enabled=False):
            packed = PackedSequence(latents.index_select(0, order), places.bincount())
            return latents, self.gru(packed)[0].data.index_select(0, order.argsort())


def means(rows: Tensor, view: Inputs) -> Tensor:
    """Over each sequence's steps."""
    starts = upload(view["host_starts"], rows.device)
    return pooled(rows, starts) / starts.diff()[:, None]


def _places(starts: Tensor) -> tuple[Tensor, Tensor]:
    owners = torch.repeat_interleave(starts.diff())
    return owners, torch.arange(len(owners)) - starts[owners]
