"""A decoding step multiplies a few rows by large weights, so its time goes into reading and casting those."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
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
    is_plain = all(type(p) in (Tensor, nn.Parameter) and p.dtype == torch.float32 and p.is_cpu for p in parts)
    return is_plain and weight.numel() >= MIN_WEIGHTS and (bias is None or bias.dim() == 1)


class SmallMatmuls(TorchFunctionMode):
    """For the steps of one search, in this thread.

    Under autocast it keeps the casts of the `frozen` weights, as autocast does only for those that train. Otherwise
    float32 linear layers run on oneDNN, up to twice as fast.
    """

    def __init__(self, frozen: Collection[Tensor] = ()) -> None:
        super().__init__()
        self.frozen = set(frozen)
        self.cast = cache(lambda weight: weight.to(torch.get_autocast_dtype(weight.device.type)))

    def __torch_function__(
        self, function: Callable[..., object], _: object, args: Any = (), kwargs: Any = None
    ) -> object:
        is_linear, is_addmm = function is nn.functional.linear, function is torch.addmm  # GPT-2's Conv1D
        if (is_linear or is_addmm) and len(args) == 3 and not kwargs and not torch.is_grad_enabled():
            if self.frozen:
                return function(*(self.cast(part) if part in self.frozen else part for part in args))
            rows, weight, bias = args if is_linear else (args[1], args[2].T, args[0])
            if _suits(rows, weight, bias):
                return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return function(*args, **(kwargs or {}))


def step_mode(model: nn.Module, device: torch.device) -> AbstractContextManager[object]:
    large = [weight for weight in model.parameters() if weight.numel() >= MIN_WEIGHTS and weight.dtype == torch.float32]
    frozen = [weight for weight in large if not weight.requires_grad]
    if frozen and torch.is_autocast_enabled(device.type):
        return SmallMatmuls(frozen)
    return SmallMatmuls() if large and has_small_matmuls(device) else nullcontext()
