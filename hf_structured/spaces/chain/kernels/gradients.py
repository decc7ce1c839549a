"""Autograd for the fused backends, which compute first derivatives and leave higher ones to the reference."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import reference


def _through_reference(function: Callable[..., Tensor], saved: tuple[Tensor, ...], grad: Tensor) -> tuple[Tensor, ...]:
    return reference.partial_gradients(lambda *scores: function(*scores, *saved[4:]), saved[:4], grad)


def _split(per_position: Tensor, per_table: Tensor) -> tuple[Tensor, ...]:
    """Backends return the gradients in the transitions, start and end as the rows of one table."""
    return per_position, per_table[:-2], per_table[-2], per_table[-1]


class LogPartition(torch.autograd.Function):
    """The gradient is found with the value, while each row is still in cache; the backward pass only scales it."""

    @staticmethod
    def forward(ctx: Any, backend: Any, *chain: Tensor) -> Tensor:
        totals, marginals, counts = backend.expectations(chain, True, True)
        ctx.save_for_backward(*chain, marginals, counts)
        return totals

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *chain, marginals, counts = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, *_through_reference(reference.log_partition, tuple(chain), grad), None
        # Autocast leaves a product with `out` alone.
        per_table = torch.mv(counts.flatten(1).T, grad.contiguous(), out=grad.new_empty(0)).view(counts.shape[1:])
        return None, *_split(marginals * grad.view(-1, 1, 1), per_table), None


class Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: Any, *chain: Tensor) -> Tensor:
        ctx.backend = backend
        ctx.save_for_backward(*chain)
        return backend.expectations(chain, True, False)[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return None, *_through_reference(reference.marginals, ctx.saved_tensors, grad), None
        return None, *_split(*ctx.backend.covariances(ctx.saved_tensors, grad)), None


class PathScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backend: Any, *chain_and_tags: Tensor) -> Tensor:
        ctx.backend = backend
        ctx.save_for_backward(*chain_and_tags)
        return backend.score_paths(chain_and_tags[:5], chain_and_tags[5])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, *_through_reference(reference.path_scores, saved, grad), None, None
        return None, *_split(*ctx.backend.count_paths(saved[:5], saved[5], grad)), None, None
