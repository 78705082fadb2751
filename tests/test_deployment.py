"""What docker/ and jobs/ say, against the rest of the project. `check_deployment.py` runs them."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest
import typer.main
import yaml
from packaging.requirements import Requirement

from containers import DOCKERFILE, TOP, image_variables
from contraray.cli.app import app
from contraray.config.loading import load_config
from contraray.environment import PRIVATE_DEFAULTS

LOCKED_PACKAGES = tomllib.loads((TOP / "uv.lock").read_text())["package"]
PINS = {package["name"]: package.get("version") for package in LOCKED_PACKAGES}


def read(path):
    return yaml.safe_load((TOP / path).read_text())


SERVICES = read("docker/compose.yaml")["services"]


def test_ports_are_on_loopback_and_ray_asks_for_a_token():
    services = [*SERVICES.values(), *read("docker/compose.gpu.yaml")["services"].values()]
    ports = [port for service in services for port in service.get("ports", ())]
    assert ports and all(re.fullmatch(r"127\.0\.0\.1:\d+:\d+", port) for port in ports)
    assert not any("network_mode" in service for service in services)
    nodes = [service for service in SERVICES.values() if service["command"][0] == "ray"]
    assert [node["environment"]["RAY_AUTH_MODE"] for node in nodes] == ["token", "token"]


def test_each_secret_is_required_random_private_and_never_replaced(tmp_path):
    values = [
        value
        for service in SERVICES.values()
        for name, value in service["environment"].items()
        if re.search("TOKEN|PASSWORD|KEY", name)
    ]
    required = {re.fullmatch(r"\$\{(\w+):\?[^}]*\}", value)[1] for value in values}
    script, file = shutil.copy(TOP / "docker/make-secrets", tmp_path), tmp_path / ".env"
    subprocess.run([script], check=True)
    made = dict(line.split("=") for line in file.read_text().split())
    assert made.keys() == required and file.stat().st_mode & 0o077 == 0
    assert len({value for value in made.values() if len(value) == 40}) == len(made)
    assert subprocess.run([script], capture_output=True).returncode
    assert made["POSTGRES_PASSWORD"] in file.read_text()


def test_images_are_pinned_unprivileged_and_private():
    bases = re.findall(r"^FROM (\S+:\S+)", DOCKERFILE, re.MULTILINE)
    images = {*bases, *(service["image"] for service in SERVICES.values())} - {"contraray:cpu"}
    assert len(images) == 3 and all(re.search(r":\d+\.\d+", image) for image in images)
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == ["1000:1000"]
    assert image_variables().items() >= PRIVATE_DEFAULTS.items()
    assert image_variables()["RAY_USAGE_STATS_REPORT_URL"] == ""


def test_dockerfile_takes_its_versions_from_the_lock():
    assert "==" not in DOCKERFILE
    assert f"FROM python:{(TOP / '.python-version').read_text().strip()}-" in DOCKERFILE


def test_update_versions_copies_a_changed_lock_into_each_deployment_file(tmp_path):
    for directory in ("docker", "jobs"):
        shutil.copytree(TOP / directory, tmp_path / directory)
    shutil.copy(TOP / "pyproject.toml", tmp_path)
    lock = (TOP / "uv.lock").read_text()
    (tmp_path / "uv.lock").write_text(lock.replace(f'version = "{PINS["ray"]}"', 'version = "9.9"'))
    (tmp_path / ".python-version").write_text("3.99\n")
    subprocess.run([sys.executable, tmp_path / "jobs/update_versions.py"], check=True)
    for device in ("cpu", "gpu"):
        cluster = read(tmp_path / f"jobs/rayjob-{device}.yaml")["spec"]["rayClusterSpec"]
        assert cluster["rayVersion"] == "9.9"
        requirements = read(tmp_path / f"jobs/runtime-env-{device}.yaml")["pip"]
        assert "ray[data,default,train,tune]==9.9" in requirements
    assert "FROM python:3.99-" in (tmp_path / "docker/Dockerfile").read_text()


def test_gpu_worker_node_has_no_cpu_limit():
    command = read("docker/compose.gpu.yaml")["services"]["worker"]["command"]
    assert command == [word for word in SERVICES["worker"]["command"] if "--num-cpus" not in word]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_runtime_environment_holds_the_dependencies_at_their_pins(device):
    lines = read(f"jobs/runtime-env-{device}.yaml")["pip"]
    project = tomllib.loads((TOP / "pyproject.toml").read_text())["project"]
    needed = list(map(Requirement, project["dependencies"]))
    for each in needed:
        each.specifier = Requirement(f"any=={PINS[each.name]}").specifier
    assert lines == list(map(str, needed))


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_manifests_command_parses_and_fits_its_workers(device):
    job = read(f"jobs/rayjob-{device}.yaml")["spec"]
    command, *words = shlex.split(job["entrypoint"].removeprefix("exec python -m contraray "))
    given = typer.main.get_command(app).commands[command].make_context(command, words).params
    config = load_config(given["recipe"], given["settings"])
    cluster = job["rayClusterSpec"]
    (group,) = cluster["workerGroupSpecs"]
    (worker,) = group["template"]["spec"]["containers"]
    assert config.storage.uri and config.cluster.workers == group["replicas"]
    assert worker["image"].endswith(f":{config.cluster.device}")
    assert ("nvidia.com/gpu" in worker["resources"]["limits"]) == (device == "gpu")
    assert (cluster["rayVersion"], cluster["authOptions"]["mode"]) == (PINS["ray"], "token")
    assert job["shutdownAfterJobFinishes"]
