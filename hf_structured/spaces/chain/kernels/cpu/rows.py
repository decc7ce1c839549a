"""Moving one row between the batch and a kernel's scratch space, where it is packed and padded."""

from math import inf
from typing import NamedTuple

import numpy as np

from ....compiled import Array, subroutine
from ....simd import lanes, splat, store


class Batch(NamedTuple):
    emissions: Array
    transitions: Array
    start: Array
    end: Array
    mask: Array


@subroutine
def pack_row(batch: Batch, row: int, kept: Array, scores: Array) -> tuple[int, bool]:
    """List the kept positions in `kept`, and copy their emissions to `scores` with the start and end scores added.

    Returns how many there are, and whether every score is usable (neither NaN nor +inf).
    """
    emissions, start, end, mask = batch.emissions[row], batch.start, batch.end, batch.mask[row]
    tags, count, usable = len(start), 0, True
    for position in range(len(mask)):
        if mask[position]:
            kept[count] = position
            store(scores, count, scores.shape[1] - lanes(scores), splat(scores, -inf))
            for tag in range(tags):
                score = emissions[position, tag]
                scores[count, tag] = score
                usable &= score < inf
            count += 1
    if count:
        for tag in range(tags):
            scores[0, tag] += start[tag]
            scores[count - 1, tag] += end[tag]
            usable &= start[tag] + end[tag] < inf
    return count, usable


@subroutine
def unpack_row(values: Array, mask: Array, out: Array) -> None:
    """Spread packed `values` over the kept positions of `out`, with zeros at the others."""
    index = np.uint64(0)
    for position in range(len(mask)):
        if mask[position]:
            for tag in range(out.shape[1]):
                out[position, tag] = values[index, tag]
            index += np.uint64(1)
        else:
            for tag in range(out.shape[1]):
                out[position, tag] = 0
