"""Jobs on nodes that share no network, no processes and no scratch folders."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import contraray
from clusters import STORAGE, running_cluster
from contraray.registry.store import connect
from contraray.workflows.embed import RECORDS_WORTH_RAY
from gated import Gates
from runs import pretrain
from support import TINY, assert_identical, needs_isolation, state_of
from undisturbed import SHORT, TWO_WORKERS, assert_logged_once, undisturbed, weights

pytestmark = needs_isolation
JOB = SHORT | TWO_WORKERS | STORAGE
LOAD = "import contraray, numpy; print(contraray.load('apart').embed(numpy.ones((3, 8, 8))).shape)"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("servers"), apart=True) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def data(cluster, digits_file):
    return cluster.upload(digits_file)


def test_what_the_nodes_cannot_reach_or_hold_is_refused(cluster, data, digits_file):
    cluster.keep_nodes(2)
    cluster.head.run(f"cp {digits_file} on-the-head.npz")
    (on_my_machine := cluster.scratch / "mine.npz").write_bytes(digits_file.read_bytes())
    nowhere = {
        "MLFLOW_TRACKING_URI": "http://127.0.0.1:5000",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    }
    for cause, source, settings, env in [
        (f"does not share {cluster.scratch}", data, SHORT, {}),
        ("on-the-head.npz.\nPut the data where", cluster.scratch / "on-the-head.npz", JOB, {}),
        (f"On the cluster: {on_my_machine}", on_my_machine, JOB, {}),
        ("MLflow can't be reached", data, JOB, nowhere),
        ("room for 2 workers", data, JOB | {"cluster.workers": 3}, {}),
    ]:
        assert (
            cause in cluster.submit("pretrain", source, settings=settings, env=env).end(2)["error"]
        )
    assert cluster.jobs("list")["jobs"] == []


def test_a_job_outlives_a_node_a_stop_and_its_driver(cluster, data, digits_file, tmp_path):
    nodes, gates = cluster.keep_nodes(2), Gates(tmp_path / "gates", *range(5, 30))
    words = "pretrain", data, "--name", "apart", "--recipe", "instdisc"

    job = cluster.submit(*words, settings=JOB | gates.settings)
    job.wait_for(lambda: len(set(gates.networks_at(5))) == 2)
    nodes[1].kill()
    gates.open(5, 6, 7)
    cluster.add_node()
    job.wait_for(lambda: len(set(gates.networks_at(8))) == 2)
    job.wait_to_say("Workers were lost")
    (driver,) = cluster.head.processes("-m contraray pretrain")
    driver.kill()
    assert job.end(1)["status"] == "failed"

    gates.open(8)
    identifier = cluster.submit("--no-wait", *words, settings=JOB | gates.settings).end()["id"]
    log = cluster.command("jobs", "logs", identifier, "--follow")
    log.wait_for(lambda: len(gates.networks_at(9)) == 2)
    stop = cluster.command("jobs", "stop", identifier)
    log.wait_to_say("Stopping after a checkpoint")
    gates.open_slowly(range(9, 30), log, "Saved step")
    assert stop.end()["exit_code"] == 130 and log.end(130)["status"] == "stopped"

    gates.open(*range(30))
    result = cluster.submit(*words, settings=JOB | gates.settings).end()["result"]
    calm = undisturbed(digits_file, "instdisc", tmp_path)
    assert_identical(weights(cluster.state_of(result)), calm)
    assert_logged_once(result, 30)
    shape = subprocess.check_output([sys.executable, "-c", LOAD], cwd=Path(__file__).parents[1])
    assert shape == b"(3, 24)\n"
    statuses = [each["status"] for each in cluster.jobs("list")["jobs"]]
    assert statuses[-3:] == ["failed", "stopped", "succeeded"]


def test_an_elastic_job_shrinks_and_grows(cluster, data, digits_file, tmp_path):
    """With no BatchNorm or dropout, the number of workers changes only the rounding."""
    nodes, gates = cluster.keep_nodes(2), Gates(tmp_path / "gates", *range(5, 200))
    same = SHORT | {"encoder.options.norm": False, "train.optimizer": "sgd", "train.lr": 0.003}
    same |= {"train.max_steps": 200}
    settings = JOB | same | gates.settings | {"cluster.min_workers": 1}
    job = cluster.submit("pretrain", data, "--name", "elastic", "--recipe=moco", settings=settings)
    job.wait_for(lambda: len(gates.networks_at(5)) == 2)
    nodes[0].kill()
    job.wait_to_say("Going on with 1 worker(s)")
    gates.open(5, 6)
    job.wait_for(lambda: gates.networks_at(7))
    cluster.add_node()
    gates.open_slowly(range(7, 190), job, "Going on with 2 worker(s)")
    gates.open(*range(190))
    job.wait_for(lambda: len(set(gates.networks_at(190))) == 2)
    gates.open(*range(200))
    result = job.end()["result"]

    assert len(gates.networks_at(7)) == 1
    assert_logged_once(result, 200)
    alone = pretrain(digits_file, "alone", "moco", **same).model_dump()
    torch.testing.assert_close(cluster.state_of(result), state_of(alone), rtol=1e-3, atol=1e-4)


def test_a_search_is_submitted(cluster, data):
    cluster.keep_nodes(2)
    settings = TINY | STORAGE | {"train.max_steps": 12, "cluster.device": "cpu"}
    job = cluster.submit("tune", data, "--name", "searched", "--trials", 3, settings=settings)
    result = job.end()["result"]
    assert result["model_uri"] == "models:/searched/1" and len(result["trials"]) == 3
    assert not any(trial["status"] == "failed" for trial in result["trials"])
    client, parent = connect(), f"tags.mlflow.parentRunId = '{result['search_id']}'"
    trials = client.search_runs([client.get_run(result["search_id"]).info.experiment_id], parent)
    assert len(trials) >= 3 and all(each.info.status != "RUNNING" for each in trials)


def test_embedding_is_submitted(cluster, tmp_path):
    """Enough records that the nodes share the work."""
    cluster.keep_nodes(2)
    vectors = np.random.default_rng(0).normal(size=(RECORDS_WORTH_RAY, 4)).astype(np.float32)
    np.save(tmp_path / "few.npy", vectors[:200])
    for number, part in enumerate(np.array_split(vectors, 4)):
        np.save(tmp_path / f"{number}.npy", part)
    pretrain(tmp_path / "few.npy", "embedder", "vector", **{"encoder.options.width": 8})
    words = (
        *(cluster.upload(tmp_path / f"{n}.npy") for n in range(4)),
        "--output=s3://bucket/all.parquet",
    )
    job = cluster.submit("embed", "embedder", *words, settings=STORAGE)
    table = pq.read_table(io.BytesIO(cluster.read(job.end()["result"]["output"])))
    assert "on Ray" in job.said and len(table) == len(vectors)
    expected = contraray.load("embedder").embed(vectors[::1000])
    found = table["embedding"].take(np.arange(0, len(vectors), 1000)).to_pylist()
    np.testing.assert_allclose(found, expected, atol=1e-4)
