"""The Triton backend: tensors in, tensors out, no autograd, and never a wait for the device.

Its functions mean what the CPU backend's do. Shapes were checked by the caller.
"""

import torch
import triton
from torch import Tensor

from ....outputs import PAD
from ..reference import Chain
from . import programs

_TILE = 4096  # transitions in registers at once: 16 for each thread of eight warps


def _tiling(tags: int) -> dict[str, int]:
    width = max(16, triton.next_power_of_2(tags))
    block = max(1, min(width, _TILE // width))
    return {"TAGS": tags, "WIDTH": width, "BLOCK": block, "num_warps": max(1, min(8, width * block // 256))}


def _launch(program: triton.JITFunction, count: int, *arguments: object, **options: int) -> None:
    with torch.cuda.device_of(arguments[0]):
        program[(count,)](*arguments, enable_fp_fusion=True, **options)


def _inputs(chain: Chain) -> list[Tensor]:
    return [tensor.detach().contiguous() for tensor in chain[:4]] + [chain[4].contiguous().view(torch.uint8)]


def _scratch(emissions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    shape = emissions.shape
    return emissions.new_empty(shape), emissions.new_empty(shape), emissions.new_empty(shape[:2], dtype=torch.int64)


def expectations(
    chain: Chain, marginals: bool, counts: bool, gold: Tensor | None = None, scratch: tuple[Tensor, ...] = ()
) -> tuple[Tensor, ...]:
    emissions = chain[0]
    batch, length, tags = emissions.shape
    totals, per_position = emissions.new_empty(batch), emissions.new_zeros(batch, length if marginals else 0, tags)
    per_table = emissions.new_zeros(batch, tags + 2 if counts else 0, tags)
    arguments = *_inputs(chain), *(scratch or _scratch(emissions)), totals, per_position, per_table, length
    _launch(programs.expectations, batch, *arguments, MARGINALS=marginals, COUNTS=counts, **_tiling(tags))
    if gold is not None:
        totals -= score_paths(chain, gold)[:, 0]
        _add_paths(chain, gold, totals.new_full((batch, 1), -1), per_position, per_table)
    return totals, per_position, per_table


def covariances(chain: Chain, costs: Tensor) -> tuple[Tensor, Tensor]:
    (batch, length, tags), mask, scratch = chain[0].shape, chain[4], _scratch(chain[0])
    marginals = expectations(chain, True, False, scratch=scratch)[1]
    centred = (costs - (marginals * costs).sum(2, keepdim=True)).where(mask[:, :, None], 0).contiguous()
    before, onward, moves = centred.clone(), marginals * centred, costs.new_empty(batch, tags, tags)
    arguments = _inputs(chain)[1], *scratch, mask.sum(1), marginals, before, onward, moves, length
    _launch(programs.covariances, batch, *arguments, **_tiling(tags))
    per_position = onward + marginals * (before - centred)
    # A row's start and end scores count as often as the emissions at its first and last kept positions.
    seen = mask.cumsum(1)[:, :, None]
    ends = [per_position.where(seen == place, 0).sum((0, 1))[None] for place in (1, seen[:, -1:])]
    return per_position, torch.cat([moves.sum(0), *ends])


def sample(chain: Chain, uniforms: Tensor) -> Tensor:
    (batch, k, length), tags = uniforms.shape, len(chain[2])
    alphas, _, kept = scratch = _scratch(chain[0])
    totals = expectations(chain, False, False, scratch=scratch)[0]
    _, transitions, _, end, _ = _inputs(chain)
    drawn = torch.full(uniforms.shape, PAD, device=uniforms.device)
    arguments = transitions, end, alphas, kept, chain[4].sum(1), totals, uniforms.contiguous(), drawn, length, k
    _launch(programs.sample, batch * k, *arguments, TAGS=tags, WIDTH=_tiling(tags)["WIDTH"], num_warps=1)
    return drawn


def best_paths(chain: Chain, k: int) -> tuple[Tensor, Tensor]:
    emissions = chain[0]
    batch, length, tags = emissions.shape
    losses = emissions.new_full((batch, k - 1, length), torch.inf, dtype=torch.float64)
    scratch = *_scratch(emissions), losses, torch.empty_like(losses, dtype=torch.int32)
    outputs = emissions.new_full((batch, k, length), PAD, dtype=torch.int64), emissions.new_empty(batch, k)
    _launch(programs.best_paths, batch, *_inputs(chain), *scratch, *outputs, length, k, **_tiling(tags))
    return outputs


def score_paths(chain: Chain, tags: Tensor) -> Tensor:
    batch, k, length = tags.shape
    scores = chain[0].new_empty(batch, k)
    arguments = *_inputs(chain), tags.contiguous(), scores, length, k
    _launch(programs.score_paths, batch * k, *arguments, TAGS=len(chain[2]), num_warps=1)
    return scores


def _add_paths(chain: Chain, tags: Tensor, weights: Tensor, per_position: Tensor, per_table: Tensor) -> None:
    batch, k, length = tags.shape
    arguments = _inputs(chain)[4], tags.contiguous(), weights.contiguous(), per_position, per_table, length, k
    _launch(programs.count_paths, batch, *arguments, TAGS=len(chain[2]), num_warps=1)


def count_paths(chain: Chain, tags: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    batch, length, size = chain[0].shape
    per_position, per_table = chain[0].new_zeros(batch, length, size), chain[0].new_zeros(batch, size + 2, size)
    _add_paths(chain, tags, weights, per_position, per_table)
    return per_position, per_table.sum(0)
