"""Images a second on one core, each made into two normalised SimCLR views."""

import itertools
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image

import harness
import peer
from contraray.config.loading import load_config
from contraray.data.stream import Stream
from contraray.environment import keep_freed_memory
from contraray.training.resolve import fit_to_data

BATCH = 128
SIMCLR = {
    **{"crop": 0.08, "flip": 0.5, "jitter": 0.8, "grey": 0.2, "blur": 0.5},
    **{"brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": 0.2},
}
"""lightly's defaults. Like its CIFAR-10 examples, 32 px goes without blur."""
CASES = [("cifar10", 32), ("flower_photos", 96), ("flower_photos", 224)]


def setup(name, size, seed=0):
    settings = {
        "image.size": size,
        "data.holdout": 0,
        "train.batch_size": BATCH,
        "train.seed": seed,
    }
    settings |= {"objective.temperature": 0.1, "encoder.head": [256, 128], "train.lr": 0.006}
    settings["image.views"] = SIMCLR | ({"blur": 0} if size == 32 else {})
    shards = harness.shards_of(name, settings)
    return fit_to_data(load_config(None, settings), shards.count("train")), shards


def our_views(config, shards):
    mean, deviation = (
        torch.tensor(shards.manifest.preprocessing[k]).view(-1, 1, 1) for k in ("mean", "deviation")
    )
    for batch in Stream(shards, config).batches(range(100_000)):
        yield [view["pixels"].float().sub_(mean).div_(deviation) for view in batch.views]


def their_images(name, shards):
    if name == "cifar10":
        return peer.arrays_of(shards, 50_000)
    return sorted(map(str, harness.data(name).glob("*/*.jpg")))


def their_views(config, shards, images):
    transform = peer.transform_like(config.image.views, shards.manifest.preprocessing)
    return peer.batches(images, transform, BATCH, workers=0)


def speed(batches, seconds=4):
    next(batches)
    start = time.perf_counter()
    for count in itertools.count(1):
        next(batches)
        if (elapsed := time.perf_counter() - start) > seconds:
            return BATCH * count / elapsed
    return None


def resized(paths, short_side, folder):
    for number, path in enumerate(paths):
        image = Image.open(path)
        image.thumbnail([side * short_side / min(image.size) for side in image.size])
        image.save(copy := Path(folder, f"{number}.jpg"), quality=92)
        yield str(copy)


def rows():
    torch.set_num_threads(1)
    keep_freed_memory()
    for name, size in CASES:
        config, shards = setup(name, size)
        images = their_images(name, shards)
        ours, theirs = speed(our_views(config, shards)), speed(their_views(config, shards, images))
        row = {
            "data": name,
            "size": size,
            "contraray": ours,
            "lightly": theirs,
            "ratio": ours / theirs,
        }
        if name != "cifar10":
            with tempfile.TemporaryDirectory() as folder:
                small = list(resized(images, shards.manifest.preprocessing["stored_side"], folder))
                theirs = speed(their_views(config, shards, small))
            row |= {"lightly, pre-resized": theirs, "ratio, pre-resized": ours / theirs}
        yield row


if __name__ == "__main__":
    harness.record("augmentation_speed", rows())
