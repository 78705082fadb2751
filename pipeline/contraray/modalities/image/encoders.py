"""Image encoders: the small CNN, torchvision's classifiers without their last layer, or yours."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from contraray.batch import Inputs
from contraray.config.settings import Encoder
from contraray.errors import InputError, suggestion
from contraray.modalities.image.small_cnn import SmallCnn
from contraray.networks.user_class import import_class, tried_out, with_options

SMALL_IMAGE = 64
_TINY_IMAGE = 40


class ImageEncoder(nn.Module):
    """Normalises a view by the data's mean and deviation, and runs the backbone on it."""

    def __init__(
        self, backbone: nn.Module, mean: Sequence[float], deviation: Sequence[float]
    ) -> None:
        super().__init__()
        self.backbone = backbone
        for parameter in backbone.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        self.mean = nn.Buffer(torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.deviation = nn.Buffer(torch.tensor(deviation).view(-1, 1, 1), persistent=False)

    def forward(self, view: Inputs) -> Tensor:
        images = (view["pixels"].to(self.mean.dtype) - self.mean) / self.deviation
        return self.backbone(images.to(memory_format=torch.channels_last)).flatten(1)


def find_backbone(settings: Encoder) -> Callable[..., nn.Module]:
    """A function from the images' `channels` and `size` to the backbone."""
    if settings.name != "small-cnn" and ":" not in settings.name:
        from torchvision import models

        names = models.list_models(module=models)
        if settings.name not in names:
            hint = suggestion(settings.name, ["small-cnn", *names])
            raise InputError(f'encoder.name can\'t be "{settings.name}". {hint}')
        return partial(_torchvision, settings.name, settings.options)

    backbone = SmallCnn if settings.name == "small-cnn" else import_class(settings.name)
    return with_options(backbone, settings)


def build_encoder(
    settings: Encoder, size: int, mean: Sequence[float], deviation: Sequence[float]
) -> tuple[nn.Module, int]:
    build, channels = find_backbone(settings), len(mean)
    return tried_out(
        lambda: ImageEncoder(build(channels=channels, size=size), mean, deviation),
        [{"pixels": torch.zeros(2, channels, size, size)}],
        settings.name,
        f"{size}×{size} images of {channels} channel(s)",
    )


def _torchvision(name: str, options: dict[str, Any], channels: int, size: int) -> nn.Module:
    from torchvision import models

    if name.startswith("vit_"):
        options = {"image_size": size} | options
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True} | options
    model = models.get_model(name, weights=None, **options)
    layers = dict(model.named_modules())

    def named(*kinds: type[nn.Module]) -> list[str]:
        return [path for path, layer in layers.items() if isinstance(layer, kinds)]

    if name.startswith("squeezenet"):  # Its classifier is a convolution.
        model.classifier = nn.AdaptiveAvgPool2d(1)
    else:
        model.set_submodule(named(nn.Linear)[-1], nn.Identity())

    # An ImageNet stem quarters the image at once, which would leave little of a small one.
    stem = layers[named(nn.Conv2d)[0]]
    kernel, stride, padding = stem.kernel_size, stem.stride, stem.padding
    if size <= SMALL_IMAGE and stride == (2, 2):
        kernel, stride, padding = 3, 1 if size <= _TINY_IMAGE else 2, 1
        if stem.kernel_size == (7, 7):
            model.set_submodule(named(nn.MaxPool2d)[0], nn.Identity())
    if channels != 3 or kernel != stem.kernel_size:
        fitted = nn.Conv2d(
            channels, stem.out_channels, kernel, stride, padding, bias=stem.bias is not None
        )
        model.set_submodule(named(nn.Conv2d)[0], fitted)
    return model
