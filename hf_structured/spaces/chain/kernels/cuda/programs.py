"""The Triton programs: sums over paths, then single paths. A program handles one row, in log space.

A message over the tags is one vector of WIDTH (TAGS rounded up to a power of two), and the transitions are read BLOCK
columns at a time. Threads hand each other messages through global memory, with a barrier after the stores. The
scratch arrays `alphas`, `arrivals` and `kept` are indexed by the count of kept positions.
"""

# Triton reads annotations as part of its own language, so pointers go without.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
_SCANNED = tl.constexpr(256)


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
