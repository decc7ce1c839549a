"""Reduce step logits to the few numbers that a loss needs."""

from typing import NamedTuple

import torch
from torch import Tensor

from .derivatives import FunctionCtx
from .outputs import PAD


class StepScores(NamedTuple):
    targets: Tensor  # [batch, length, m], zero at padding
    log_normalizers: Tensor  # [batch, length], zero at padding


class PickAndNormalize(torch.autograd.Function):
    """`(logits.gather(targets), logits.logsumexp())` whose backward allocates one `[steps, size]` tensor, not five."""

    @staticmethod
    def forward(ctx: FunctionCtx[None], logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(-1)
        # Read the normaliser at the largest logit: a target's own may be -inf.
        log_normalizers = logits.amax(-1) - log_probs.amax(-1)
        ctx.save_for_backward(log_probs, targets)
        return logits.gather(-1, targets), log_normalizers

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: FunctionCtx[None], target_grad: Tensor, normalizer_grad: Tensor) -> tuple[Tensor, None]:
        log_probs, targets = ctx.saved_tensors
        return log_probs.exp().mul_(normalizer_grad[:, None]).scatter_add_(-1, targets, target_grad), None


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
