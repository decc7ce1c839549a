"""The chain's dynamic programs in plain torch: log space, any device, differentiable to any order.

Every function first packs the kept positions of each row to the left, so the loops only know lengths. Messages are
shifted to a maximum of zero at each position, which keeps float32 accurate on long rows. No matrix product is used,
so autocast and TF32 change nothing.
"""

from collections.abc import Callable, Sequence
from math import inf, nan
from typing import Any

import torch
from torch import Tensor

IGNORE = -100
Chain = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]  # emissions, transitions, start, end, mask


def partial_gradients(function: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor) -> tuple[Tensor, ...]:
    """Run `function` again inside a backward pass and differentiate it, keeping the graph if that pass is recorded."""
    recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        # New nodes make these partial derivatives, even where one input was computed from another.
        fresh = [x.view_as(x) if recorded and x.requires_grad else x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*fresh), fresh, grad, create_graph=recorded)


class _Recomputed(torch.autograd.Function):
    """Runs one step again in the backward pass, so that autograd keeps none of its [batch, tags, tags] temporaries."""

    @staticmethod
    def forward(ctx: Any, step: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        ctx.step = step
        ctx.save_for_backward(*inputs)
        return step(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *partial_gradients(ctx.step, ctx.saved_tensors, grad)


def _shift(scores: Tensor, dim: int | tuple[int, ...]) -> Tensor:
    """The maximum along `dim` as a constant, or zero where everything is forbidden."""
    top = scores.detach().amax(dim, keepdim=True)
    return top.masked_fill(top == -inf, 0)


def _logsumexp(scores: Tensor, dim: int) -> Tensor:
    """Like torch's, but with a zero gradient where everything is forbidden."""
    shift = _shift(scores, dim)
    total = (scores - shift).exp().sum(dim)
    empty = total == 0
    return (total.masked_fill(empty, 1).log() + shift.squeeze(dim)).masked_fill(empty, -inf)


def _softmax(scores: Tensor, dim: int) -> Tensor:
    """Like torch's, but all zeros where everything is forbidden."""
    weights = (scores - _shift(scores, dim)).exp()
    total = weights.sum(dim, keepdim=True)
    return weights / total.masked_fill(total == 0, 1)


def _advance(message: Tensor, transitions: Tensor) -> Tensor:
    return _logsumexp(message[:, :, None] + transitions, 1)


def _mixture_entropy(scores: Tensor, entropies: Tensor) -> Tensor:
    """Entropy of choosing along dimension 1 by softmax(scores), then facing that choice's own entropy."""
    weights = _softmax(scores, 1)
    return (weights * (entropies - weights.masked_fill(weights == 0, 1).log())).sum(1)


def _advance_entropy(message: Tensor, transitions: Tensor, entropies: Tensor) -> Tensor:
    return _mixture_entropy(message[:, :, None] + transitions, entropies[:, :, None])


class _Packed:
    """A batch with its kept positions moved to the left, zeros after them, and at least one position."""

    def __init__(self, emissions: Tensor, mask: Tensor) -> None:
        self.length = mask.shape[1]
        if self.length == 0:
            emissions, mask = torch.nn.functional.pad(emissions, (0, 0, 0, 1)), mask.new_zeros(len(mask), 1)
        self.order = (~mask).to(torch.uint8).argsort(dim=1, stable=True)
        self.live = mask.gather(1, self.order)
        self.nonempty = self.live[:, 0]
        self.emissions = self.pack(emissions, 0)

    def pack(self, values: Tensor, fill: float) -> Tensor:
        """[batch, length, any] in the input's positions to the same in packed ones."""
        if values.shape[1] == 0:
            values = torch.nn.functional.pad(values, (0, 0, 0, 1))
        return values.gather(1, self.order[:, :, None].expand_as(values)).masked_fill(~self.live[:, :, None], fill)

    def unpack(self, values: Tensor, fill: float) -> Tensor:
        values = values.masked_fill(~self.live[:, :, None], fill)
        return torch.empty_like(values).scatter(1, self.order[:, :, None].expand_as(values), values)[:, : self.length]

    def unpack_paths(self, reversed_tags: list[Tensor], scores: Tensor) -> Tensor:
        """Paths [batch, k, length] from their [batch, k] columns, last first. Those that score -inf are blanked."""
        tags = torch.stack(reversed_tags[::-1], 1).masked_fill(scores[:, None] == -inf, IGNORE)
        return self.unpack(tags, IGNORE).transpose(1, 2).contiguous()

    def forward(self, transitions: Tensor, start: Tensor) -> tuple[list[Tensor], Tensor]:
        """Shifted forward messages, held still past each row's end, and the shifts [batch, length, 1]."""
        alphas: list[Tensor] = []
        shifts = []
        for emission, live in zip(self.emissions.unbind(1), self.live[:, :, None].unbind(1), strict=True):
            if alphas:
                alpha = torch.where(live, _Recomputed.apply(_advance, alphas[-1], transitions) + emission, alphas[-1])
            else:
                alpha = torch.where(live, start + emission, 0)
            shifts.append(_shift(alpha, 1))
            alphas.append(alpha - shifts[-1])
        return alphas, torch.stack(shifts, 1)

    def backward(self, transitions: Tensor, end: Tensor) -> Tensor:
        """Shifted backward messages [batch, length, tags]."""
        betas = [torch.where(self.nonempty[:, None], end, 0)]
        for emission, live in zip(self.emissions.unbind(1)[:0:-1], self.live.unbind(1)[:0:-1], strict=True):
            beta = _Recomputed.apply(_advance, betas[-1] + emission, transitions.T)
            beta = torch.where(live[:, None], beta, betas[-1])
            betas.append(beta - _shift(beta, 1))
        return torch.stack(betas[::-1], 1)

    def close(self, alpha: Tensor, transitions: Tensor, end: Tensor) -> Tensor:
        """The last message plus the end scores."""
        # The empty sum gives `transitions` a zero gradient on one-word batches; DDP refuses a missing one.
        return alpha + torch.where(self.nonempty[:, None], end, 0) + transitions[:0].sum()


def log_partition(emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor) -> Tensor:
    rows = _Packed(emissions, mask)
    alphas, shifts = rows.forward(transitions, start)
    total = _logsumexp(rows.close(alphas[-1], transitions, end), 1) + shifts.sum((1, 2))
    return total.masked_fill(~rows.nonempty, 0)


def path_scores(
    emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor, tags: Tensor
) -> Tensor:
    rows = _Packed(emissions, mask)
    given = rows.pack(tags.transpose(1, 2).long(), 0)
    path = given.clamp(0, emissions.shape[2] - 1)
    last = (rows.live.sum(1) - 1).clamp(min=0)[:, None, None].expand(-1, 1, path.shape[2])
    moves = transitions[path[:, :-1], path[:, 1:]].masked_fill(~rows.live[:, 1:, None], 0)
    ends = (start[path[:, 0]] + end[path.gather(1, last)[:, 0]]).masked_fill(~rows.nonempty[:, None], 0)
    scores = rows.emissions.gather(2, path).sum(1) + moves.sum(1) + ends
    # Raising would make the host wait for the device.
    return scores.masked_fill((given != path).any(1), nan)


def marginals(emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor) -> Tensor:
    rows = _Packed(emissions, mask)
    alphas, _ = rows.forward(transitions, start)
    betas = rows.backward(transitions, end)
    return rows.unpack(_softmax(torch.stack(alphas, 1) + betas + transitions[:0].sum(), 2), 0)


def entropy(emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor) -> Tensor:
    rows = _Packed(emissions, mask)
    alphas, _ = rows.forward(transitions, start)
    entropies = torch.zeros_like(alphas[0])  # of the prefix, given its last tag
    for alpha, live in zip(alphas[:-1], rows.live[:, :, None].unbind(1)[1:], strict=True):
        entropies = torch.where(live, _Recomputed.apply(_advance_entropy, alpha, transitions, entropies), entropies)
    return _mixture_entropy(rows.close(alphas[-1], transitions, end), entropies).masked_fill(~rows.nonempty, 0)


@torch.no_grad()
def topk(
    emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    def select(scores: Tensor) -> tuple[Tensor, Tensor]:
        return scores.max(-1, keepdim=True) if k == 1 else scores.topk(k)

    rows = _Packed(emissions, mask)
    batch, length, tags = rows.emissions.shape
    best = emissions.new_full((batch, tags, k), -inf)  # the k best prefixes that end in each tag
    best[:, :, 0] = start + rows.emissions[:, 0]
    moves = transitions.T.repeat_interleave(k, 1)
    shifts, pointers = [torch.zeros_like(best[:, :1, :1])], []
    for position in range(1, length):
        shifts.append(_shift(best, (1, 2)))
        best = best - shifts[-1]
        extended, pointer = select(best.flatten(1)[:, None] + moves)
        best = torch.where(rows.live[:, position, None, None], extended + rows.emissions[:, position, :, None], best)
        pointers.append(pointer.flatten(1))
    scores, state = select((best + end[:, None]).flatten(1))
    only_the_empty_path = torch.where(torch.arange(k, device=mask.device) == 0, 0, -inf)
    scores = torch.where(rows.nonempty[:, None], scores + torch.cat(shifts, 1).sum(1), only_the_empty_path)
    path = [state // k]
    for position in range(length - 1, 0, -1):
        state = torch.where(rows.live[:, position, None], pointers[position - 1].gather(1, state), state)
        path.append(state // k)
    return rows.unpack_paths(path, scores), scores


def viterbi(emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor) -> Tensor:
    return topk(emissions, transitions, start, end, mask, 1)[0][:, 0]


def _draw(scores: Tensor, uniforms: Tensor) -> Tensor:
    """Invert the distribution function of softmax(scores [batch, k, tags]) at uniforms [batch, k]."""
    weights = (scores - _shift(scores, 2)).exp()
    cumulative = weights.cumsum(2)
    # The last possible tag not past the target: rounding cannot make this a forbidden one.
    reached = (cumulative.roll(1, 2) <= uniforms[:, :, None] * cumulative[:, :, -1:]) | (cumulative == weights)
    return ((reached & (weights > 0)) * torch.arange(scores.shape[2], device=scores.device)).amax(2)


@torch.no_grad()
def sample(
    emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor, uniforms: Tensor
) -> Tensor:
    rows = _Packed(emissions, mask)
    alphas, _ = rows.forward(transitions, start)
    uniforms = rows.pack(uniforms.transpose(1, 2), 0)
    onward = end.expand(len(mask), uniforms.shape[2], -1)  # each tag's score for moving to what was drawn after it
    path = []
    for position in reversed(range(len(alphas))):
        path.append(_draw(alphas[position][:, None] + onward, uniforms[:, position]))
        onward = torch.where(rows.live[:, position, None, None], transitions.T[path[-1]], onward)
    return rows.unpack_paths(path, (alphas[-1] + end).amax(1, keepdim=True))
