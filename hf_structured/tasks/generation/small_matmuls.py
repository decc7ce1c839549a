"""A decoding step multiplies a few rows by large weights, so its time goes into reading and casting those."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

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
    """Inside, in this thread and without gradients, float32 linear layers run on oneDNN, up to twice as fast."""

    def __torch_function__(
        self, function: Callable[..., object], _: object, args: Any = (), kwargs: Any = None
    ) -> object:
        if not kwargs and not torch.is_grad_enabled():
            if function is nn.functional.linear and len(args) == 3 and _suits(*args):
                return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
            if function is torch.addmm and _suits(args[1], args[2], args[0]):  # GPT-2's Conv1D
                return torch.ops.mkldnn._linear_pointwise(args[1], args[2].T, args[0], "none", [], "")
        return function(*args, **(kwargs or {}))


class CastOnce(TorchFunctionMode):
    """Keeps the casts of frozen matmul weights. Autocast keeps only those of the weights that train."""

    def __init__(self, weights: list[Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self.frozen = set(weights)
        self.cast = cache(lambda weight: weight.to(dtype))

    def __torch_function__(
        self, function: Callable[..., object], _: object, args: Any = (), kwargs: Any = None
    ) -> object:
        if function is nn.functional.linear or function is torch.addmm:
            args = [self.cast(part) if part in self.frozen else part for part in args]
        return function(*args, **(kwargs or {}))


def step_mode(model: PreTrainedModel, device: torch.device) -> AbstractContextManager[object]:
    """The context in which each step of one search runs."""
    large = [weight for weight in model.parameters() if weight.numel() >= MIN_WEIGHTS and weight.dtype == torch.float32]
    frozen = [weight for weight in large if not weight.requires_grad]
    if frozen and torch.is_autocast_enabled(device.type):
        return CastOnce(frozen, torch.get_autocast_dtype(device.type))
    return SmallMatmuls() if large and has_small_matmuls(device) else nullcontext()
