"""What a machine offers."""

import functools
import re
from dataclasses import dataclass


@functools.cache
def cores() -> int:
    """The cores that this process may use, within any container's limit."""
    import joblib

    return joblib.cpu_count(only_physical_cores=True)


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: int
    memory: int
    gpu_memory: int
    cpu_bf16: bool
    gpu_bf16: bool
    gpu_error: str | None = None
    """Why torch can't use this machine's GPUs. If it is set, `gpus` is 0."""

    @staticmethod
    def local() -> "Machine":
        import psutil
        import torch

        features = torch.cpu.get_capabilities()
        gpu_error = find_gpu_error()
        gpus = 0 if gpu_error else torch.cuda.device_count()
        gpu = torch.cuda.get_device_properties(0) if gpus else None
        return Machine(
            cores=cores(),
            gpus=gpus,
            memory=psutil.virtual_memory().total,
            gpu_memory=gpu.total_memory if gpu else 0,
            cpu_bf16=bool(features.get("avx512_bf16") or features.get("amx_bf16")),
            gpu_bf16=gpu is not None and gpu.major >= 8,
            gpu_error=gpu_error,
        )


def find_gpu_error() -> str | None:
    """Return why torch can't use the GPUs that it lists. None if it can, or if it lists none.

    `torch.cuda.device_count` asks NVML, which also counts GPUs whose driver or architecture is
    too old for this build of torch.
    """
    import torch

    if not torch.cuda.device_count():
        return None
    try:
        gpu = torch.cuda.get_device_properties(0)
    except RuntimeError as error:
        return str(error)
    # Architectures are named as in `sm_75`, `sm_90a` and `compute_120`.
    built_for = map(int, re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list())))
    if 10 * gpu.major + gpu.minor < min(built_for, default=0):
        return (
            f"torch {torch.__version__} has no kernels for the {gpu.name}, "
            f"whose compute capability is {gpu.major}.{gpu.minor}."
        )
    return None


def get_default_device() -> str:
    """Return `cuda` if this process can use a GPU, and otherwise `cpu`."""
    import torch

    return "cuda" if torch.cuda.is_available() and not find_gpu_error() else "cpu"
