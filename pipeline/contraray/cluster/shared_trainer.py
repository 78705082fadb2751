"""Ray Train on a cluster of several machines."""

import os
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _TorchBackend


def _use_rays_network() -> None:
    """Gloo would listen where the host's name points, which is loopback on many machines."""
    address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        worker_group.execute(_use_rays_network)
        super().on_start(worker_group, backend_config)


@dataclass
class _Config(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


def shared_trainer(work: Any, **configs: Any) -> TorchTrainer:
    return TorchTrainer(work, torch_config=_Config(), **configs)
