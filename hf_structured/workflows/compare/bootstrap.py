"""Whether one system's score differs from another's by more than the choice of test rows explains."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ...tasks.counts import Counts

RESAMPLES = 1000


def resampled_scores(runs: list[list[Counts]], score: Callable[[Counts], float]) -> NDArray[np.float64]:
    """`[RESAMPLES]`: the mean score of the `runs`, one for each seed, on rows drawn anew. The draws never change."""
    rows = len(runs[0])
    keys = list({key for run in runs for counts in run for key in counts})
    table = np.array([[[counts[key] for key in keys] for counts in run] for run in runs], dtype=float)
    rng = np.random.default_rng(0)
    means = []
    for _ in range(RESAMPLES):
        totals = np.bincount(rng.integers(rows, size=rows), minlength=rows) @ table
        means.append(np.mean([score(Counter(dict(zip(keys, map(int, run), strict=True)))) for run in totals]))
    return np.array(means)


def paired_interval(system: NDArray[np.float64], baseline: NDArray[np.float64]) -> tuple[float, float]:
    """The 95% percentile interval of the difference between two results of `resampled_scores`."""
    low, high = np.percentile(system - baseline, [2.5, 97.5])
    return float(low), float(high)
