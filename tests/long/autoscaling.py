"""Ray's own autoscaler, with its provider of nodes on one machine, and no worker node at first."""

import json
from pathlib import Path

import pytest

from clusters import STORAGE, running_cluster
from commands import PATIENCE
from gated import Gates
from support import assert_identical, needs_isolation, wait_for
from undisturbed import SHORT, TWO_WORKERS, undisturbed, weights

pytestmark = needs_isolation
HEAD = "f" * 51 + "00000"
SCALING = {
    "cluster_name": "scaling",
    "max_workers": 2,
    "idle_timeout_minutes": 1,
    "provider": {
        "type": "external",
        "module": "local_nodes.Provider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD,
        "gcs_address": "127.0.1.1:6379",
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "small": {
            "resources": {"CPU": 2, "object_store_memory": 300_000_000},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 2,
        },
    },
    "cluster_synced_files": [],
    **{f"{kind}setup_commands": [] for kind in ("", "head_", "worker_")},
}
ON_THE_HEAD = {
    "PYTHONPATH": Path(__file__).parent,
    "RAY_enable_autoscaler_v2": "1",
    "RAY_FAKE_CLUSTER": "1",
    "RAY_CLOUD_INSTANCE_ID": HEAD,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD,
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    (file := folder / "scaling.json").write_text(json.dumps(SCALING))
    flags = f"--autoscaling-config={file}"
    with running_cluster(folder, head_flags=flags, head_env=ON_THE_HEAD) as cluster:
        yield cluster


def worker_nodes(cluster):
    """Their raylets."""
    raylets = cluster.head.processes("raylet/raylet")
    return [raylet for raylet in raylets if f"--node_id={HEAD}" not in raylet.cmdline()]


@pytest.mark.parametrize(
    "too_much", [{"cluster.workers": 5}, {"cluster.threads": 2}, {"cluster.device": "cuda"}]
)
def test_what_could_never_fit_is_refused_and_starts_no_node(cluster, digits_file, too_much):
    """It would wait for an hour, so only the autoscaler's answer can end it in time."""
    settings = SHORT | STORAGE | too_much | {"cluster.wait_seconds": 3600}
    refusal = cluster.submit("pretrain", cluster.upload(digits_file), settings=settings).end(2)
    assert "can't add enough" in refusal["error"] and not worker_nodes(cluster)


def test_an_elastic_job_starts_small_grows_and_leaves_no_node_up(cluster, digits_file, tmp_path):
    gates = Gates(tmp_path / "gates", *range(5, 191))
    settings = SHORT | STORAGE | gates.settings | {"train.max_steps": 200}
    settings |= {"cluster.workers": 3, "cluster.min_workers": 1}
    job = cluster.submit(
        "pretrain", cluster.upload(digits_file), "--recipe=moco", settings=settings
    )
    gates.open_slowly(range(5, 190), job, "Going on with 2 worker(s)")
    gates.open(*range(191))
    assert job.end()["result"]["steps"] == 200
    assert len(gates.networks_at(5)) == 1
    wait_for(lambda: not worker_nodes(cluster), PATIENCE)


def test_a_job_brings_its_nodes_up_and_has_a_lost_one_replaced(cluster, digits_file, tmp_path):
    gates = Gates(tmp_path / "gates", 5)
    settings = SHORT | STORAGE | TWO_WORKERS | gates.settings
    job = cluster.submit(
        "pretrain", cluster.upload(digits_file), "--recipe=moco", settings=settings
    )
    job.wait_for(lambda: len(gates.networks_at(5)) == 2)
    assert "for room for 2 worker(s)" in job.said.partition("Submitted")[0]
    lost, _ = worker_nodes(cluster)
    lost.kill()
    job.wait_to_say("Workers were lost")
    gates.open(5)
    state = cluster.state_of(job.end()["result"])
    assert_identical(weights(state), undisturbed(digits_file, "moco", tmp_path))
