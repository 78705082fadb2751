"""PyG's layers, with their message passing done as one sparse product.

Each is called with the rows that it reads and an `Adjacency`. PyG takes seconds to import, so
this module is imported only when a network needs it.
"""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from contraray.modalities.graph.adjacency import Adjacency
from contraray.modalities.graph.projection import Projection
from contraray.networks.sparse import Sparse

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of its TorchScript.
    from torch_geometric.nn import GATConv, GCNConv, GINConv, GINEConv, SAGEConv


class _Uncompiled:
    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would write code for TorchScript into the temporary folder, and leave it there."""


class Gcn(_Uncompiled, GCNConv):
    def __init__(self, inner: int, outer: int) -> None:
        super().__init__(1, outer, normalize=False)
        self.lin = Projection(inner, outer)

    def forward(self, rows: Tensor | Sparse, adjacency: Adjacency) -> Tensor:
        if isinstance(rows, Tensor) and len(adjacency) < len(rows):  # Project the fewer rows.
            return self.lin(adjacency.normalised @ rows) + self.bias
        return super().forward(rows, adjacency)

    def propagate(self, adjacency: Adjacency, x: Tensor, **_: Any) -> Tensor:
        return adjacency.normalised @ x


class Gin(_Uncompiled, GINConv):
    def forward(self, rows: Tensor, adjacency: Adjacency) -> Tensor:
        return super().forward((rows, None), adjacency)  # The loops add each node's own row.

    def propagate(self, adjacency: Adjacency, x: tuple[Tensor, None], **_: Any) -> Tensor:
        return adjacency.summed @ x[0]


class GinWithEdges(_Uncompiled, GINEConv):
    def forward(self, rows: Tensor, adjacency: Adjacency) -> Tensor:
        return super().forward((rows, rows[: len(adjacency)]), adjacency)

    def propagate(self, adjacency: Adjacency, x: tuple[Tensor, Tensor], **_: Any) -> Tensor:
        matrix = adjacency.without_loops
        messages = self.message(x[0].index_select(0, matrix.columns), adjacency.edge_features)
        entries = torch.arange(len(messages), device=messages.device)
        return Sparse(matrix.offsets, entries, matrix.values, len(messages)) @ messages


class Sage(_Uncompiled, SAGEConv):
    def forward(self, rows: Tensor, adjacency: Adjacency) -> Tensor:
        return super().forward((rows, rows[: len(adjacency)]), adjacency)

    def propagate(self, adjacency: Adjacency, x: tuple[Tensor, Tensor], **_: Any) -> Tensor:
        total = (adjacency.row_sums - 1).clamp(min=1e-6)
        return (adjacency.without_loops @ x[0]) / total[:, None]


class Gat(_Uncompiled, GATConv):
    def __init__(self, inner: int, outer: int, heads: int, edge_width: int) -> None:
        super().__init__(
            inner, outer // heads, heads, add_self_loops=False, edge_dim=edge_width or None
        )

    def forward(self, rows: Tensor, adjacency: Adjacency) -> Tensor:
        ends = rows, rows[: len(adjacency)]
        return super().forward(ends, adjacency.edge_index, adjacency.edge_features)


def build_layer(
    kind: str, inner: int, outer: int, edge_width: int, heads: int, activation: nn.Module
) -> nn.Module:
    if kind == "gin":
        mlp = nn.Sequential(nn.Linear(inner, outer), activation, nn.Linear(outer, outer))
        return GinWithEdges(mlp, edge_dim=edge_width) if edge_width else Gin(mlp)
    if kind == "gat":
        return Gat(inner, outer, heads, edge_width)
    return Sage(inner, outer) if kind == "sage" else Gcn(inner, outer)
