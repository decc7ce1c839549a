"""Moving one row between the batch and a kernel's scratch space, where it is packed and padded."""

from math import inf

import numpy as np

from ....compiled import subroutine
from ....simd import lanes, splat, store

Array = np.ndarray


@subroutine
def pack_row(emissions: Array, start: Array, end: Array, mask: Array, kept: Array, scores: Array) -> tuple[int, bool]:
    """List the kept positions in `kept`, and copy their emissions to `scores` with the start and end scores added.

    Returns how many there are, and whether every score is usable (neither NaN nor +inf).
    """
    tags = emissions.shape[1]
    count, usable = 0, True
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
