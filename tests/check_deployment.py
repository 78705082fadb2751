"""docker/ and jobs/, checked without a Docker engine or Kubernetes. It takes minutes, and runs
only when named: `pytest tests/check_deployment.py`. docs/deploying.md lists what it needs."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from containers import TOP, Containers, resolved_compose


def test_the_dockerfile_passes_its_linter():
    subprocess.run(["hadolint", TOP / "docker/Dockerfile"], check=True)


def test_the_gpu_file_changes_only_the_workers(tmp_path):
    services = resolved_compose(tmp_path, "compose.gpu.yaml")["services"]
    assert [name for name, each in services.items() if "cuda" in each["image"]] == ["worker"]
    assert services["worker"]["environment"] == services["head"]["environment"]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_manifests_pods_fit_the_kubernetes_schema(device, tmp_path):
    job = yaml.safe_load((TOP / f"jobs/rayjob-{device}.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": job["metadata"]} | group["template"]
        (file := tmp_path / "pod.yaml").write_text(json.dumps(pod))
        subprocess.run(["kubernetes-validate", "--strict", file], check=True)


@pytest.mark.parametrize("name", ["cpu", "gpu", "compose"])
def test_ray_takes_each_runtime_environment(name):
    from ray.runtime_env import RuntimeEnv

    settings = yaml.safe_load((TOP / f"jobs/runtime-env-{name}.yaml").read_text())
    assert settings.keys() <= RuntimeEnv.known_fields and RuntimeEnv(**settings).serialize()


def test_a_job_runs_on_the_compose_files_services(digits_file, tmp_path):
    """In a network with no way out. All that it starts ends with its first process."""
    apart = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*apart, sys.executable, __file__, digits_file, tmp_path]
    subprocess.run(command, check=True, timeout=2400)


def main(data, scratch):
    services = resolved_compose(scratch)["services"]
    containers = Containers(services, scratch)
    for name in services:
        containers.up(name)
    secrets = dict(line.split("=") for line in (scratch / "docker/.env").read_text().split())
    manual = (TOP / "docs/deploying.md").read_text().replace("\\\n", "")
    exported = shlex.split(re.search(r"^export (AWS_ENDPOINT_URL.*)", manual, re.MULTILINE)[1])
    os.environ.update(secrets | dict(word.split("=") for word in exported))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    use_the_cluster(data)

    own = re.compile("|".join([*containers.hosts, r".*\.(in-addr|ip6)\.arpa"]))
    print("Names looked up:", containers.names_asked_for)
    assert [name for name in containers.names_asked_for if not own.fullmatch(name)] == []
    near = re.compile(r"(::ffff:)?(127\.0\.0\.1|10\.0\.0\.\d+|0\.0\.0\.0)|::1?")
    tried = containers.connections()
    assert ("TCP", "5432", containers.addresses["postgres"]) in tried
    outside = {each for each in tried if not near.fullmatch(each[2])}
    # Ray learns its own address by connecting a UDP socket, on which it sends nothing.
    assert outside <= {("UDP", "53", "8.8.8.8"), ("UDP", "53", "2001:4860:4860::8888")}, outside
    del secrets["AWS_ACCESS_KEY_ID"]  # It is a name, which SeaweedFS logs.
    logs = "".join(log.read_text() for log in scratch.glob("*.log"))
    assert [name for name, value in secrets.items() if value in logs] == []


def use_the_cluster(data):
    import requests

    import contraray
    from contraray.storage import Location
    from support import TINY, as_flags, command, start

    for guarded in ("8265/api/jobs/", "8333/contraray"):
        assert requests.get(f"http://127.0.0.1:{guarded}").status_code in (401, 403)
    Location.of("s3://contraray/digits.npz").write(Path(data).read_bytes())
    settings = {"storage.uri": "s3://contraray/home", "cluster.workers": 2, "train.max_steps": 20}
    job = start(
        *("submit", "--json", "--runtime-env", TOP / "jobs/runtime-env-compose.yaml"),
        *("pretrain", "s3://contraray/digits.npz", *as_flags(TINY | settings)),
    )
    for line in job.stderr:
        print(line, end="", flush=True)
    assert job.wait() == 0
    assert json.load(job.stdout)["result"]["model_uri"] == "models:/digits/1"
    assert Location.of("s3://mlflow").entries()
    assert np.isfinite(contraray.load("digits").embed(np.zeros((3, 8, 8), np.uint8))).all()
    there = ["--set", f"storage.uri={settings['storage.uri']}"]
    assert command("cache", "clear", *there)["bytes"] > 0
    assert command("cache", "list", *there)["entries"] == []


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
