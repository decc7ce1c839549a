"""Outputs as tensors: integers, padded with -100. Every device has the operators that are used here."""

from collections.abc import Sequence

import torch
from torch import Tensor

PAD = -100


def pad_to(outputs: Tensor, length: int) -> Tensor:
    return torch.nn.functional.pad(outputs, (0, length - outputs.shape[-1]), value=PAD)


def same_length(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    length = max(first.shape[-1], second.shape[-1])
    return pad_to(first, length), pad_to(second, length)


def lengths(outputs: Tensor) -> Tensor:
    return (outputs != PAD).sum(-1)


def trim(outputs: Tensor) -> Tensor:
    """Drop the trailing columns that hold only padding, but keep one."""
    used = (outputs != PAD).flatten(0, -2).any(0).nonzero()
    return outputs[..., : int(used[-1]) + 1 if len(used) else 1]


def pack(values: Tensor, kept: Tensor, fill: float = PAD) -> Tensor:
    """Move the `kept` entries of the last dimension to its left, and fill the rest."""
    order = (~kept).byte().argsort(dim=-1, stable=True)
    return values.masked_fill(~kept, fill).gather(-1, order)


def to_lists(outputs: Tensor) -> list[list[int]]:
    """`[rows, length]` as one list for each row, without padding."""
    return [[item for item in row if item != PAD] for row in outputs.tolist()]


def from_lists(rows: Sequence[Sequence[int]], device: torch.device | None = None) -> Tensor:
    length = max(map(len, rows), default=0)
    return torch.tensor([[*row, *[PAD] * (length - len(row))] for row in rows], dtype=torch.long, device=device)


def sum_steps(values: Tensor, outputs: Tensor) -> Tensor:
    """Sum `values` `[steps]`, one for each unpadded position of `outputs` `[batch, length]`, into `[batch]`."""
    return values.new_zeros(outputs.shape).masked_scatter(outputs != PAD, values).sum(-1)


def draw(logits: Tensor, uniforms: Tensor) -> Tensor:
    """Sample `[...]` from softmax(`logits` `[..., size]`) by inverting its distribution function."""
    cumulative = logits.softmax(-1).cumsum_(-1)
    # The threshold lies in (0, total], so the first entry to reach it has a probability above zero.
    threshold = (1 - uniforms.to(cumulative.dtype)).unsqueeze(-1) * cumulative[..., -1:]
    return torch.searchsorted(cumulative, threshold).squeeze(-1).clamp_(max=logits.shape[-1] - 1)


def distinct(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The index of each id's first use in `ids` `[n]`, and for each entry its id's place in that list."""
    ordered, order = ids.sort(stable=True)  # not scatter_reduce, which Apple's MPS has lacked for int64
    is_new = torch.ones_like(ids, dtype=torch.bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return order[is_new], torch.empty_like(order).scatter_(0, order, is_new.cumsum(0) - 1)


def distinct_outputs(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct `outputs` `[batch, k, length]`, each after its row's number, sorted; and each entry's place."""
    numbers = torch.arange(len(outputs), device=outputs.device)[:, None, None].expand(-1, outputs.shape[1], 1)
    rows = torch.cat([numbers, outputs], -1).flatten(0, 1)
    # On MPS, not every release of torch has `unique` along a dimension.
    ordered, places = (rows.cpu() if rows.is_mps else rows).unique(dim=0, return_inverse=True)
    return ordered.to(rows.device), places.to(rows.device)


def first_of_each(outputs: Tensor) -> Tensor:
    """`[batch, k]`: the `outputs` `[batch, k, length]` that repeat no earlier one of their row."""
    firsts, places = distinct(distinct_outputs(outputs)[1])
    return (firsts[places] == torch.arange(len(places), device=places.device)).view(outputs.shape[:2])


def places_in_runs(ids: Tensor) -> tuple[Tensor, int]:
    """For sorted `ids` `[n]`: each entry's place among its equals, and the most that are equal (at least 1)."""
    ids = ids.contiguous()
    places = torch.arange(len(ids), device=ids.device) - torch.searchsorted(ids, ids)
    return places, int(places.max()) + 1 if len(ids) else 1
