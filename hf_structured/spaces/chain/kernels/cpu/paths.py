"""Kernels about single paths: finding the best ones, and scoring given ones."""

from math import inf, nan

from ....compiled import kernel, subroutine
from ....simd import lane_max, lanes, load, max_sum, maximum, splat, store
from .rows import Array, pack_row

# The rows of `branches` [3, k]: which earlier path a path leaves, at which packed position, and for which tag.
_PARENT, _POSITION, _TAG = range(3)


@subroutine
def _best_prefixes(count: int, moves: Array, best: Array, spare: Array) -> float:
    """Turn the scores in `best` into those of the best prefix ending in each tag, and return the best path's.

    Each position is lowered by the maximum of the one before, which keeps float32 exact enough on long rows.
    """
    total, top = 0.0, 0.0
    for t in range(count):
        if t:
            max_sum(spare[0], best[t - 1], moves)
        tops = splat(best, -inf)
        for j in range(0, best.shape[1], lanes(best)):
            scores = load(best, t, j)
            if t:
                scores = load(spare, 0, j) - top + scores
                store(best, t, j, scores)
            tops = maximum(tops, scores)
        top = lane_max(tops)
        total += top
        if top == -inf:
            break
    return total


@subroutine
def _offer(loss: float, parent: int, position: int, tag: int, losses: Array, branches: Array) -> None:
    """Insert a branch into the list sorted by loss, dropping the last."""
    place = len(losses) - 1
    while losses[place - 1] > loss:
        losses[place] = losses[place - 1]
        for field in range(3):
            branches[field, place] = branches[field, place - 1]
        place -= 1
    losses[place] = loss
    branches[_PARENT, place], branches[_POSITION, place], branches[_TAG, place] = parent, position, tag


@kernel
def best_paths(
    first: int,
    stop: int,
    emissions: Array,
    start: Array,
    end: Array,
    mask: Array,
    usable_moves: bool,
    tables: Array,
    paths: Array,
    scores: Array,
    kept: Array,
    work: Array,
    losses: Array,
    branches: Array,
) -> None:
    """The k best paths of each row, from one Viterbi table. `paths` comes filled with the padding value.

    Read from the end, every other path follows a better one, takes another tag at one position, and goes on by the
    best prefix from there. The table gives what that branch loses, so each further path costs one backtrace.
    """
    best, spare, into = work[0], work[1], tables[1]
    tags, k = emissions.shape[2], len(losses)
    for row in range(first, stop):
        count, usable = pack_row(emissions[row], start, end, mask[row], kept, best)
        total = _best_prefixes(count, tables[0], best, spare) if usable and (usable_moves or count < 2) else nan
        for rank in range(k):
            losses[rank] = inf if rank else 0.0
        for rank in range(k):
            scores[row, rank] = total - losses[rank]
            if scores[row, rank] == -inf:
                continue
            path, tag, position = paths[row, rank], 0, count
            if not total < inf:
                position = 0
                for t in range(count):
                    path[kept[t]] = 0
            elif rank:
                tag, position = branches[_TAG, rank], branches[_POSITION, rank]
                for t in range(position, count):
                    path[kept[t]] = paths[row, branches[_PARENT, rank], kept[t]] if t > position else tag
            for t in range(position - 1, -1, -1):
                tops = splat(best, -inf)
                for i in range(0, best.shape[1], lanes(best)):
                    options = load(best, t, i) + load(into, tag, i) if t < count - 1 else load(best, t, i)
                    store(spare, 0, i, options)
                    tops = maximum(tops, options)
                top, tag = lane_max(tops), 0
                while tag < tags - 1 and spare[0, tag] != top:
                    tag += 1
                path[kept[t]] = tag
                for i in range(tags if rank < k - 1 else 0):
                    loss = losses[rank] + (top - spare[0, i])
                    if loss < losses[k - 1] and i != tag:
                        _offer(loss, rank, t, i, losses, branches)


@kernel
def score_paths(
    emissions: Array, transitions: Array, start: Array, end: Array, mask: Array, paths: Array, scores: Array
) -> int:
    """Returns the flat index in `paths` of the first tag out of range, or -1."""
    batch, k, length = paths.shape
    for row in range(batch):
        for draw in range(k):
            total, previous = 0.0, -1
            for position in range(length):
                if mask[row, position]:
                    tag = paths[row, draw, position]
                    if not 0 <= tag < len(start):
                        return (row * k + draw) * length + position
                    total += emissions[row, position, tag]
                    total += start[tag] if previous < 0 else transitions[previous, tag]
                    previous = tag
            scores[row, draw] = total if previous < 0 else total + end[previous]
    return -1


@kernel
def count_paths(mask: Array, paths: Array, weights: Array, per_position: Array, per_table: Array) -> None:
    """Add each path's weight to every score it uses. The last two rows of `per_table` are the start and the end."""
    batch, k, length = paths.shape
    tags = per_position.shape[2]
    for row in range(batch):
        for draw in range(k):
            weight, previous = weights[row, draw], tags
            for position in range(length):
                tag = paths[row, draw, position]
                if mask[row, position] and 0 <= tag < tags:
                    per_position[row, position, tag] += weight
                    per_table[previous, tag] += weight
                    previous = tag
            if previous < tags:
                per_table[tags + 1, previous] += weight
