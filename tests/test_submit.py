"""Jobs on a real cluster of three nodes on loopback, with real MLflow and S3 servers."""

import subprocess
import sys
from pathlib import Path

import pytest

from clusters import STORAGE, running_cluster
from contraray.config.loading import RECIPES
from gated import Gates
from support import assert_identical, needs_isolation
from undisturbed import SHORT, TWO_WORKERS, assert_logged_once, undisturbed, weights

pytestmark = [pytest.mark.alone, needs_isolation]
JOB = SHORT | TWO_WORKERS | STORAGE
LOAD = "import contraray, numpy; print(contraray.load('lost').embed(numpy.ones((3, 8, 8))).shape)"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("servers")) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("cause", "env"),
    [
        ("refused the token", {"RAY_AUTH_TOKEN": "wrong"}),
        ("needs an MLflow server", {"MLFLOW_TRACKING_URI": ""}),
    ],
)
def test_what_the_cluster_would_not_take_is_refused(cluster, cause, env):
    assert cause in cluster.submit("pretrain", "s3://bucket/any", env=env).end(2)["error"]


def test_a_job_outlives_a_node_and_its_encoder_loads_elsewhere(cluster, digits_file, tmp_path):
    nodes, gates = cluster.keep_nodes(2), Gates(tmp_path / "gates", 12)
    (recipe := tmp_path / "my recipe.yaml").write_bytes((RECIPES / "moco.yaml").read_bytes())
    job = cluster.submit(
        *("pretrain", cluster.upload(digits_file), "--name", "lost", f"--recipe={recipe}"),
        settings=JOB | gates.settings,
        env={"RAY_ADDRESS": "http://127.0.0.1:9"},
    )
    job.wait_for(lambda: len(gates.networks_at(12)) == 2)
    assert [len(node.processes("RayTrainWorker")) for node in nodes] == [1, 1]
    nodes[0].kill()
    gates.open(12)
    cluster.add_node()
    result = job.end()["result"]

    assert "Workers were lost" in job.said and "Step 30/30" in job.said
    assert_identical(weights(cluster.state_of(result)), undisturbed(digits_file, "moco", tmp_path))
    assert_logged_once(result, 30)
    shape = subprocess.check_output([sys.executable, "-c", LOAD], cwd=Path(__file__).parent)
    assert shape == b"(3, 24)\n"
    (listed,) = cluster.jobs("list")["jobs"]
    assert cluster.jobs("status", listed["id"])["status"] == "succeeded"
