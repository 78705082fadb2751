"""Encoders on a table of the vocabulary's pieces: a bag, a GRU, or the user's own.

Their view has `host_rows` (each piece's row of the table), `weights`, and the offsets of those for
each text (`host_offsets`) and each word (`host_word_offsets`). Row 0 stands for the mask and for
unknown pieces.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from contraray.batch import Inputs, upload
from contraray.config.section import Section
from contraray.config.settings import Encoder
from contraray.networks.activations import unit_rows
from contraray.networks.row_table import RowTable
from contraray.networks.sparse import Sparse
from contraray.networks.user_class import import_class, tried_out, with_options

_DEVIATION = 0.1
"""Of the first vectors. What remains of them tells rare pieces apart."""


class BagOptions(Section):
    width: int = Field(default=1024, ge=1, le=16_384)
    rarity: float = Field(default=0.5, ge=0)
    """A piece's weight grows as its inverse document frequency to this power."""


class Bag(nn.Module):
    """The weighted sum of a text's pieces, or with `by_word` of each word's."""

    def __init__(self, rarities: np.ndarray, options: BagOptions, by_word: bool = False) -> None:
        super().__init__()
        self.table, self.by_word = RowTable(len(rarities), options.width, _DEVIATION), by_word
        weights = torch.tensor(rarities**options.rarity).float()
        weights[0] = 1e-3  # It counts only in a text with no known piece.
        self.weights = nn.Buffer(weights, persistent=False)

    def forward(self, view: Inputs) -> Tensor:
        offsets, rows = (
            upload(view[name], self.weights.device)
            for name in ("host_word_offsets" if self.by_word else "host_offsets", "host_rows")
        )
        weights = view["weights"] * self.weights.index_select(0, rows)
        sums = self.table(Sparse(offsets, rows, weights, len(self.weights)), view["host_rows"])
        return F.rms_norm(sums, sums.shape[1:]) if self.by_word else unit_rows(sums)


class UsersEncoder(nn.Module):
    """Built with the size of the `vocabulary`, and called with padded `[n, length]` rows and a
    mask of the real ones."""

    def __init__(self, settings: Encoder, vocabulary: int) -> None:
        super().__init__()
        build = partial(with_options(import_class(settings.name), settings), vocabulary=vocabulary)
        example = [torch.zeros(2, 3).long(), torch.ones(2, 3, dtype=torch.bool)]
        self.network, self.width = tried_out(build, example, settings.name, "tokens")

    def forward(self, view: Inputs) -> Tensor:
        lengths, device = view["host_offsets"].diff(), view["weights"].device
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        rows = torch.zeros_like(mask).long().masked_scatter(mask, view["host_rows"])
        return self.network(upload(rows, device), upload(mask, device))
