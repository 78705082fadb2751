"""Ray Train on an embedded Ray. It is apart so that Ray's controller imports no torch."""

from dataclasses import dataclass
from typing import Any

from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


class _SharedGpus(Backend):
    share_cuda_visible_devices = True


@dataclass
class _LocalBackendConfig(BackendConfig):
    """Leaves the process group to the workers, which meet in a file: torch's TCP store would
    listen on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


class EmbeddedTrainer(DataParallelTrainer):
    def __init__(self, work: Any, **configs: Any) -> None:
        super().__init__(work, backend_config=_LocalBackendConfig(), **configs)

    def _create_default_callbacks(self) -> list[Any]:
        """Less the cleaner, which hangs with no dashboard; this cluster ends with its one job."""
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]
