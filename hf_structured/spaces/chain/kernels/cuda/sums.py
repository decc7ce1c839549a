"""Triton programs that sum over paths: the partition, its first two derivatives, and samples."""

# Triton reads annotations as part of its own language, so pointers go without.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from .forward import INF, forward, load_vector, moves_into, or_zero


@triton.jit
def _conditionals(alphas, arrivals, t, moves, columns, TAGS: tl.constexpr, WIDTH: tl.constexpr):
    """P_t(i | j): the probability of each tag i at t − 1, given each of the `columns` j at t."""
    arrived = tl.load(arrivals + t * TAGS + columns, columns < TAGS, other=0.0)
    before = load_vector(alphas + (t - 1) * TAGS, TAGS, WIDTH)
    return tl.exp(before[:, None] + moves - or_zero(arrived)[None, :])


@triton.jit
def _at(values, kept, t, tags, TAGS: tl.constexpr):
    """`values` [length, TAGS] at the t-th kept position."""
    return tl.load(values + tl.load(kept + t) * TAGS + tags, tags < TAGS, other=0.0)


@triton.jit
def _store_columns(table, columns, values, TAGS: tl.constexpr, WIDTH: tl.constexpr):
    rows = tl.arange(0, WIDTH)[:, None]
    tl.store(table + rows * TAGS + columns[None, :], values, (rows < TAGS) & (columns[None, :] < TAGS))


@triton.jit
def _normalised(weights):
    mass = tl.sum(weights, 0)
    return weights / tl.where(mass == 0, 1.0, mass)


@triton.jit(do_not_specialize=["length"])
def expectations(
    emissions, transitions, start, end, mask, alphas, arrivals, kept, totals, marginals, counts, length,
    TAGS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, MARGINALS: tl.constexpr, COUNTS: tl.constexpr,
):  # fmt: skip
    """The log partition, the MARGINALS and the expected COUNTS of transitions, starts and ends. Both come zeroed."""
    row = tl.program_id(0).to(tl.int64)
    tags = tl.arange(0, WIDTH)
    alphas += row * length * TAGS
    arrivals += row * length * TAGS
    kept += row * length
    count, closing, offset = forward(
        emissions + row * length * TAGS, transitions, start, end, mask + row * length, alphas, arrivals, kept, length,
        TAGS, WIDTH, BLOCK, False,
    )  # fmt: skip
    top = or_zero(tl.max(closing, 0))
    weights = tl.exp(closing - top)
    total = offset + top.to(tl.float64) + tl.log(tl.sum(weights, 0)).to(tl.float64)
    tl.store(totals + row, tl.where(count > 0, total, 0.0))
    if MARGINALS:  # noqa: SIM102 (this one is decided when compiling)
        if count > 0:
            marginals += row * length * TAGS
            last = _normalised(weights)
            current = last
            t = count - 1
            while t > 0:
                tl.store(marginals + tl.load(kept + t) * TAGS + tags, current, tags < TAGS)
                tl.debug_barrier()
                current = tl.zeros_like(last)
                for first in range(0, TAGS, BLOCK):
                    columns = first + tl.arange(0, BLOCK)
                    moves = moves_into(transitions, columns, TAGS, WIDTH)
                    back = _conditionals(alphas, arrivals, t, moves, columns, TAGS, WIDTH)
                    current += tl.sum(back * _at(marginals, kept, t, columns, TAGS)[None, :], 1)
                current = _normalised(current)  # or rounding would build up along the row
                t -= 1
            tl.store(marginals + tl.load(kept) * TAGS + tags, current, tags < TAGS)
            if COUNTS:
                counts += row * (TAGS + 2) * TAGS
                tl.store(counts + TAGS * TAGS + tags, current, tags < TAGS)
                tl.store(counts + (TAGS + 1) * TAGS + tags, last, tags < TAGS)
                for first in range(0, TAGS, BLOCK):
                    columns = first + tl.arange(0, BLOCK)
                    moves = moves_into(transitions, columns, TAGS, WIDTH)
                    sums = tl.zeros_like(moves)
                    t = count - 1
                    while t > 0:
                        back = _conditionals(alphas, arrivals, t, moves, columns, TAGS, WIDTH)
                        sums += back * _at(marginals, kept, t, columns, TAGS)[None, :]
                        t -= 1
                    _store_columns(counts, columns, sums, TAGS, WIDTH)


@triton.jit(do_not_specialize=["length"])
def covariances(
    transitions, alphas, arrivals, kept, lengths, marginals, before, onward, per_table, length,
    TAGS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """After `expectations`: the covariance of a path's cost with the count of each transition, in `per_table`.

    `before` and `onward` come holding the centred costs c, and the marginals times c. They are left as the expected
    cost up to and including each tag, and as its marginal times the expected cost from it onward.
    """
    row = tl.program_id(0).to(tl.int64)
    tags = tl.arange(0, WIDTH)
    alphas += row * length * TAGS
    arrivals += row * length * TAGS
    marginals += row * length * TAGS
    before += row * length * TAGS
    onward += row * length * TAGS
    kept += row * length
    count = tl.load(lengths + row)
    t = tl.full([], 1, tl.int64)
    while t < count:
        s = count - t  # the same loop goes backwards, for `onward`
        so_far = _at(before, kept, t - 1, tags, TAGS)
        to_come = _at(onward, kept, s - 1, tags, TAGS)
        for first in range(0, TAGS, BLOCK):
            columns = first + tl.arange(0, BLOCK)
            moves = moves_into(transitions, columns, TAGS, WIDTH)
            back = _conditionals(alphas, arrivals, t, moves, columns, TAGS, WIDTH)
            arrived = _at(before, kept, t, columns, TAGS) + tl.sum(back * so_far[:, None], 0)
            back = _conditionals(alphas, arrivals, s, moves, columns, TAGS, WIDTH)
            to_come += tl.sum(back * _at(onward, kept, s, columns, TAGS)[None, :], 1)
            tl.debug_barrier()  # every thread has read what is overwritten next
            tl.store(before + tl.load(kept + t) * TAGS + columns, arrived, columns < TAGS)
        tl.store(onward + tl.load(kept + s - 1) * TAGS + tags, to_come, tags < TAGS)
        tl.debug_barrier()
        t += 1
    for first in range(0, TAGS, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        moves = moves_into(transitions, columns, TAGS, WIDTH)
        sums = tl.zeros_like(moves)
        t = count - 1
        while t > 0:
            costs = _at(before, kept, t - 1, tags, TAGS)[:, None] * _at(marginals, kept, t, columns, TAGS)[None, :]
            costs += _at(onward, kept, t, columns, TAGS)[None, :]
            sums += _conditionals(alphas, arrivals, t, moves, columns, TAGS, WIDTH) * costs
            t -= 1
        _store_columns(per_table + row * TAGS * TAGS, columns, sums, TAGS, WIDTH)


@triton.jit(do_not_specialize=["length", "k"])
def sample(
    transitions, end, alphas, kept, lengths, totals, uniforms, paths, length, k, TAGS: tl.constexpr, WIDTH: tl.constexpr
):
    """After `expectations`: one program draws each path, from its last tag. `paths` comes filled with padding."""
    index = tl.program_id(0).to(tl.int64)
    row = index // k
    tags = tl.arange(0, WIDTH)
    onward = load_vector(end, TAGS, WIDTH)
    t = tl.where(tl.load(totals + row) == -INF, 0, tl.load(lengths + row)) - 1
    while t >= 0:
        place = index * length + tl.load(kept + row * length + t)
        scores = load_vector(alphas + (row * length + t) * TAGS, TAGS, WIDTH) + onward
        weights = tl.exp(scores - tl.max(scores, 0))
        passed = tl.cumsum(weights, 0) > tl.load(uniforms + place) * tl.sum(weights, 0)
        last = tl.max(tl.where(weights > 0, tags, 0), 0)  # so that rounding cannot end on a forbidden tag
        tag = tl.min(tl.where(passed & (weights > 0), tags, last), 0)
        tl.store(paths + place, tag)
        onward = tl.load(transitions + tags * TAGS + tag, tags < TAGS, other=-INF)
        t -= 1
