"""Viterbi, the k best paths and forward-backward over one text, in NumPy and float64.

Prediction uses these and not the training kernels: they need no torch, and nothing has to be compiled first.
"""

from collections.abc import Callable
from functools import partial
from math import inf

import numpy as np

_TRUSTED_SUM = 1e-250  # what exp() flushed to zero cannot show in a sum above this
LEAD, LANE = 32, 128  # words in which a lane forgets its start, and words that it then gives
LANES_AT_ONCE = 128
MAX_TAGS = 64  # with more, the arithmetic outweighs the calls

Walk = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Moves:
    """`transitions` `[tags, tags]`, where `[i, j]` scores i then j, and `start` and `end`. Forbidden is -inf."""

    def __init__(self, transitions: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
        self.transitions, self.start, self.end = (np.array(scores, np.float64) for scores in (transitions, start, end))
        self.into = np.ascontiguousarray(self.transitions.T)
        self.usable = all((scores < inf).all() for scores in (self.transitions, self.start, self.end))
        self.shift = float(np.nan_to_num(self.transitions.max(), neginf=0))
        self.both_ways = np.stack([self.transitions, self.into]) - self.shift
        self.weights = np.exp(self.both_ways)


def _summed_arrivals(moves: Moves, first: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Both directions advance in one loop. A step is a product of probabilities, unless that would underflow."""
    arrivals, tops = np.empty(scores.shape), np.zeros((*scores.shape[:-1], 1))
    arrivals[0] = first
    for before, emitted, top, arrived in zip(arrivals, scores, tops[1:], arrivals[1:], strict=False):
        logs = before + emitted
        logs -= np.maximum.reduce(logs, 2, out=top, keepdims=True, initial=-1e300)
        sums = np.exp(logs) @ moves.weights
        if np.minimum.reduce(sums, None) > _TRUSTED_SUM:
            np.log(sums, arrived)
        else:
            np.logaddexp.reduce(logs[..., None] + moves.both_ways[:, None], 2, out=arrived)
    tops[1:] += moves.shift
    arrivals += tops.cumsum(0)
    return arrivals


def _best_arrivals(moves: Moves, first: np.ndarray, scores: np.ndarray) -> np.ndarray:
    arrivals = np.empty(scores.shape)
    arrivals[0] = first
    for before, emitted, arrived in zip(arrivals[..., None], scores[..., None], arrivals[1:], strict=False):
        np.maximum.reduce(before + emitted + moves.transitions, 2, out=arrived)
    return arrivals


def in_lanes(walk: Walk, first: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """`walk(first, scores)`, up to rounding, but on many stretches at once, as NumPy's cost is for each call.

    A chain soon forgets where it began. So each lane starts a little early from flat scores, and by its first word it
    usually has the true ones, less a constant. A lane that fails that check is walked again from the true scores.

    Args:
        walk: Gives the log-score of arriving at each word with each tag, shaped like `scores`. A constant added to
            `first` must add to all of it.
        first: `[directions, lanes, tags]`, the arrivals at the first word. Here there is one lane.
        scores: `[words, directions, lanes, tags]`, the emissions.
    """
    if len(scores) < 4 * LANE or scores.shape[-1] > MAX_TAGS:
        return walk(first, scores)
    arrivals = np.empty(scores.shape)
    arrivals[: LEAD + 1] = walk(first, scores[: LEAD + 1])
    all_starts = range(LEAD, len(scores) - 1, LANE)
    for group in range(0, len(all_starts), LANES_AT_ONCE):
        starts = all_starts[group : group + LANES_AT_ONCE]
        words = np.minimum(np.arange(-LEAD, LANE + 1)[:, None] + starts, len(scores) - 1)
        lanes = walk(np.zeros(first.shape), scores[words, :, 0].swapaxes(1, 2))[LEAD:]
        for lane, start in enumerate(starts):
            part = arrivals[start : start + LANE + 1]
            known, guess = part[0], lanes[: len(part), :, lane, None]
            with np.errstate(invalid="ignore"):  # where no path arrives there is no constant, and the check fails
                guess = guess + (known.max(-1, keepdims=True) - guess[0].max(-1, keepdims=True))
            forgot = np.allclose(guess[0], known, rtol=2e-15, atol=1e-12)
            part[1:] = (guess if forgot else walk(known, scores[start : start + LANE + 1]))[1:]
    return arrivals


def messages(emissions: np.ndarray, moves: Moves) -> tuple[np.ndarray, np.ndarray]:
    """log alpha and log beta, each `[words, tags]`. Alpha holds the word's own emission, and beta does not."""
    first, scores = np.stack([moves.start, moves.end]), np.stack([emissions, emissions[::-1]], 1)
    arrivals = in_lanes(partial(_summed_arrivals, moves), first[:, None], scores[:, :, None])
    return arrivals[:, 0, 0] + emissions, arrivals[::-1, 1, 0]


def best_paths(emissions: np.ndarray, moves: Moves, k: int) -> np.ndarray:
    """`[at most k, words]`, best first; none if no path is legal. Ties go to the lowest tags, read from the end.

    Read from the end, every other path follows a better one, takes another tag at one word, and goes on by the best
    prefix from there. The table of best prefixes gives what such a branch loses.
    """
    best = in_lanes(partial(_best_arrivals, moves), moves.start[None, None], emissions[:, None, None])[:, 0, 0]
    best += emissions
    best[-1] += moves.end
    if best[-1].max() == -inf:
        return np.empty((0, len(best)), np.int64)

    def follow(path: np.ndarray, position: int, tag: int) -> np.ndarray:
        """Put `tag` at `position`, and the best prefix before it, which `path` may hold from some word on."""
        while position >= 0 and path[position] != tag:
            path[position] = tag
            position -= 1
            tag = (best[position] + moves.into[tag]).argmax()
        return path

    length, tags = best.shape
    paths = [follow(np.full(length, -1), length - 1, best[-1].argmax())]
    loss, position = 0.0, length
    branches = np.empty((0, 3))  # what each loses, which path it leaves, and position * tags + tag
    while len(paths) < k:
        path, words = paths[-1], np.arange(position)
        options = best[:position].copy()
        options[: length - 1] += moves.into[path[1 : position + 1]]
        losses = loss + (options[words, path[words], None] - options)
        losses[words, path[words]] = inf
        wanted, losses = k - len(paths), losses.ravel()
        places = np.argpartition(losses, wanted)[:wanted] if len(losses) > wanted else np.arange(len(losses))
        offered = np.column_stack([losses[places], np.full(len(places), len(paths) - 1), places])
        branches = np.concatenate([branches, offered[offered[:, 0] < inf]])
        if not len(branches):
            break
        order = branches[:, 0].argsort(kind="stable")
        (loss, parent, place), branches = branches[order[0]], branches[order[1:wanted]]
        position, tag = divmod(int(place), tags)
        paths.append(follow(paths[int(parent)].copy(), position, tag))
    return np.array(paths)
