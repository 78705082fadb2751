"""MNIST, Fashion-MNIST and CIFAR-10, fetched by torchvision."""

import contextlib
import sys
from functools import partial
from pathlib import Path

import numpy as np

from contraray.reading.downloads import downloaded

NAMED_SETS = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}


def download(name: str) -> Path:
    """The set as one .npz file of images and class names."""
    return downloaded(f"{name}.npz", partial(_fetch, name))


def _fetch(name: str, file: Path) -> None:
    from torchvision import datasets

    arrays = {}
    for split in ("train", "test"):
        with contextlib.redirect_stdout(sys.stderr):
            data = getattr(datasets, NAMED_SETS[name])(file.parent, split == "train", download=True)
        arrays[f"x_{split}"] = np.asarray(data.data)
        arrays[f"y_{split}"] = np.array(data.classes)[np.asarray(data.targets)]
    np.savez(file, allow_pickle=False, **arrays)
