"""The chain's dynamic programs in plain torch: log space, any device, differentiable to any order.

Every function first packs the kept positions of each row to the left, so the loops only know lengths. Messages are
shifted to a maximum of zero at each position, which keeps float32 accurate on long rows. No matrix product is used,
so autocast and TF32 change nothing.
"""

from collections.abc import Callable
from math import inf, nan

import torch
from torch import Tensor

from ...derivatives import attach
from ...lattice.space import best_paths
from ...outputs import PAD
from ...semirings import RecordedLog, peak

Chain = tuple[Tensor, ...]  # emissions, transitions, start, end, mask


def _checkpointed(step: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Runs one step again in the backward pass, so that autograd keeps none of its [batch, tags, tags] temporaries."""
    with torch.no_grad():
        value = step(*inputs)
    return attach((value,), step, inputs)


def _softmax(scores: Tensor, dim: int) -> Tensor:
    """Like torch's, but all zeros where everything is forbidden."""
    weights = (scores - peak(scores, dim)).exp()
    total = weights.sum(dim, keepdim=True)
    return weights / total.masked_fill(total == 0, 1)


def _advance(message: Tensor, transitions: Tensor) -> Tensor:
    return RecordedLog.sum(message[:, :, None] + transitions, 1)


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

    def unpack_paths(self, tags: Tensor, scores: Tensor) -> Tensor:
        """Paths [batch, k, length] from packed `tags` [batch, length, k]. Those that score -inf are blanked."""
        tags = tags.masked_fill(scores[:, None] == -inf, PAD)
        return self.unpack(tags, PAD).transpose(1, 2).contiguous()

    def forward(self, transitions: Tensor, start: Tensor) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """Shifted forward messages, held still past each row's end; each before its emission; and the shifts' sum."""
        alphas, shifts = [torch.zeros_like(self.emissions[:, 0])], []
        arrivals: list[Tensor] = []
        for emission, live in zip(self.emissions.unbind(1), self.live[:, :, None].unbind(1), strict=True):
            arrivals.append(_checkpointed(_advance, alphas[-1], transitions) if arrivals else start.expand_as(emission))
            alpha = torch.where(live, arrivals[-1] + emission, alphas[-1])
            shifts.append(peak(alpha, 1))
            alphas.append(alpha - shifts[-1])
        return alphas[1:], arrivals, torch.cat(shifts, 1).sum(1)

    def close(self, alpha: Tensor, transitions: Tensor, end: Tensor) -> Tensor:
        """The last message plus the end scores."""
        # The empty sum gives `transitions` a zero gradient on one-word batches; DDP refuses a missing one.
        return alpha + torch.where(self.nonempty[:, None], end, 0) + transitions[:0].sum()


def log_partition(emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor) -> Tensor:
    rows = _Packed(emissions, mask)
    alphas, _, shift = rows.forward(transitions, start)
    total = RecordedLog.sum(rows.close(alphas[-1], transitions, end), 1) + shift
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


def likelihood(*chain_and_gold: Tensor) -> Tensor:
    return log_partition(*chain_and_gold[:-1]) - path_scores(*chain_and_gold)[:, 0]


def marginals(emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor) -> Tensor:
    rows, mirrored = _Packed(emissions, mask), _Packed(emissions.flip(1), mask.flip(1))
    alphas = rows.unpack(torch.stack(rows.forward(transitions, start)[0], 1), -inf)
    betas = mirrored.unpack(torch.stack(mirrored.forward(transitions.T, end)[1], 1), 0).flip(1)
    return _softmax(alphas + betas + transitions[:0].sum(), 2)


def entropy(emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor) -> Tensor:
    rows = _Packed(emissions, mask)
    alphas = rows.forward(transitions, start)[0]
    entropies = torch.zeros_like(alphas[0])  # of the prefix, given its last tag
    for alpha, live in zip(alphas[:-1], rows.live[:, :, None].unbind(1)[1:], strict=True):
        entropies = torch.where(live, _checkpointed(_advance_entropy, alpha, transitions, entropies), entropies)
    return _mixture_entropy(rows.close(alphas[-1], transitions, end), entropies).masked_fill(~rows.nonempty, 0)


@torch.no_grad()
def topk(
    emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    rows = _Packed(emissions, mask)
    is_last = rows.live & ~torch.nn.functional.pad(rows.live[:, 1:], (0, 1))
    states = rows.emissions + torch.where(is_last[..., None], end, 0)
    states[:, 0] += start
    stay = torch.eye(len(transitions), dtype=end.dtype, device=end.device).log()  # past its end, a row keeps its tag
    edges = (transitions.where(live[:, None, None], stay) for live in rows.live.unbind(1)[1:])
    paths, scores = best_paths(states, edges, k)
    only_the_empty_path = torch.where(torch.arange(k, device=mask.device) == 0, 0, -inf)
    scores = scores.where(rows.nonempty[:, None], only_the_empty_path)
    return rows.unpack_paths(paths.mT, scores), scores


def _draw(scores: Tensor, uniforms: Tensor) -> Tensor:
    """Invert the distribution function of softmax(scores [batch, k, tags]) at uniforms [batch, k]."""
    weights = (scores - peak(scores, 2)).exp()
    cumulative = weights.cumsum(2)
    # The last possible tag not past the target: rounding cannot make this a forbidden one.
    reached = (cumulative.roll(1, 2) <= uniforms[:, :, None] * cumulative[:, :, -1:]) | (cumulative == weights)
    return ((reached & (weights > 0)) * torch.arange(scores.shape[2], device=scores.device)).amax(2)


@torch.no_grad()
def sample(
    emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor, mask: Tensor, uniforms: Tensor
) -> Tensor:
    rows = _Packed(emissions, mask)
    alphas = rows.forward(transitions, start)[0]
    uniforms = rows.pack(uniforms.transpose(1, 2), 0)
    onward = end.expand(len(mask), uniforms.shape[2], -1)  # each tag's score for moving to what was drawn after it
    path = []
    for position in reversed(range(len(alphas))):
        path.append(_draw(alphas[position][:, None] + onward, uniforms[:, position]))
        onward = torch.where(rows.live[:, position, None, None], transitions.T[path[-1]], onward)
    return rows.unpack_paths(torch.stack(path[::-1], 1), (alphas[-1] + end).amax(1, keepdim=True))
