"""Outputs as tensors: integers, padded with -100."""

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
