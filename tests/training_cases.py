"""One small training job for each encoder family and pairing. It needs no Ray or MLflow."""

from dataclasses import replace

import numpy as np
from sklearn.datasets import load_digits

from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from graphs import communities, molecules, ratings
from runs import job_for
from support import TINY, Silent
from texts import tiny_transformer, titles, translations


def create_images():
    return np.rint(load_digits().images[:200] * 255 / 16).astype(np.uint8)


def create_texts():
    return [row["text"] for row in titles(300)]


def create_vectors():
    return np.random.default_rng(0).normal(size=(200, 5))


CASES = {
    "image": (create_images, "image", TINY),
    "moco": (create_images, "moco", TINY),
    "graph": (lambda: molecules(80), None, {}),
    "simgrace": (lambda: molecules(80), "simgrace", {}),
    "node": (communities, None, {}),
    "sampled_grace": (communities, "grace", {"node.fanout": 3}),
    "sage": (communities, "grace", {"encoder.name": "sage"}),
    "gat": (communities, "grace", {"encoder.name": "gat"}),
    "dgi": (lambda: communities(words=True), "dgi", {}),
    "users_and_items": (lambda: {"edges": ratings()}, "gdcl", {}),
    "text": (create_texts, None, {}),
    "text_micro_batch": (create_texts, None, {"train.micro_batch": 100}),
    "simcse": (create_texts, "simcse", {"train.lr": 1e-3}),
    "cpc": (create_texts, "cpc", {}),
    "vector": (create_vectors, None, {}),
    "clip": (lambda: translations(300), "clip", {}),
}
"""Each case's data factory, recipe and settings."""


def train_case(name, directory, overrides):
    """Train case `name` with checkpoints in `directory`. Returns the job and its logged metrics."""
    create_data, recipe, settings = CASES[name]
    data = create_data()
    directory.mkdir(exist_ok=True)
    if create_data is create_images:  # Images are read from files only.
        np.savez(directory / "images.npz", images=data)
        data = directory / "images.npz"
    if recipe == "simcse":
        settings = settings | {"encoder.name": tiny_transformer(directory, dropout=0.0)}
    job = job_for(data, recipe, **settings | overrides)
    job = replace(job, checkpoints=Checkpoints(Location.of(directory / "checkpoints")))
    job.run(observer := Silent())
    return job, observer.rows


def get_losses(rows):
    return [row["unweighted_loss"] for row in rows if "unweighted_loss" in row]
