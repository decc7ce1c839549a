"""The forward pass that the Triton programs share. A program handles one row, in log space.

A message over the tags is one vector of WIDTH (TAGS rounded up to a power of two), and the transitions are read BLOCK
columns at a time. Threads hand each other messages through global memory, with a barrier after the stores. The
scratch arrays `alphas`, `arrivals` and `kept` are indexed by the count of kept positions.
"""

# Triton reads annotations as part of its own language, so pointers go without.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))


@triton.jit
def or_zero(x):
    return tl.where(x == -INF, 0.0, x)


@triton.jit
def load_vector(pointer, TAGS: tl.constexpr, WIDTH: tl.constexpr):
    tags = tl.arange(0, WIDTH)
    return tl.load(pointer + tags, tags < TAGS, other=-INF)


@triton.jit
def moves_into(transitions, columns, TAGS: tl.constexpr, WIDTH: tl.constexpr):
    rows = tl.arange(0, WIDTH)[:, None]
    return tl.load(transitions + rows * TAGS + columns[None, :], (rows < TAGS) & (columns[None, :] < TAGS), other=-INF)


@triton.jit
def forward(
    emissions, transitions, start, end, mask, alphas, arrivals, kept, length,
    TAGS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, BEST: tl.constexpr,
):  # fmt: skip
    """Sum over prefixes, or take the BEST. Messages are lowered to a maximum of zero, and that is summed in float64.

    Returns the count of kept positions, the last message with the end scores, the sum of what was taken off (NaN if
    any score used was NaN or +inf), and leaves every message in `alphas`.
    """
    tags = tl.arange(0, WIDTH)
    alpha = load_vector(start, TAGS, WIDTH)
    unusable = tl.zeros([WIDTH], tl.int32)
    offset = tl.full([], 0, tl.float64)
    count = tl.full([], 0, tl.int64)
    position = tl.full([], 0, tl.int64)
    while position < length:
        if tl.load(mask + position) != 0:
            emission = load_vector(emissions + position * TAGS, TAGS, WIDTH)
            if count > 0:
                for first in range(0, TAGS, BLOCK):
                    columns = first + tl.arange(0, BLOCK)
                    scores = alpha[:, None] + moves_into(transitions, columns, TAGS, WIDTH)
                    arrived = tl.max(scores, 0)
                    if not BEST:
                        arrived = or_zero(arrived)
                        arrived += tl.log(tl.sum(tl.exp(scores - arrived[None, :]), 0))
                    elif count == 1:  # a maximum would drop a NaN among the transitions
                        unusable |= tl.max(tl.where(scores < INF, 0, 1), 1)
                    tl.store(arrivals + count * TAGS + columns, arrived, columns < TAGS)
                tl.debug_barrier()
                alpha = load_vector(arrivals + count * TAGS, TAGS, WIDTH)
            alpha += emission
            unusable |= tl.where(alpha < INF, 0, 1)
            top = or_zero(tl.max(alpha, 0))
            alpha -= top
            offset += top.to(tl.float64)
            tl.store(alphas + count * TAGS + tags, alpha, tags < TAGS)
            tl.store(kept + count, position)
            count += 1
        position += 1
    tl.debug_barrier()
    alpha += load_vector(end, TAGS, WIDTH)
    unusable |= tl.where(alpha < INF, 0, 1)
    return count, alpha, tl.where(tl.max(unusable, 0) > 0, float("nan"), offset)
