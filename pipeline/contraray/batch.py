"""What passes from the data side to the training side."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

Inputs = dict[str, Tensor]
"""Several records as tensors. Only their modality and its encoders know what the keys mean.
Those that start with `host_` are never moved to a GPU, since sizes are worked out from them."""


@dataclass(frozen=True)
class Batch:
    """One rank's share of one step."""

    ids: Tensor
    """`[n]` each record's position in the training split."""
    contents: Tensor
    """`[n, sides]` hashes. Records that agree in any column are duplicates."""
    groups: Tensor
    """`[n]` hashes of the user's group column; a record with no group is alone in its own."""
    seeds: Tensor
    """`[n]` the source of each record's random views at this step."""
    views: tuple[Inputs, ...]
    shared_seed: Tensor = field(default_factory=lambda: torch.tensor(0))
    """The source of this step's randomness that is the same on every rank."""

    def to(self, device: torch.device) -> "Batch":
        """The seeds stay, since random parameters are drawn on the host."""
        return replace(
            self,
            ids=upload(self.ids, device),
            contents=upload(self.contents, device),
            groups=upload(self.groups, device),
            views=tuple(move(view, device) for view in self.views),
        )

    def to_bytes(self) -> bytes:
        tensors = {name: value for name, value in vars(self).items() if name != "views"}
        for number, view in enumerate(self.views):
            tensors |= {f"{number}/{name}": value for name, value in view.items()}
        return safetensors.torch.save(storable(tensors))

    @staticmethod
    def from_bytes(content: bytes) -> "Batch":
        fields: dict[str, Inputs] = {}
        for key, value in safetensors.torch.load(content).items():
            view, _, name = key.rpartition("/")
            fields.setdefault(view, {})[name] = value
        own = fields.pop("")
        return Batch(**own, views=tuple(fields[view] for view in sorted(fields, key=int)))


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor or an array on the device. A plain copy to a GPU would wait for all its work."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=tensor.is_cpu)


def move(inputs: Inputs, device: torch.device) -> Inputs:
    """Single numbers and `host_` entries stay where they can be read without waiting."""
    return {
        name: upload(value, device) if value.ndim and not name.startswith("host_") else value
        for name, value in inputs.items()
    }


def storable(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """For safetensors, which refuses tensors that are strided or share memory. Only those are
    copied."""
    found, seen = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage()
        must_copy = storage.data_ptr() in seen or storage.nbytes() != tensor.nbytes
        found[name] = tensor.detach().to("cpu", copy=must_copy).contiguous()
        seen.add(storage.data_ptr())
    return found
