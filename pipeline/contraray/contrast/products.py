"""The matrix product that the kernel and inference spend their time in."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_WORTH_ONEDNN = 1 << 22


def dot_products(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right.T + bias`, without gradient.

    In float32 on a CPU, `@` goes to MKL, which leaves AVX-512 unused on AMD's processors. The
    oneDNN product that torch's compiler calls is twice as fast there.
    """
    is_large = left.numel() * len(right) >= _WORTH_ONEDNN
    if _HAS_ONEDNN and is_large and left.is_cpu and left.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return left @ right.T if bias is None else F.linear(left, right, bias)


def pulls_on_columns(pull: Tensor, rows: Tensor) -> Tensor:
    """`pull.T @ rows`, in the order that is quicker for its type."""
    return dot_products(rows.T, pull.T).T if pull.dtype == torch.float32 else pull.T @ rows


class QuickProducts(TorchFunctionMode):
    """Sends any network's dense layers through `dot_products`. It is for inference alone."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (
            function is F.linear
            and not kwargs
            and args[0].layout == torch.strided
            and args[1].ndim == 2
        ):
            return dot_products(*args)
        return function(*args, **kwargs or {})
