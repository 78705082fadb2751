"""An image encoder as ONNX. It takes the plain view, and normalises it itself."""

from pathlib import Path

import torch
from torch import Tensor, nn

from contraray.modalities.image.modality import ImageModality
from contraray.networks.onnx_files import write_onnx


class _OnPixels(nn.Module):
    def __init__(self, encoder: nn.Module, head: nn.Sequential) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.encoder({"pixels": pixels}))


def export(
    modality: ImageModality, encoder: nn.Module, head: nn.Sequential, file: Path
) -> dict[str, str]:
    shape = modality.channels, modality.size, modality.size
    about = (
        f'Its input "pixels" is float32 [batch, {", ".join(map(str, shape))}] from 0 to 255: '
        "each image's central square, resized bilinearly with antialiasing."
    )
    example = 255 * torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    return write_onnx(_OnPixels(encoder, head), "pixels", example, ("batch",), about, file)
