"""A checkpoint is one safetensors file: the method, the optimiser, and progress as JSON."""

import re
from dataclasses import dataclass

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from contraray.batch import storable
from contraray.errors import InputError
from contraray.storage import Location, check_format
from contraray.training.optimizers import Optimizer
from contraray.training.progress import Progress

FORMAT = 1
_NAME = re.compile(r"step-(\d+)\.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    tensors: dict[str, Tensor]

    def under(self, prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}

    def restore(self, method: nn.Module, optimizer: Optimizer) -> None:
        try:
            method.load_state_dict(self.under("method."))
        except RuntimeError as error:
            raise InputError(
                "The checkpoint doesn't fit the encoder, whose code or features must have changed. "
                f"Pass another --name.\n{error}"
            ) from error
        for name, parameter in method.named_parameters():
            for key, value in self.under(f"optimizer.{name}/").items():
                # Fused optimisers walk memory in order, so state must share its weight's layout.
                like = parameter if value.shape == parameter.shape else value
                restored = torch.empty_like(like, dtype=value.dtype, device=parameter.device)
                optimizer.state[parameter][key] = restored.copy_(value)


@dataclass(frozen=True)
class Checkpoints:
    folder: Location
    keep: int = 3

    def steps(self) -> list[int]:
        matches = (_NAME.fullmatch(info.base_name) for info in self.folder.entries())
        return sorted(int(match[1]) for match in matches if match)

    def file(self, step: int) -> Location:
        return self.folder / f"step-{step:08}.safetensors"

    def save(self, progress: Progress, method: nn.Module, optimizer: Optimizer) -> None:
        tensors = {f"method.{name}": value for name, value in method.state_dict().items()}
        for name, parameter in method.named_parameters():
            state = optimizer.state.get(parameter, {})
            tensors |= {f"optimizer.{name}/{key}": value for key, value in state.items()}
        # A long history would outgrow the header, so the JSON is a tensor of bytes.
        text = bytearray(progress.model_dump_json().encode())
        tensors |= {
            "format": torch.tensor(FORMAT),
            "progress": torch.frombuffer(text, dtype=torch.uint8),
        }
        with self.file(progress.step).drafting() as draft:
            safetensors.torch.save_file(storable(tensors), draft)
        for step in self.steps()[: -self.keep]:
            self.file(step).delete()
        self.folder.delete_drafts()

    def latest(self) -> Checkpoint | None:
        if not (steps := self.steps()):
            return None
        file = self.file(steps[-1])
        try:
            if file.is_local:  # Mapped, so that only what is used is read.
                tensors = safetensors.torch.load_file(file.path)
            else:
                tensors = safetensors.torch.load(file.read())
        except SafetensorError as error:
            raise InputError(
                f"{file} is damaged ({error}). Delete it to use the one before."
            ) from error
        check_format(int(tensors.pop("format")), FORMAT, file)
        return Checkpoint(
            Progress.model_validate_json(tensors.pop("progress").numpy().tobytes()), tensors
        )
