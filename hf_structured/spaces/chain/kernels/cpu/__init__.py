"""The Numba backend: tensors in, tensors out, no autograd. Shapes were checked by the caller."""

from math import inf, nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....compiled import over_rows
from ....simd import EXP_FLOOR, VECTOR_BYTES
from ..reference import IGNORE, Chain
from . import forward, paths, sums


def _array(tensor: Tensor) -> np.ndarray:
    """C-contiguous, so that each kernel is compiled once for each precision."""
    return tensor.contiguous().numpy(force=True)


def _padded(planes: int, rows: int, tags: int, dtype: Any) -> np.ndarray:
    """Uninitialised [planes, rows, tags rounded up to whole vectors], starting on a cache line."""
    size = np.dtype(dtype).itemsize
    row_bytes = -(-tags * size // VECTOR_BYTES) * VECTOR_BYTES
    memory = np.empty(planes * rows * row_bytes + VECTOR_BYTES, np.uint8)
    return np.ndarray((planes, rows, row_bytes // size), dtype, memory, -memory.ctypes.data % VECTOR_BYTES)


def _sum_over_paths(kernel: Any, last_plane: int, chain: Chain, *arguments: np.ndarray) -> None:
    emissions, transitions, start, end, mask = map(_array, chain)
    _, length, tags = emissions.shape
    top = float(transitions.max())
    shift = 0.0 if top == -inf else top if top < inf else nan
    tables = _padded(3, tags, tags, np.float64)
    logs, into = tables[forward.LOG_MOVES_INTO], tables[forward.MOVES_INTO]
    logs[:, tags:] = -inf
    np.subtract(transitions.T, shift, out=logs[:, :tags], dtype=np.float64)
    narrow = not ((logs < forward.LOG_SMALL) & (logs > -inf)).any()
    tables[: forward.LOG_MOVES_INTO] = 0
    np.exp(logs, out=into, where=logs >= EXP_FLOOR)
    tables[forward.MOVES, :, :tags] = into[:, :tags].T

    def scratch() -> tuple[np.ndarray, ...]:
        work, pairs = _padded(last_plane + 1, length, tags, np.float64), _padded(1, tables.shape[2], tags, np.float64)
        return np.empty(length, np.int64), work, pairs[0]

    over_rows(kernel, chain[0].shape, scratch, emissions, start, end, mask, shift, narrow, tables, *arguments)


def _dtype(chain: Chain) -> np.dtype:
    return np.dtype(np.float64 if chain[0].dtype == torch.float64 else np.float32)


def expectations(chain: Chain, marginals: bool, counts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Log partitions [batch], marginals [batch, length, tags] and expected counts [batch, tags + 2, tags].

    The counts' last two rows are for the start and end scores. What was not asked for is empty.
    """
    (batch, length, tags), dtype = chain[0].shape, _dtype(chain)
    totals = np.empty(batch, dtype)
    per_position = np.empty((batch, length if marginals else 0, tags), dtype)
    per_table = np.zeros((batch, tags + 2 if counts else 0, tags), dtype)
    _sum_over_paths(sums.expectations, forward.MARGINALS, chain, totals, per_position, per_table)
    return torch.from_numpy(totals), torch.from_numpy(per_position), torch.from_numpy(per_table)


def covariances(chain: Chain, costs: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of Σ marginals·costs: [batch, length, tags] and [tags + 2, tags]."""
    (batch, _, tags), dtype = chain[0].shape, _dtype(chain)
    per_position, per_table = np.empty(chain[0].shape, dtype), np.zeros((batch, tags + 2, tags), dtype)
    _sum_over_paths(sums.covariances, forward.CHANGES, chain, _array(costs), per_position, per_table)
    return torch.from_numpy(per_position), torch.from_numpy(per_table.sum(0))


def sample(chain: Chain, uniforms: Tensor) -> Tensor:
    drawn = np.full(uniforms.shape, IGNORE, np.int64)
    _sum_over_paths(sums.sample, forward.SPARE, chain, _array(uniforms.double()), drawn)
    return torch.from_numpy(drawn)


def best_paths(chain: Chain, k: int) -> tuple[Tensor, Tensor]:
    emissions, transitions, start, end, mask = map(_array, chain)
    (batch, length, tags), dtype = emissions.shape, emissions.dtype
    tables = _padded(2, tags, tags, dtype)
    tables[:, :, tags:] = -inf
    tables[0, :, :tags], tables[1, :, :tags] = transitions, transitions.T
    found, scores = np.full((batch, k, length), IGNORE, np.int64), np.empty((batch, k), dtype)

    def scratch() -> tuple[np.ndarray, ...]:
        return np.empty(length, np.int64), _padded(2, length, tags, dtype), np.empty(k), np.empty((3, k), np.int64)

    usable = bool(transitions.max() < inf)
    over_rows(paths.best_paths, chain[0].shape, scratch, emissions, start, end, mask, usable, tables, found, scores)
    return torch.from_numpy(found), torch.from_numpy(scores)


def score_paths(chain: Chain, tags: Tensor) -> Tensor:
    given, scores = _array(tags), np.empty(tags.shape[:2], _dtype(chain))
    wrong = paths.score_paths(*map(_array, chain), given, scores)
    if wrong >= 0:
        row, _, position = np.unravel_index(wrong, given.shape)
        raise ValueError(
            f"Tag {given.flat[wrong]} at row {row}, position {position} is outside 0..{len(chain[2]) - 1}. "
            "Give every kept position a tag in that range, or turn the mask off there."
        )
    return torch.from_numpy(scores)


def count_paths(chain: Chain, tags: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient of Σ weights·scores: [batch, length, tags] and [tags + 2, tags]."""
    shape, dtype = chain[0].shape, _dtype(chain)
    per_position, per_table = np.zeros(shape, dtype), np.zeros((shape[2] + 2, shape[2]))
    paths.count_paths(_array(chain[4]), _array(tags), _array(weights), per_position, per_table)
    return torch.from_numpy(per_position), torch.from_numpy(per_table.astype(dtype))
