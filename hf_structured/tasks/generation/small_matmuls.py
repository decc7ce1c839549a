"""A decoding step multiplies a few rows by large weights. On a CPU, oneDNN can do that twice as fast as BLAS."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

MIN_WEIGHTS = 2**17
"""Below this, the call costs more than it saves."""


def has_small_matmuls(device: torch.device) -> bool:
    has_kernel = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return bool(
        device.type == "cpu" and has_kernel and torch.backends.mkldnn.enabled and not torch.is_autocast_enabled("cpu")
    )


def _suits(rows: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    parts = (rows, weight) if bias is None else (rows, weight, bias)
    is_plain = all(type(p) in (Tensor, torch.nn.Parameter) and p.dtype == torch.float32 and p.is_cpu for p in parts)
    return is_plain and weight.numel() >= MIN_WEIGHTS and (bias is None or bias.dim() == 1)


class SmallMatmuls(TorchFunctionMode):
    """Inside, in this thread and without gradients, float32 linear layers run on oneDNN."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        _: object,
        args: Any = (),
        kwargs: Any = None,
    ) -> object:
        if not kwargs and not torch.is_grad_enabled():
            if function is torch.nn.functional.linear and len(args) == 3 and _suits(*args):
                return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
            if function is torch.addmm and _suits(args[1], args[2], args[0]):  # GPT-2's Conv1D
                return torch.ops.mkldnn._linear_pointwise(args[1], args[2].T, args[0], "none", [], "")
        return function(*args, **(kwargs or {}))
