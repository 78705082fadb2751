"""The batched operations against torchvision, one image at a time, for given parameters."""

import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as tv
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import rgb_to_hsv
from torchvision.transforms import InterpolationMode, v2

from contraray.config.image import ImageViews
from contraray.modalities.image import operations, views
from contraray.randomness import derive
from support import noise_images

NOTHING = {"crop": 1, "jitter": 0, "grey": 0, "rotation": 0}
EVERYTHING = ImageViews(flip=0.5, rotation=20, blur=0.5, noise=0.05)
CPU = torch.device("cpu")


def planar(count, size=16, low=0, high=255):
    return low + (high - low) * torch.rand(
        count, 3, size, size, generator=torch.Generator().manual_seed(0)
    )


def each(function, images, parameters):
    return torch.stack(
        [255 * function(image / 255, float(p)) for image, p in zip(images, parameters, strict=True)]
    )


def close(ours, theirs, levels=0.05):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=levels)


@given(st.integers(2, 50), st.integers(2, 50), st.integers(1, 40), st.sampled_from([1, 3]))
def test_resized_crop_and_flip(height, width, size, channels):
    images = torch.tensor(noise_images(4, height, width, channels)).float()
    keys = derive(np.arange(4), size)
    boxes = torch.tensor(views.crop_boxes(keys, np.full(4, height), np.full(4, width), 0.1)).float()
    flips = torch.tensor([False, True, True, False])
    rows, columns = (
        operations.resize_filter(boxes[0], boxes[2], size),
        operations.resize_filter(boxes[1], boxes[3], size, flips),
    )
    ours = operations.resample(images, [rows], [columns])
    for image, box, flip, mine in zip(images, boxes.T.int().tolist(), flips, ours, strict=True):
        theirs = tv.resized_crop(
            image.permute(2, 0, 1).contiguous(), *box, [size, size], antialias=True
        )
        close(mine, tv.horizontal_flip(theirs) if flip else theirs)


def test_crops_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    transform, image = v2.RandomResizedCrop(8, scale=(0.2, 1)), torch.zeros(3, 60, 100)
    theirs = np.array([list(transform.make_params([image]).values()) for _ in range(4000)])
    ours = views.crop_boxes(
        derive(np.arange(4000), 0), np.full(4000, 60), np.full(4000, 100), 0.2
    ).T
    quantiles = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(
        np.quantile(ours, quantiles, 0), np.quantile(theirs, quantiles, 0), atol=2
    )


def test_blur():
    images, sigmas = planar(3), np.array([0, 0.6, 2.0])
    blur = [operations.blur_filter(sigmas, 16, 6, CPU)]
    theirs = each(lambda x, s: tv.gaussian_blur(x, [13, 13], [s, s]) if s else x, images, sigmas)
    close(operations.resample(images.permute(0, 2, 3, 1), blur, blur), theirs)


def test_rotation_away_from_the_corners():
    images, degrees = planar(4), np.array([-25, 0, 7.5, 90])
    theirs = each(lambda x, d: tv.rotate(x, d, InterpolationMode.BILINEAR), images, degrees)
    close(operations.rotate(images, degrees)[..., 3:-3, 3:-3], theirs[..., 3:-3, 3:-3])


def recoloured(images, **given):
    p = {
        name: np.full(len(images), float(name != "hue"))
        for name in ("brightness", "contrast", "saturation", "hue")
    }
    p |= given
    matrix = operations.colour_matrix(p["saturation"], p["hue"])
    return operations.recolour(images, matrix, p["brightness"], p["contrast"]).clamp(0, 255)


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_each_colour_change(name):
    images, factors = planar(4), np.array([0, 0.4, 1, 1.8])
    close(
        recoloured(images, **{name: factors}), each(getattr(tv, f"adjust_{name}"), images, factors)
    )


def test_colour_changes_compose_where_nothing_is_clamped_between():
    images, factors = planar(2, low=80, high=150), np.array([0.7, 1.2])
    theirs = images
    for function in (tv.adjust_saturation, tv.adjust_brightness, tv.adjust_contrast):
        theirs = each(function, theirs, factors)
    close(recoloured(images, saturation=factors, brightness=factors, contrast=factors), theirs)


def test_hue_is_exact_at_thirds_of_the_circle_and_within_a_hundredth_between():
    images, thirds, small = (
        planar(2, low=80, high=170),
        np.array([1, -1]) / 3,
        np.array([0.1, -0.1]),
    )
    close(recoloured(images, hue=thirds), each(tv.adjust_hue, images, thirds))
    ours, theirs = recoloured(images, hue=small), each(tv.adjust_hue, images, small)
    apart = (rgb_to_hsv(ours.movedim(1, 3) / 255) - rgb_to_hsv(theirs.movedim(1, 3) / 255))[..., 0]
    assert np.abs((apart + 0.5) % 1 - 0.5).max() < 0.01


def test_noise_is_gaussian_and_differs_between_images():
    noise = operations.add_noise(torch.zeros(2, 3, 64, 64), 10, np.array([0.1, 0.7])).flatten(1)
    assert noise.mean().abs() < 0.3 and (noise.std() - 10).abs() < 0.3
    assert torch.corrcoef(noise)[0, 1].abs() < 0.05


def drawn(pixels, settings, keys=None, shapes=None, size=12):
    keys = derive(np.arange(len(pixels)), 0) if keys is None else keys
    shapes = (
        torch.tensor([pixels.shape[1:3]] * len(pixels), device=pixels.device)
        if shapes is None
        else shapes
    )
    return views.random_views(pixels, shapes, keys, size, 2, settings)


def test_with_everything_off_a_view_is_the_image():
    pixels = torch.tensor(noise_images(3, 12, 12, 3))
    assert torch.equal(drawn(pixels, ImageViews(**NOTHING))[0], pixels.permute(0, 3, 1, 2))


@pytest.mark.parametrize(
    "change",
    [
        {"crop": 0.2},
        {"flip": 0.5},
        {"rotation": 30},
        {"jitter": 1},
        {"grey": 0.5},
        {"blur": 1},
        {"noise": 0.1},
    ],
    ids=str,
)
def test_every_image_and_view_has_its_own_parameters(change):
    pixels = torch.tensor(noise_images(1, 12, 12, 3)).repeat(32, 1, 1, 1)
    first, second = drawn(pixels, ImageViews(**NOTHING | change))
    assert len(first.unique(dim=0)) >= (2 if change.keys() & {"flip", "grey"} else 24)
    assert not torch.equal(first, second)


def test_a_view_depends_on_neither_its_batch_nor_its_padding(monkeypatch):
    canvas, keys = torch.tensor(noise_images(5, 30, 40, 3)), derive(np.arange(5), 0)
    shapes = torch.tensor([[30, 40], [20, 25], [30, 15], [9, 9], [25, 40]])
    monkeypatch.setattr(views, "_CPU_VALUES_AT_ONCE", 2 * canvas[0].numel())
    together = drawn(canvas, EVERYTHING, keys, shapes)[0]
    for i, (height, width) in enumerate(shapes):
        alone = drawn(canvas[i : i + 1, :height, :width], EVERYTHING, keys[i : i + 1])[0]
        close(together[i].float(), alone[0].float(), levels=1)


def test_the_plain_view_is_the_central_square():
    pixels = torch.tensor(noise_images(1, 20, 32, 3))
    theirs = tv.resize(tv.center_crop(pixels.permute(0, 3, 1, 2).float(), [20]), [8])
    close(views.plain_view(pixels, torch.tensor([[20, 32]]), 8), theirs)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_makes_the_same_views():
    pixels = torch.tensor(noise_images(16, 30, 40, 3))
    close(
        drawn(pixels.cuda(), EVERYTHING)[0].cpu().float(),
        drawn(pixels, EVERYTHING)[0].float(),
        levels=1,
    )
