import pytest
import torch
from torch import nn

from contraray.config.settings import Encoder
from contraray.errors import InputError
from contraray.modalities.image.encoders import build_encoder


def built(name, size, channels=3, **options):
    return build_encoder(
        Encoder(name=name, options=options), size, [100.0] * channels, [50.0] * channels
    )


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [4, 8, 15, 28, 41, 96])
def test_the_small_cnn_takes_any_size(size, channels):
    encoder, width = built("small-cnn", size, channels)
    assert (
        encoder({"pixels": 255 * torch.rand(3, channels, size, size)}).shape
        == (3, width)
        == (3, 1280 if channels == 1 else 1024)
    )


@pytest.mark.parametrize(
    ("name", "channels", "width"),
    [
        ("resnet18", 1, 512),
        ("mobilenet_v3_small", 3, 1024),
        ("squeezenet1_1", 3, 512),
        ("shufflenet_v2_x0_5", 1, 1024),
    ],
)
def test_torchvision_backbones_lose_their_classifier(name, channels, width):
    assert built(name, 32, channels)[1] == width


def test_small_images_get_a_gentler_stem():
    small, large = (built("resnet18", size)[0].backbone for size in (32, 224))
    assert (small.conv1.kernel_size, small.conv1.stride, type(small.maxpool)) == (
        (3, 3),
        (1, 1),
        nn.Identity,
    )
    assert (large.conv1.kernel_size, large.conv1.stride, type(large.maxpool)) == (
        (7, 7),
        (2, 2),
        nn.MaxPool2d,
    )


def test_a_users_class_gets_its_options_and_normalised_images():
    assert built("support:Mlp", 4, dropout=0.25)[0].backbone.layers[-1].p == 0.25
    encoder, width = built("torch.nn:Flatten", 4)
    assert encoder({"pixels": torch.full((1, 3, 4, 4), 200)}).tolist() == [[2.0] * width]


def test_an_encoder_that_cannot_take_the_images_says_so():
    with pytest.raises(InputError, match="alexnet can't encode 8×8 images"):
        built("alexnet", 8)
