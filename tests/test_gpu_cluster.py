"""Resource requests on a Ray cluster that is told it has GPUs. The head has no CPU and no GPU."""

import json
from pathlib import Path

import numpy as np
import pytest

import contraray
from clusters import STORAGE, running_cluster
from runs import vectors_in
from support import needs_isolation

pytestmark = [pytest.mark.alone, needs_isolation]
SETTINGS = STORAGE | {"train.max_steps": 6, "encoder.options.width": 8}


@pytest.fixture(scope="module")
def cuda_log(tmp_path_factory):
    return tmp_path_factory.mktemp("cuda") / "uses.jsonl"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, cuda_log):
    """One node has 4 GPUs and 3 CPUs, which is enough for 2 workers and the data tasks."""
    env = {"PYTHONPATH": Path(__file__).with_name("simulated_cuda"), "CUDA_USE_LOG": cuda_log}
    with running_cluster(tmp_path_factory.mktemp("servers"), head_env=env) as cluster:
        cluster.add_node("--num-cpus=3 --num-gpus=4", env)
        yield cluster


@pytest.fixture(scope="module")
def vectors_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "vectors.npy"
    np.save(path, np.random.default_rng(1).normal(size=(300, 5)))
    return path


@pytest.fixture(scope="module")
def pretrain_job(cluster, cuda_log, vectors_file):
    return run_job(cluster, cuda_log, "pretrain", cluster.upload(vectors_file), settings=SETTINGS)


def run_job(cluster, cuda_log, *arguments, settings):
    """Returns the job's result, its log, and its uses of `cuda` by activity."""
    cuda_log.write_text("")
    job = cluster.submit(*arguments, settings=settings)
    result = job.end()["result"]
    uses = {"training": [], "inference": []}
    for entry in map(json.loads, cuda_log.read_text().splitlines()):
        uses[entry["activity"]].append(entry)
    return result, job.said, uses


def test_pretrain_starts_as_many_gpu_workers_as_have_a_cpu(pretrain_job):
    result, log, uses = pretrain_job
    assert result["steps"] == 6
    assert len({gpu for use in uses["training"] for gpu in use["gpu_ids"]}) == 2
    assert "Only 2 of 4 GPUs can be used" in log


def test_pretrain_evaluates_on_a_reserved_gpu(pretrain_job):
    result, _, uses = pretrain_job
    assert "view_retrieval" in result["metrics"]
    assert [len(use["gpu_ids"]) for use in uses["inference"]] == [1]


def test_multi_worker_trial_is_scored_on_a_reserved_gpu(cluster, cuda_log, vectors_file):
    settings = SETTINGS | {"cluster.workers": 2, "search.trials": 1, "search.early_stopping": False}
    arguments = "tune", cluster.upload(vectors_file), "--name=tuned"
    result, _, uses = run_job(cluster, cuda_log, *arguments, settings=settings)
    assert [trial["status"] for trial in result["trials"]] == ["finished"]
    # One use scores the trial, and one evaluates the winner.
    assert [len(use["gpu_ids"]) for use in uses["inference"]] == [1, 1]


def test_embed_loads_the_encoder_once_in_each_gpu_actor(cluster, cuda_log, pretrain_job, tmp_path):
    parts = np.random.default_rng(0).normal(size=(4, 20, 5))
    uris = []
    for index, part in enumerate(parts):
        np.save(path := tmp_path / f"part-{index}.npy", part)
        uris.append(cluster.upload(path))
    output, model_uri = "s3://bucket/embeddings.parquet", pretrain_job[0]["model_uri"]
    arguments = "embed", model_uri, *uris, "--output", output, "--on-ray"
    _, _, uses = run_job(cluster, cuda_log, *arguments, settings=STORAGE)

    actors = [use["actor"] for use in uses["inference"]]
    assert actors and all(actors) and len(set(actors)) == len(actors)
    assert {len(use["gpu_ids"]) for use in uses["inference"]} == {1}
    (path := tmp_path / "embeddings.parquet").write_bytes(cluster.read(output))
    expected = contraray.load(model_uri).embed(np.concatenate(parts))
    np.testing.assert_allclose(list(vectors_in(path).values()), expected, atol=1e-4)
