"""Reduce step logits to the few numbers that a loss needs."""

from typing import NamedTuple

import torch
from torch import Tensor

from .derivatives import FunctionCtx
from .outputs import PAD

_CACHED_LOGITS = 2**18  # as many as a CPU's cache holds in float32


class StepScores(NamedTuple):
    targets: Tensor  # [batch, length, m], zero at padding
    log_normalizers: Tensor  # [batch, length], zero at padding


def at_least_float32(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def _rows_at_once(logits: Tensor) -> int:
    return max(_CACHED_LOGITS // logits.shape[1] if logits.is_cpu else len(logits), 1)


def log_normalizers_of(logits: Tensor) -> Tensor:
    """`logits.logsumexp(1)` in at least float32, on a CPU with no copy of the whole."""
    blocks = map(at_least_float32, logits.split(_rows_at_once(logits)))
    # Read at the largest logit, since another may be -inf.
    return torch.cat([block.amax(-1) - block.log_softmax(-1).amax(-1) for block in blocks])


class PickAndNormalize(torch.autograd.Function):
    """`(logits.gather(targets), logits.logsumexp())` in at least float32, for `logits` `[steps, size]` of any type.

    It keeps the logits as they are, and on a CPU allocates nothing of their size but their gradient.
    """

    @staticmethod
    def forward(ctx: FunctionCtx[None], logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(logits, targets)
        return at_least_float32(logits.gather(-1, targets)), log_normalizers_of(logits)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: FunctionCtx[None], target_grad: Tensor, normalizer_grad: Tensor) -> tuple[Tensor, None]:
        logits, targets = ctx.saved_tensors
        grad, size = torch.empty_like(logits), _rows_at_once(logits)
        for start in range(0, len(logits), size):
            rows = slice(start, start + size)
            block = logits[rows].softmax(-1, dtype=normalizer_grad.dtype).mul_(normalizer_grad[rows, None])
            grad[rows] = block.scatter_add_(-1, targets[rows], target_grad[rows])
        return grad, None


def spread_steps(picked: Tensor, log_normalizers: Tensor, history: Tensor, targets: Tensor) -> StepScores:
    """Lay `[steps, m]` and `[steps]` out over the unpadded positions of `history`."""
    steps = history != PAD
    picked = picked.new_zeros(targets.shape).masked_scatter(steps[..., None], picked)
    return StepScores(
        picked.masked_fill(targets == PAD, 0),
        log_normalizers.new_zeros(history.shape).masked_scatter(steps, log_normalizers),
    )


def pick_steps(logits: Tensor, history: Tensor, targets: Tensor) -> StepScores:
    picked, log_normalizers = PickAndNormalize.apply(logits, targets[history != PAD].clamp(min=0))
    return spread_steps(picked, log_normalizers, history, targets)
