"""Short runs on any kind of data, and what they leave."""

import numpy as np
import pyarrow.parquet as pq
import torch

import contraray
from contraray.data.prepare import prepare
from contraray.machine import Machine
from contraray.training.job import Job
from contraray.training.resolve import resolve
from contraray.workflows.configure import configure
from contraray.workflows.prepare import open_sources


def dotted(settings):
    return {key.replace("__", "."): value for key, value in settings.items()}


def prepared(data, recipe=None, **settings):
    config = configure(data, recipe, dotted(settings))
    return config, prepare(open_sources(data, config), config)


def job_for(data, recipe=None, **settings):
    config, shards = prepared(data, recipe, **{"train.precision": "fp32"} | settings)
    records, preprocessing = shards.count("train"), shards.manifest.preprocessing
    return Job(resolve(config, records, preprocessing, [Machine.local()], True), shards, None)


def pretrain(data, name, recipe=None, **settings):
    settings = {"train.max_steps": 10, "cluster.device": "cpu"} | dotted(settings)
    return contraray.pretrain(data, recipe=recipe, settings=settings, name=name, in_process=True)


def published(result, folder):
    from contraray.registry.store import connect  # Machines with a GPU may have no MLflow.

    file = connect().download_artifacts(result.run_id, "embeddings.parquet", str(folder))
    return vectors_in(file)


def vectors_in(file):
    table = pq.read_table(file).to_pydict()
    return dict(zip(table["id"], map(np.array, table["embedding"]), strict=True))


def first_batch(job, rank=0, world=1):
    stream = job.stream(rank, world)
    return stream.deliver(next(stream.batches(range(3, 4))), torch.device("cpu"))
