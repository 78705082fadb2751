"""A linear map that also takes sparse rows."""

import torch
from torch import Tensor, nn

from contraray.networks.sparse import Sparse


class Projection(nn.Module):
    def __init__(self, inner: int, outer: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inner, outer)))

    def forward(self, rows: Tensor | Sparse) -> Tensor:
        return rows @ self.weight
