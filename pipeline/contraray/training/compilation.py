"""`train.compile`: torch.compile for the encoders, with repeatable results on a CPU."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from contraray.towers import Tower


@contextlib.contextmanager
def compile_encoders(method: nn.Module, mode: str | None, device: torch.device) -> Iterator[None]:
    """Compile each encoder of `method` in `mode`, if it is set. Train inside this context."""
    if mode is None:
        yield
        return
    for tower in method.modules():
        if isinstance(tower, Tower):
            # By default the first step gets a static kernel, which rounds differently from the
            # dynamic one of later steps. A resumed run would then reach other weights.
            dynamic = None if tower.modality.has_static_shapes else True
            tower.encoder.compile(mode=mode, dynamic=dynamic)
    with contextlib.ExitStack() as stack:
        if device.type == "cpu" and not torch.are_deterministic_algorithms_enabled():
            # Inductor would otherwise sum the gradient of a gather with atomic additions.
            torch.use_deterministic_algorithms(True, warn_only=True)
            stack.callback(torch.use_deterministic_algorithms, False)
        yield
