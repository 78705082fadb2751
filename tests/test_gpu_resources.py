"""How GPUs are counted, reserved and set up, as far as that can be checked without one."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import contraray
from contraray.distributed import synchronize_batch_norms
from contraray.errors import InputError
from contraray.machine import Machine, get_default_device
from contraray.training.resolve import describe_idle_gpus, fit_to_machines
from support import TINY, config_with

OLD_DRIVER_ERROR = "The NVIDIA driver on your system is too old (found version 12040)."


def create_machine(cores, gpus):
    return Machine(cores, gpus, 64 << 30, 16 << 30, False, bool(gpus))


@pytest.mark.parametrize(
    ("cores_and_gpus", "expected_workers", "expected_threads"),
    [
        ([(1, 2)], 1, 1),
        ([(1, 4)], 1, 1),
        ([(7, 4)], 4, 1),
        ([(8, 4)], 4, 2),
        ([(63, 1), (3, 3)], 4, 1),
        ([(2, 8), (63, 0)], 2, 1),
    ],
)
def test_default_gpu_workers_each_have_a_cpu(cores_and_gpus, expected_workers, expected_threads):
    machines = [create_machine(*sizes) for sizes in cores_and_gpus]
    cluster = fit_to_machines(config_with({}), machines, in_process=False).cluster
    assert (cluster.workers, cluster.threads) == (expected_workers, expected_threads)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 8)), min_size=1, max_size=3),
    st.none() | st.integers(1, 8),
    st.none() | st.integers(1, 4),
)
def test_gpu_workers_are_refused_only_if_they_cannot_be_placed(cores_and_gpus, workers, threads):
    def can_place(worker_count, thread_count):
        for cores, gpus in cores_and_gpus:
            while worker_count and gpus and cores >= thread_count:
                worker_count, gpus, cores = worker_count - 1, gpus - 1, cores - thread_count
        return worker_count == 0

    config = config_with({"cluster.workers": workers, "cluster.threads": threads})
    machines = [create_machine(*sizes) for sizes in cores_and_gpus]
    if can_place(workers or 1, threads or 1):
        cluster = fit_to_machines(config, machines, in_process=False).cluster
        assert can_place(cluster.workers, cluster.threads)
    else:
        with pytest.raises(InputError, match=r"(?s)room for.*1 GPU"):
            fit_to_machines(config, machines, in_process=False)


@pytest.mark.parametrize(
    ("settings", "warning_count"),
    [({}, 1), ({"cluster.workers": 2}, 0), ({"cluster.device": "cpu"}, 0)],
)
def test_idle_gpus_are_reported_only_if_they_were_requested(settings, warning_count):
    warnings = describe_idle_gpus(config_with(settings).cluster, [create_machine(2, 4)])
    assert len(warnings) == warning_count


@pytest.fixture
def old_driver(monkeypatch):
    """NVML counts the GPU, and initializing CUDA fails."""

    def raise_driver_error(*_):
        raise RuntimeError(OLD_DRIVER_ERROR)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", raise_driver_error)


@pytest.mark.integration
@pytest.mark.parametrize("device", ["cpu", None])
def test_old_driver_trains_on_the_cpu(device, old_driver, digits_file, capsys):
    settings = TINY | {"train.max_steps": 2, "cluster.device": device}
    result = contraray.pretrain(digits_file, settings=settings, name="driver", in_process=True)
    assert result.steps == 2
    assert (OLD_DRIVER_ERROR in capsys.readouterr().err) == (device is None)


def test_old_driver_refuses_cuda_and_names_the_cause(old_driver):
    with pytest.raises(InputError, match="driver on your system is too old"):
        fit_to_machines(config_with({"cluster.device": "cuda"}), [Machine.local()], True)


@pytest.mark.parametrize(("major", "expected_device"), [(7, "cpu"), (8, "cuda"), (12, "cuda")])
def test_gpu_older_than_the_torch_build_is_not_used(major, expected_device, monkeypatch):
    gpu = SimpleNamespace(name="GPU", major=major, minor=0, total_memory=1 << 30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    assert get_default_device() == expected_device
    assert Machine.local().gpus == (expected_device == "cuda")


class BatchNormRelu(nn.BatchNorm2d):
    def forward(self, images):
        return super().forward(images).relu()


class FunctionalBatchNormRelu(nn.BatchNorm2d):
    """It does not call `super().forward`, like timm's `BatchNormAct2d`."""

    def forward(self, images):
        return nn.functional.batch_norm(images, None, None, self.weight, self.bias, True).relu()


@pytest.mark.parametrize("layer_class", [nn.BatchNorm2d, BatchNormRelu, FunctionalBatchNormRelu])
def test_synchronized_batch_norm_keeps_its_forward_hooks_and_state(layer_class):
    model, images = nn.Sequential(layer_class(3)), torch.randn(4, 3, 2, 2)
    model[0].register_forward_hook(lambda _, __, output: 2 * output)
    expected, state_keys = model(images), list(model.state_dict())
    synchronize_batch_norms(model)
    torch.testing.assert_close(model(images), expected)
    assert list(model.state_dict()) == state_keys


@pytest.mark.parametrize("layer_class", [nn.BatchNorm1d, nn.BatchNorm2d, BatchNormRelu])
def test_synchronized_batch_norm_calls_sync_batch_norm(layer_class, monkeypatch):
    model = nn.Sequential(layer_class(3))
    synchronize_batch_norms(model)
    monkeypatch.setattr(nn.SyncBatchNorm, "forward", lambda _, images: torch.tensor(7))
    assert model(torch.zeros(4, 3, 2, 2)) == 7


BUSY_GPU_SCRIPT = """
import json, os, pathlib, ray
from contraray.cluster import connection, devices
from contraray.config.settings import Cluster

def exit_on_cuda(device):
    return os._exit(1) if device == "cuda" else device

def raise_key_error(device):
    raise KeyError(device)

def call(function, **settings):
    cluster = Cluster(device="cuda", **settings)
    events.append(devices.call_on_reserved_device(function, cluster, events.append))

devices._MIN_PLACEMENT_SECONDS, events = 0, []
with connection.embedded(2, pathlib.Path("ray.log").resolve()):
    try:
        call(raise_key_error)
    except KeyError as error:
        events.append(repr(error))
    call(exit_on_cuda)
    other_job = ray.util.placement_group([{"GPU": 1}])
    assert other_job.wait(60)
    call(str, wait_seconds=1)
pathlib.Path("events.json").write_text(json.dumps(events))
"""


@pytest.mark.alone
def test_evaluation_uses_the_cpu_only_if_the_gpu_is_lost_or_busy(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    subprocess.run([sys.executable, "-c", BUSY_GPU_SCRIPT], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "events.json").read_text()) == [
        "KeyError('cuda')",
        "The GPU worker was lost. Evaluating on the CPU.",
        "cpu",
        "No GPU was free within cluster.wait_seconds. Evaluating on the CPU.",
        "cpu",
    ]
