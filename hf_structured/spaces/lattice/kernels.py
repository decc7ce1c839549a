"""Dynamic programs on a lattice: a chain whose states and transitions differ from one position to the next.

All take `emissions [batch, length, states]` and `edges [batch, length - 1, states, states]`, where
`edges[:, t, i, j]` scores state i at t, then j at t + 1. Forbidden is -inf. Every row needs a legal path.
"""

from collections.abc import Iterable
from math import inf

import torch
from torch import Tensor

from ..outputs import draw
from ..semirings import RecordedLog, peak


def _messages(emissions: Tensor, edges: Tensor) -> Tensor:
    """`[batch, length, states]`: log Σ exp over the prefixes that lead to each state, less its own emission."""
    # The empty sum gives `edges` a zero gradient where there is one position; DDP refuses a missing one.
    messages = [torch.zeros_like(emissions[:, 0]) + edges[:, :0].sum()]
    for emission, edge in zip(emissions.unbind(1), edges.unbind(1), strict=False):
        messages.append(RecordedLog.sum((messages[-1] + emission)[:, :, None] + edge, 1))
    return torch.stack(messages, 1)


def log_partition(emissions: Tensor, edges: Tensor) -> Tensor:
    """log Σ exp(score) over all paths, `[batch]`."""
    return (_messages(emissions, edges)[:, -1] + emissions[:, -1]).logsumexp(1)


def marginals(emissions: Tensor, edges: Tensor) -> Tensor:
    """Each state's probability, `[batch, length, states]`."""
    backward = _messages(emissions.flip(1), edges.flip(1).mT).flip(1)
    return (_messages(emissions, edges) + emissions + backward).softmax(2)


def path_scores(emissions: Tensor, edges: Tensor, paths: Tensor) -> Tensor:
    """The scores `[batch, k]` of `paths` `[batch, k, length]`."""
    paths = paths.mT
    moves = paths[:, :-1] * emissions.shape[2] + paths[:, 1:]
    return emissions.gather(2, paths).sum(1) + edges.flatten(2).gather(2, moves).sum(1)


@torch.no_grad()
def topk(emissions: Tensor, edges: Tensor | Iterable[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """The best paths `[batch, k, length]` and their scores `[batch, k]`, which are -inf past the last legal one.

    `edges` may come one position at a time.
    """

    def select(scores: Tensor) -> tuple[Tensor, Tensor]:
        return scores.max(-1, keepdim=True) if k == 1 else scores.topk(k)

    best = torch.nn.functional.pad(emissions[:, 0, :, None], (0, k - 1), value=-inf)  # k prefixes for each state
    pointers, shifts = [], [torch.zeros_like(best[:, :1, :1])]  # the shifts keep float32 accurate on long rows
    steps = edges.unbind(1) if isinstance(edges, Tensor) else edges
    for emission, edge in zip(emissions.unbind(1)[1:], steps, strict=True):
        shifts.append(peak(best, (1, 2)))
        best, pointer = select(((best - shifts[-1])[:, None] + edge.mT[..., None]).flatten(2))
        best = best + emission[:, :, None]
        pointers.append(pointer.flatten(1))
    scores, last = select(best.flatten(1))
    path = [last]
    for pointer in reversed(pointers):
        path.append(pointer.gather(1, path[-1]))
    return torch.stack(path[::-1], 2) // k, scores + torch.cat(shifts, 1).sum(1)


@torch.no_grad()
def sample(emissions: Tensor, edges: Tensor, uniforms: Tensor) -> Tensor:
    """Exact samples `[batch, k, length]`, as a function of `uniforms` in [0, 1) of that shape."""
    forward = _messages(emissions, edges) + emissions
    path: list[Tensor] = []
    for position in reversed(range(emissions.shape[1])):
        scores = forward[:, position, None].expand(-1, uniforms.shape[1], -1)
        if path:
            scores = scores + edges[:, position].mT.take_along_dim(path[-1][..., None], 1)
        path.append(draw(scores, uniforms[:, :, position]))
    return torch.stack(path[::-1], 2)
