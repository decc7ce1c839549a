"""Triton programs about single paths: finding the best ones, and scoring given ones."""

# Triton reads annotations as part of its own language, so pointers go without.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from .forward import INF, forward, load_vector

_SCANNED = tl.constexpr(256)


@triton.jit
def _take_least(values, size):
    """The least of `values` and its index. Its place is then filled with infinity."""
    least = tl.full([], INF, tl.float64)
    index = tl.full([], 0, tl.int64)
    first = tl.full([], 0, tl.int64)
    while first < size:
        places = first + tl.arange(0, _SCANNED)
        some = tl.load(values + places, places < size, other=INF)
        # With a NaN, threads would disagree on the least, and then take different branches.
        low, at = tl.min(tl.where(some < INF, some, INF), 0, return_indices=True)
        index = tl.where(low < least, first + at, index)
        least = tl.where(low < least, low, least)
        first += _SCANNED
    tl.debug_barrier()
    tl.store(values + index, INF)
    return least, index


@triton.jit(do_not_specialize=["length", "k"])
def best_paths(
    emissions, transitions, start, end, mask, alphas, arrivals, kept, losses, choices, paths, scores, length, k,
    TAGS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The k best paths of a row, from one Viterbi table. `paths` comes filled with padding, and `losses` with infinity.

    Read from the end, every other path follows a better one, takes the next best tag at one position, and goes on by
    the best prefix from there. `losses` and `choices` [k − 1, length] hold what each such branch loses, and its tag.
    """
    row = tl.program_id(0).to(tl.int64)
    tags = tl.arange(0, WIDTH)
    alphas += row * length * TAGS
    kept += row * length
    losses += row * (k - 1) * length
    choices += row * (k - 1) * length
    paths += row * k * length
    count, closing, offset = forward(
        emissions + row * length * TAGS, transitions, start, end, mask + row * length, alphas,
        arrivals + row * length * TAGS, kept, length, TAGS, WIDTH, BLOCK, True,
    )  # fmt: skip
    total = tl.where(count > 0, offset + tl.max(closing, 0).to(tl.float64), 0.0)
    loss = tl.full([], 0, tl.float64)
    parent = tl.full([], 0, tl.int64)
    branch_at = count
    branch_tag = tl.full([], 0, tl.int32)
    rank = tl.full([], 0, tl.int64)
    while rank < k:
        tl.store(scores + row * k + rank, total - loss)
        options = closing
        t = tl.where(total - loss == -INF, 0, count) - 1
        while t >= 0:
            position = tl.load(kept + t)
            inherited = tl.load(paths + parent * length + position, t > branch_at, other=0).to(tl.int32)
            tag = tl.where(t > branch_at, inherited, tl.where(t == branch_at, branch_tag, tl.argmax(options, 0)))
            tag = tl.minimum(tl.maximum(tag, 0), TAGS - 1)  # NaN may pick any lane
            tl.store(paths + rank * length + position, tag)
            if (rank < k - 1) & (t <= branch_at):
                taken = tl.max(tl.where(tags == tag, options, -INF), 0)
                is_later = (options < taken) | ((options == taken) & (tags > tag))
                second, second_tag = tl.max(tl.where(is_later, options, -INF), 0, return_indices=True)
                tl.store(losses + rank * length + t, loss + (taken - second).to(tl.float64))
                tl.store(choices + rank * length + t, second_tag)
            t -= 1
            options = load_vector(alphas + tl.maximum(t, 0) * TAGS, TAGS, WIDTH)
            options += tl.load(transitions + tags * TAGS + tag, tags < TAGS, other=-INF)
        rank += 1
        if rank < k:
            tl.debug_barrier()
            loss, index = _take_least(losses, rank * length)
            parent = index // length
            branch_at = index % length
            branch_tag = tl.load(choices + index)


@triton.jit(do_not_specialize=["length", "k"])
def score_paths(emissions, transitions, start, end, mask, paths, scores, length, k, TAGS: tl.constexpr):
    """One program for each path. A kept tag out of range gives NaN."""
    index = tl.program_id(0).to(tl.int64)
    row = index // k
    total = tl.full([], 0, tl.float64)
    previous = tl.full([], -1, tl.int64)
    position = tl.full([], 0, tl.int64)
    while position < length:
        given = tl.load(paths + index * length + position)
        if tl.load(mask + row * length + position) != 0:
            tag = tl.minimum(tl.maximum(given, 0), TAGS - 1)
            total += tl.load(emissions + (row * length + position) * TAGS + tag).to(tl.float64)
            total += tl.load(start + tag, previous < 0, other=0.0).to(tl.float64)
            total += tl.load(transitions + previous * TAGS + tag, previous >= 0, other=0.0).to(tl.float64)
            total = tl.where(tag == given, total, float("nan"))
            previous = tag
        position += 1
    tl.store(scores + index, total + tl.load(end + previous, previous >= 0, other=0.0).to(tl.float64))


@triton.jit(do_not_specialize=["length", "k"])
def count_paths(mask, paths, weights, per_position, per_table, length, k, TAGS: tl.constexpr):
    """Add each path's weight to the scores it uses. A row has its own table, so the order of the sums is fixed."""
    row = tl.program_id(0).to(tl.int64)
    per_position += row * length * TAGS
    per_table += row * (TAGS + 2) * TAGS
    index = row * k
    while index < (row + 1) * k:
        weight = tl.load(weights + index)
        previous = tl.full([], TAGS, tl.int64)  # the table's row for the start scores
        position = tl.full([], 0, tl.int64)
        while position < length:
            tag = tl.load(paths + index * length + position)
            if (tl.load(mask + row * length + position) != 0) & (tag >= 0) & (tag < TAGS):
                tl.atomic_add(per_position + position * TAGS + tag, weight, sem="relaxed")
                tl.atomic_add(per_table + previous * TAGS + tag, weight, sem="relaxed")
                previous = tag
            position += 1
        if previous < TAGS:
            tl.atomic_add(per_table + (TAGS + 1) * TAGS + previous, weight, sem="relaxed")
        index += 1
