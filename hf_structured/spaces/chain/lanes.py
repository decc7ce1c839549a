"""A recursion over a long text, run on many stretches at once, since NumPy's cost is for each call.

A chain soon forgets where it began. So each lane starts a little early from flat scores, and by its first word it
usually has the true ones, less a constant. That is checked, and a lane that fails is walked again from the true scores.
"""

from collections.abc import Callable

import numpy as np

LEAD, LANE = 32, 128  # words in which a lane forgets its start, and words that it then gives
LANES_AT_ONCE = 128
MAX_TAGS = 64  # with more, the arithmetic outweighs the calls

Walk = Callable[[np.ndarray, np.ndarray], np.ndarray]


def in_lanes(walk: Walk, first: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """`walk(first, scores)`, to within float64 rounding.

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
