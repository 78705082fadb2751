"""A vector encoder as ONNX. It takes the numbers as they are, and standardises them itself."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from contraray.modalities.vector.modality import VectorModality
from contraray.networks.onnx_files import write_onnx
from contraray.networks.sequences import Recurrent


class _OnValues(nn.Module):
    """A batch's sequences are of one length here, so nothing needs packing."""

    def __init__(self, modality: VectorModality, encoder: Any, head: nn.Sequential) -> None:
        super().__init__()
        self.gru = encoder.gru if isinstance(encoder, Recurrent) else None
        self.network = (encoder.latents if self.gru else encoder).network
        self.head, scaling = head, modality.preprocessing
        self.mean = nn.Buffer(torch.tensor(scaling["mean"]).float())
        self.deviation = nn.Buffer(torch.tensor(scaling["deviation"]).float())

    def forward(self, values: Tensor) -> Tensor:
        steps = values if values.ndim == 3 else values[:, None]
        rows = self.network(((steps - self.mean) / self.deviation).flatten(0, 1))
        rows = rows.unflatten(0, steps.shape[:2])
        if self.gru:
            rows = torch.cat([rows, _states(self.gru, rows.transpose(0, 1)).transpose(0, 1)], dim=2)
        return self.head(rows.mean(1))


def _states(gru: Any, steps: Tensor) -> Tensor:
    """Torch's own translation of a GRU fixes the number of steps, so the node is written here."""
    if not torch.onnx.is_in_onnx_export():
        return gru(steps)[0]

    def reordered(values: Tensor) -> Tensor:
        reset, update, new = values.chunk(3)
        return torch.cat([update, reset, new])[None]

    inner, hidden, *biases = map(reordered, gru.all_weights[0])
    return torch.onnx.ops.symbolic(
        "::GRU",
        [steps, inner, hidden, torch.cat(biases, dim=1)],
        {"hidden_size": gru.hidden_size, "linear_before_reset": 1},
        dtype=steps.dtype,
        shape=(steps.shape[0], 1, steps.shape[1], gru.hidden_size),
    )[:, 0]


def export(
    modality: VectorModality, encoder: nn.Module, head: nn.Sequential, file: Path
) -> dict[str, str]:
    free = ("batch", "steps")[: 1 + modality.has_steps]
    names = modality.preprocessing["names"]
    about = f'Its input "values" is float32 [{", ".join(free)}, {modality.width}], not scaled'
    about += f", from these columns in order: {', '.join(names)}." if names else "."
    network = _OnValues(modality, encoder, head)
    random = torch.Generator().manual_seed(0)
    example = torch.randn(*(3, 5)[: len(free)], modality.width, generator=random)
    return write_onnx(
        network, "values", example * network.deviation + network.mean, free, about, file
    )
