"""The Numba backend: tensors in, tensors out, no autograd. Shapes were checked by the caller."""

from math import inf, isnan

import numpy as np
import torch
from torch import Tensor

from ....compiled import Array, Dispatcher, over_rows
from ....outputs import PAD
from ....simd import aligned
from ..reference import Chain
from . import forward, paths, sums
from .forward import Batch

_NO_GOLD = np.empty((0, 0, 0), np.int64)


def _array(tensor: Tensor) -> Array:
    """C-contiguous, so that each kernel is compiled once for each precision."""
    return tensor.contiguous().numpy(force=True)


def _batch(chain: Chain) -> tuple[Batch, tuple[int, ...], np.dtype]:
    batch = Batch(*map(_array, chain))
    return batch, batch.emissions.shape, batch.emissions.dtype


def _sum_over_paths(kernel: Dispatcher, last_plane: int, batch: Batch, *arguments: Array) -> None:
    _, length, tags = shape = batch.emissions.shape
    tables = aligned(3, tags, tags)

    def scratch() -> tuple[Array, ...]:
        return np.empty(length, np.int64), aligned(last_plane + 1, length, tags), aligned(tables.shape[2], tags)

    over_rows(kernel, shape, scratch, batch, *forward.tabulate(batch.transitions, tables), tables, *arguments)


def _check_tags(batch: Batch, tags: Array, scores: Array) -> None:
    """A tag out of range has made its path's score NaN."""
    if any(map(isnan, scores.flat)) and (wrong := ((tags < 0) | (tags >= len(batch.end))) & batch.mask[:, None]).any():
        row, draw, position = np.argwhere(wrong)[0]
        raise ValueError(
            f"Tag {tags[row, draw, position]} at row {row}, position {position} is outside 0..{len(batch.end) - 1}. "
            "Give every kept position a tag in that range, or turn the mask off there."
        )


def expectations(chain: Chain, marginals: bool, counts: bool, gold: Tensor | None = None) -> tuple[Tensor, ...]:
    """Log partitions [batch], marginals [batch, length, tags] and expected counts [batch, tags + 2, tags].

    The counts' last two rows are for the start and end scores. What was not asked for is empty. If all are asked
    for, the score and the counts of a path `gold` [batch, 1, length] can be taken off them.
    """
    batch, (rows, length, tags), dtype = _batch(chain)
    totals, path = np.empty(rows, dtype), _NO_GOLD if gold is None else _array(gold)
    per_position = np.empty((rows, length if marginals else 0, tags), dtype)
    per_table = np.zeros((rows, tags + 2 if counts else 0, tags), dtype)
    _sum_over_paths(sums.expectations, sums.MARGINALS, batch, path, totals, per_position, per_table)
    if gold is not None:
        _check_tags(batch, path, totals)
    return torch.from_numpy(totals), torch.from_numpy(per_position), torch.from_numpy(per_table)


def covariances(chain: Chain, costs: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of Σ marginals·costs: [batch, length, tags] and [tags + 2, tags]."""
    batch, (rows, _, tags), dtype = _batch(chain)
    per_position, per_table = np.empty_like(batch.emissions), np.zeros((rows, tags + 2, tags), dtype)
    _sum_over_paths(sums.covariances, sums.CHANGES, batch, _array(costs), per_position, per_table)
    return torch.from_numpy(per_position), torch.from_numpy(per_table.sum(0))


def sample(chain: Chain, uniforms: Tensor) -> Tensor:
    drawn = np.full(uniforms.shape, PAD, np.int64)
    _sum_over_paths(sums.sample, forward.SPARE, _batch(chain)[0], _array(uniforms.double()), drawn)
    return torch.from_numpy(drawn)


def best_paths(chain: Chain, k: int) -> tuple[Tensor, Tensor]:
    batch, (rows, length, tags), dtype = _batch(chain)
    tables = aligned(2, tags, tags, dtype=dtype)
    tables[:, :, tags:] = -inf
    tables[0, :, :tags], tables[1, :, :tags] = batch.transitions, batch.transitions.T
    found, scores = np.full((rows, k, length), PAD, np.int64), np.empty((rows, k), dtype)

    def scratch() -> tuple[Array, ...]:
        work = aligned(2, length, tags, dtype=dtype)
        return np.empty(length, np.int64), work, np.empty(k), np.empty((k, 3), np.int64)

    usable = bool(batch.transitions.max() < inf)
    over_rows(paths.best_paths, (rows, length, tags), scratch, batch, usable, tables, found, scores)
    return torch.from_numpy(found), torch.from_numpy(scores)


def score_paths(chain: Chain, tags: Tensor) -> Tensor:
    batch, _, dtype = _batch(chain)
    given, scores = _array(tags), np.empty(tags.shape[:2], dtype)
    paths.score_paths(batch, given, scores)
    _check_tags(batch, given, scores)
    return torch.from_numpy(scores)


def count_paths(chain: Chain, tags: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of Σ weights·scores: [batch, length, tags] and [tags + 2, tags]."""
    shape, given = chain[0].shape, _array(weights)
    per_position, per_table = np.zeros(shape, given.dtype), np.zeros((shape[2] + 2, shape[2]))
    paths.count_paths(_array(chain[4]), _array(tags), given, per_position, per_table)
    return torch.from_numpy(per_position), torch.from_numpy(per_table.astype(given.dtype))
