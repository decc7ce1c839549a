"""How slots are laid out, how a target is placed in them, and how their candidates become a lattice.

Each source token has `per_token` slots. The last is the token's own, where a blank deletes it. Those before it are
spare: they insert, and a blank leaves them unused.
"""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..outputs import PAD


class Choices(NamedTuple):
    """The labels that each slot offers, and their scores. The transition from a to b scores left[a] · right[b]."""

    labels: Tensor  # [batch, slots, choices]
    emissions: Tensor  # [batch, slots, choices]
    left: Tensor  # [batch, slots, choices, rank]
    right: Tensor  # [batch, slots, choices, rank]

    def join(self, other: "Choices") -> "Choices":
        return Choices(*(torch.cat(parts, 2) for parts in zip(self, other, strict=True)))


def own_slots(slots: int, per_token: int, device: torch.device) -> Tensor:
    return torch.arange(slots, device=device) % per_token == per_token - 1


@torch.no_grad()
def place(targets: Tensor, gains: Tensor, live: Tensor, blank: int) -> Tensor:
    """Slot labels `[batch, slots]` that hold `targets` `[batch, length]` in order, with the greatest total gain.

    `gains` `[batch, slots, length]` is for writing each token in each slot, over leaving it blank. The `live` slots
    `[batch, slots]` must be enough. Of equal placements the earliest wins, whatever the rounding.
    """
    slots, tokens = live.shape[1], targets.cpu()
    gains = gains.cpu().double().nan_to_num() - 1e-3 * torch.arange(slots)[:, None]
    best = gains.new_zeros(live.shape)  # of the tokens so far, placed before each slot
    pointers = []
    for gain in gains.unbind(2):
        best, pointer = (best + gain).cummax(1)
        best = pad(best, (1, -1), value=-inf)
        pointers.append(pointer)
    labels = torch.full((len(live), slots), blank)
    last = live.sum(1).cpu() - 1  # the last slot that is still free
    for token, pointer in zip(tokens.unbind(1)[::-1], pointers[::-1], strict=True):
        rows = (token != PAD).nonzero()[:, 0]
        slot = pointer[rows, last[rows]]
        labels[rows, slot], last[rows] = token[rows], slot - 1
    return labels.to(live.device).masked_fill(~live, PAD)


def connect(choices: Choices, live: Tensor, per_token: int, blank: int) -> tuple[Tensor, Tensor, Tensor]:
    """A lattice's labels, emissions and edges, in which transitions pass over unused slots.

    Most spare slots are unused, so a plain chain would hardly ever see two tokens side by side. Here a slot has
    `per_token` blocks of states: block 0 holds its own choices, and block d leaves it unused and remembers the
    choice made d slots earlier.
    """
    labels, emissions, left, right = choices
    _, slots, width = labels.shape
    position = torch.arange(slots, device=labels.device)[:, None]
    spare = ~own_slots(slots, per_token, labels.device)[:, None]
    unused = emissions.where(labels == blank, -inf).amax(2, keepdim=True)
    blocks, lefts = [emissions.masked_fill(spare & (labels == blank), -inf)], [left]
    for distance in range(1, per_token):
        # Before the first slot there is nothing to remember, and one state stands for that.
        remembered = (position >= distance) | (torch.arange(width, device=labels.device) == 0)
        blocks.append(unused.where(spare & (position % per_token >= distance - 1) & remembered, -inf))
        lefts.append(pad(left, (0, 0, 0, 0, distance, -distance)))
    states = width * per_token
    moves = torch.cat(lefts, 2)[:, :-1] @ right[:, 1:].mT
    carries = torch.eye(states, states - width, dtype=moves.dtype, device=moves.device).log()
    edges = torch.cat([moves, carries.expand(*moves.shape[:2], -1, -1)], 3)
    # Past a row's end there is one state, free to enter, so the dynamic programs need no mask.
    ended = pad(emissions.new_zeros(1), (0, states - 1), value=-inf)
    return (
        pad(labels, (0, states - width), value=blank).masked_fill(~live[..., None], PAD),
        torch.cat(blocks, 2).where(live[..., None], ended),
        edges.where(live[:, 1:, None, None], 0),
    )
