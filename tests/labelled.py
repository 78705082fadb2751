"""Small encoders of each kind in folders, with labelled data, made with no registry."""

import functools

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from contraray.environment import home
from contraray.storage import Location
from contraray.training.checkpoints import Checkpoints
from contraray.training.job import Job
from contraray.training.loop import Unwatched
from graphs import communities, molecules, write_lines, write_tables
from runs import job_for
from texts import titles

KINDS = ["image", "text", "graph", "node", "vector"]
SMALL = {
    "image": {"encoder.options.width": 4, "encoder.head": [16], "train.batch_size": 64},
    "text": {"encoder.options.width": 32, "train.batch_size": 64},
    "graph": {"encoder.options.width": 16, "encoder.options.layers": 2, "train.batch_size": 32},
    "node": {"encoder.name": "gcn", "encoder.options.width": 16},
    "vector": {"encoder.options.width": 32, "train.batch_size": 64},
}


def digit_rows(count=600):
    digits = load_digits()
    rows = pd.DataFrame(digits.data[:count]).add_prefix("p").assign(label=digits.target[:count])
    return rows.assign(id=[f"row {n}" for n in range(count)])


@functools.cache
def data_of(kind):
    (folder := home() / "labelled").mkdir(exist_ok=True)
    if kind == "image":
        rows = digit_rows()
        images = (15 * rows.iloc[:, :64].to_numpy()).astype(np.uint8).reshape(-1, 8, 8)
        np.savez(folder / "images.npz", images=images, labels=rows.label)
        return folder / "images.npz"
    if kind == "vector":
        digit_rows().to_csv(folder / "rows.csv", index=False)
        return folder / "rows.csv"
    if kind == "node":
        return write_tables(folder / "communities", communities())
    return write_lines(folder / f"{kind}.jsonl", titles(300) if kind == "text" else molecules(120))


def trained(data, name, recipe=None, steps=40, **settings):
    job = job_for(data, recipe, **{"train.max_steps": steps, "cluster.device": "cpu"} | settings)
    job = Job(job.config, job.shards, Checkpoints(Location.of(home() / "steps" / name)))
    job.run(Unwatched())
    job.model(job.checkpoints.latest()).save(folder := home() / "encoders" / name)
    return str(folder)


@functools.cache
def encoder_of(kind):
    return trained(data_of(kind), kind, **SMALL[kind])
