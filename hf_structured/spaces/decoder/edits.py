"""Edits of a token sequence: random ones near the gold, and the best ones back towards it."""

import torch
from torch import Tensor

from ..base import Neighbours
from ..context import Context
from ..outputs import PAD, from_lists, to_lists


def _pick(count: int, uniforms: Tensor) -> Tensor:
    return (uniforms * count).long().clamp(max=count - 1)


def _other_tokens(gold: Tensor, ordinary: Tensor, uniforms: Tensor) -> Tensor:
    """For each position, an ordinary token drawn evenly from those that differ from the gold's."""
    tokens = ordinary.nonzero()[:, 0]
    offset = 1 + _pick(len(tokens) - 1, uniforms)
    return tokens[(torch.searchsorted(tokens, gold.contiguous()) + offset) % len(tokens)]


def substitutions(gold: Tensor, k: int, weight: float, ordinary: Tensor, context: Context) -> Neighbours:
    """Draw in proportion to weight ** (number of replaced tokens). Only ordinary tokens replace or are replaced."""
    gold = gold[:, None].expand(-1, k, -1)
    editable = ordinary[gold.clamp(min=0)] & (gold != PAD)
    choice, replacement = context.uniforms(2, *gold.shape, device=gold.device)
    total = gold.new_tensor(1 + weight * (int(ordinary.sum()) - 1), dtype=torch.float32)
    replaced = editable & (choice >= 1 / total)
    edits = replaced.sum(-1)
    log_probs = torch.xlogy(edits, total.new_tensor(weight)) - editable.sum(-1) * total.log()
    return Neighbours(_other_tokens(gold, ordinary, replacement).where(replaced, gold), log_probs, edits)


def edit_scripts(gold: Tensor, k: int, weight: float, ordinary: Tensor, context: Context) -> tuple[Tensor, Tensor]:
    """Draw edit scripts in proportion to weight ** (number of edits); return the outputs and those numbers.

    A script keeps, deletes or replaces each ordinary token, and inserts at most one token before each position.
    Special tokens stay, and nothing goes before a leading one, such as a start or language marker.
    """
    gold = gold[:, None].expand(-1, k, -1)
    tokens = ordinary.nonzero()[:, 0]
    editable = ordinary[gold.clamp(min=0)] & (gold != PAD)
    choice, replacement, gap, insertion = context.uniforms(4, *gold.shape, device=gold.device)
    total = 1 + weight * len(tokens)  # keep, or one of: delete, replace by another; likewise none or one insertion
    edited = editable & (choice >= 1 / total)
    deleted = edited & (choice < (1 + weight) / total)
    opens = editable | (editable.roll(1, -1) & (gold != PAD) & (torch.arange(gold.shape[-1], device=gold.device) > 0))
    inserted = opens & (gap >= 1 / total)
    kept = _other_tokens(gold, ordinary, replacement).where(edited, gold).masked_fill(deleted, PAD)
    woven = torch.stack([tokens[_pick(len(tokens), insertion)].where(inserted, PAD), kept], -1)
    outputs = from_lists(to_lists(woven.flatten(2).flatten(0, 1)), gold.device).unflatten(0, gold.shape[:2])
    return outputs, edited.sum(-1) + inserted.sum(-1)


def optimal_continuations(history: Tensor, gold: Tensor) -> Tensor:
    """`[batch, length, m]`, padded: the next tokens that keep the edit distance to `gold` least (Sabour et al. 2019).

    They are the tokens gold[j] for which the distance from the history so far to gold[:j] is least.
    """
    columns = torch.arange(gold.shape[1], device=gold.device)
    distances = columns.expand_as(gold)
    optimal = []
    for token in history.unbind(1):
        reachable = distances.masked_fill(gold == PAD, torch.iinfo(torch.long).max)
        optimal.append(gold.where((reachable == reachable.amin(1, keepdim=True)) & (token != PAD)[:, None], PAD))
        onward = distances + 1
        onward[:, 1:] = onward[:, 1:].minimum(distances[:, :-1] + (gold[:, :-1] != token[:, None]))
        distances = (onward - columns).cummin(1).values + columns
    tokens = torch.stack(optimal, 1).sort(descending=True).values
    tokens[..., 1:] = tokens[..., 1:].masked_fill(tokens[..., 1:] == tokens[..., :-1], PAD)
    return tokens
