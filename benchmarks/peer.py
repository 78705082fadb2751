"""SimCLR in lightly, with contraray's own encoder and the same views."""

import itertools
import json
import sys
import time

import torch
from lightly.loss import NTXentLoss
from lightly.transforms import SimCLRTransform
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import harness
from contraray.config.loading import load_config
from contraray.environment import keep_freed_memory
from contraray.modalities import modality_for
from contraray.modalities.image import records
from contraray.towers import first_tower, untrained_towers


def transform_like(views, preprocessing):
    return SimCLRTransform(
        input_size=preprocessing["size"],
        min_scale=views.crop,
        rr_prob=float(bool(views.rotation)),
        rr_degrees=views.rotation,
        hf_prob=views.flip,
        cj_prob=views.jitter,
        cj_bright=views.brightness,
        cj_contrast=views.contrast,
        # A grey image has no colour to change, so lightly needn't spend time trying.
        cj_sat=views.saturation * (preprocessing["channels"] == 3),
        cj_hue=views.hue * (preprocessing["channels"] == 3),
        random_gray_scale=views.grey * (preprocessing["channels"] == 3),
        gaussian_blur=views.blur,
        sigmas=(0.1, views.blur_sigma),
        normalize={
            "mean": [value / 255 for value in preprocessing["mean"]],
            "std": [value / 255 for value in preprocessing["deviation"]],
        },
    )


def arrays_of(shards, count):
    """Decoded images in memory, as torchvision's MNIST and CIFAR classes hold them."""
    channels = shards.manifest.preprocessing["channels"]
    rows = [row for table in shards.head("train", count) for row in records.rows_of(table)]
    images = (records.unpack(*row) for row in rows)
    return [image.repeat(channels // image.shape[2], axis=2).squeeze() for image in images]


class Images(Dataset):
    """Arrays or paths."""

    def __init__(self, images, transform):
        self.images, self.transform = images, transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index]
        is_path = isinstance(image, str)
        return self.transform(
            Image.open(image).convert("RGB") if is_path else Image.fromarray(image)
        )


def batches(images, transform, size, workers):
    loader = DataLoader(
        Images(images, transform),
        size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=torch.cuda.is_available(),
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))


def training_steps(model, views, config, tuned):
    """Takes a step each time it is advanced, and yields the optimiser."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    device = config.cluster.device or "cpu"
    model.to(device, memory_format=layout)
    criterion = NTXentLoss(config.objective.temperature)
    optimizer = torch.optim.AdamW(model.parameters(), 0.006, weight_decay=0.5, fused=tuned or None)
    for pair in views:
        yield optimizer
        with torch.autocast(
            device, torch.bfloat16, enabled=tuned and config.train.precision != "fp32"
        ):
            projections = [
                model(view.to(device, non_blocking=True, memory_format=layout)) for view in pair
            ]
        criterion(*(each.float() for each in projections)).backward()
        optimizer.step()
        optimizer.zero_grad()


def model_like(config, preprocessing):
    tower = first_tower(untrained_towers(config, preprocessing))
    return torch.nn.Sequential(tower.encoder.backbone, tower.head)


def samples_per_second(settings, warmup, steps, tuned, workers, threads, data="fashion-mnist"):
    config, shards = load_config(None, settings), harness.shards_of(data)
    preprocessing, size = shards.manifest.preprocessing, config.train.batch_size
    config = modality_for("image", preprocessing).settle(config, shards.count("train"))
    if tuned:
        keep_freed_memory()
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = True
    transform = transform_like(config.image.views, preprocessing)
    views = batches(arrays_of(shards, 60_000), transform, size, workers)
    loop = training_steps(model_like(config, preprocessing), views, config, tuned)

    def after(count):
        list(itertools.islice(loop, count))
        torch.get_device_module(config.cluster.device or "cpu").synchronize()
        return time.perf_counter()

    start = after(warmup + 1)
    return size * steps / (after(steps) - start)


if __name__ == "__main__":
    print(samples_per_second(**json.loads(sys.argv[1])))
