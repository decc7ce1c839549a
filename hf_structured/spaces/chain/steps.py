"""A linear chain read from left to right, as a locally normalised model reads it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..outputs import PAD, draw

if TYPE_CHECKING:
    from .space import LinearChain


def _own_scores(chain: "LinearChain") -> Tensor:
    """Emissions, with the end scores added at each row's last kept position."""
    is_last = chain.mask & (chain.mask.cumsum(1) == chain.mask.sum(1, keepdim=True))
    return chain.emissions + torch.where(is_last[..., None], chain.end, 0)


def _moves(chain: "LinearChain") -> Tensor:
    """`[tags + 1, tags]`: the transitions, with the start scores as the last row."""
    return torch.cat([chain.transitions, chain.start[None]])


def _previous(mask: Tensor, values: Tensor, first: int) -> Tensor:
    """For each position, the value at the kept position before it, or `first`."""
    numbers = torch.arange(1, mask.shape[1] + 1, device=mask.device) * mask
    before = torch.nn.functional.pad(numbers.cummax(1).values, (1, 0))[:, :-1]
    return torch.nn.functional.pad(values, (1, 0), value=first).gather(1, before)


def step_logits(chain: "LinearChain", history: Tensor, withheld: Tensor | None = None) -> Tensor:
    """`[batch, length, tags]`: the emission plus the previous tag's transition row. Along a path they sum to S(y)."""
    moves = _moves(chain)[_previous(chain.mask, history, first=-1)]
    if withheld is not None:
        moves = moves.masked_fill(_previous(chain.mask, withheld, first=False)[..., None], 0)
    return _own_scores(chain) + moves


@torch.no_grad()
def rollout(chain: "LinearChain") -> Tensor:
    scores, moves = _own_scores(chain), _moves(chain)
    uniforms = chain.context.uniforms(*chain.mask.shape, device=scores.device)
    tags = torch.full_like(chain.mask, PAD, dtype=torch.long)
    previous = tags.new_full(tags.shape[:1], -1)
    for position, kept in enumerate(chain.mask.unbind(1)):
        chosen = draw(scores[:, position] + moves[previous], uniforms[:, position])
        tags[:, position] = chosen.where(kept, PAD)
        previous = chosen.where(kept, previous)
    return tags


@torch.no_grad()
def best_next(chain: "LinearChain", history: Tensor, gold: Tensor) -> Tensor:
    """The legal tags after `history` from which the fewest further errors are possible."""
    tags = torch.arange(chain.emissions.shape[-1], device=gold.device)
    errors = chain.constraints().shifted(-(gold[..., None] != tags).float())
    scores = _own_scores(errors)
    future = torch.zeros_like(scores)
    best = scores.new_zeros(len(scores), len(tags))
    for position in reversed(range(scores.shape[1])):
        future[:, position] = best
        onward = (errors.transitions + (scores[:, position] + best)[:, None]).amax(-1)
        best = onward.where(chain.mask[:, position, None], best)
    values = step_logits(errors, history) + future
    optimal = (values == values.amax(-1, keepdim=True)) & values.isfinite() & chain.mask[..., None]
    return torch.where(optimal, tags, PAD)
