"""`contraray.info_nce`: the kernel as one function, for anyone's own training loop."""

import torch
from torch import Tensor

from contraray.contrast.kernel import Index
from contraray.contrast.objectives.softmax import infonce
from contraray.contrast.objectives.terms import Terms
from contraray.networks.activations import unit_rows


def nt_xent(a: Tensor, b: Tensor, temperature: float | Tensor) -> Tensor:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        raise TypeError("a and b must be torch tensors")
    if a.ndim != 2 or a.shape != b.shape or not len(a):
        raise ValueError(f"a and b must both be [n, d], not {list(a.shape)} and {list(b.shape)}")
    if not temperature > 0:
        raise ValueError(f"temperature must be above 0, not {temperature}")
    scale = 1 / (temperature.reshape(()) if isinstance(temperature, Tensor) else float(temperature))
    with torch.autocast(a.device.type, enabled=False):
        # With the views interleaved, a row's own pair falls in a tile on the diagonal.
        pairs = torch.stack([a, b], dim=1)
        pairs = unit_rows(pairs.to(torch.promote_types(pairs.dtype, torch.float32)))
        rows = pairs.flatten(0, 1)
        terms = Terms(rows, pairs.flip(1).flatten(0, 1), rows, [_other_pairs], symmetric=True)
        return infonce(terms, scale).values.mean()


def _other_pairs(similarity: Tensor, rows: Index, columns: Index) -> Tensor | None:
    assert isinstance(rows, slice) and isinstance(columns, slice)
    if rows.start != columns.start:
        return None
    weights, pairs = torch.ones_like(similarity), len(similarity) // 2
    weights.view(pairs, 2, pairs, 2).diagonal(dim1=0, dim2=2).zero_()
    return weights
