"""Whether one system's score differs from another's by more than the choice of test rows explains."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from ...tasks.counts import Counts

RESAMPLES = 1000


def resampled_scores(runs: list[list[Counts]], score: Callable[[Counts], float]) -> np.ndarray:
    """`[RESAMPLES]`: the mean score of the `runs`, one for each seed, on rows drawn anew. The draws never change."""
    rows, keys = len(runs[0]), list({key for run in runs for tally in run for key in tally})
    counts = np.array([[[tally[key] for key in keys] for tally in run] for run in runs], dtype=float)
    rng, means = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        totals = np.bincount(rng.integers(rows, size=rows), minlength=rows) @ counts
        means.append(np.mean([score(Counter(dict(zip(keys, map(int, run), strict=True)))) for run in totals]))
    return np.array(means)


def paired_interval(system: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """The 95% percentile interval of the difference between two results of `resampled_scores`."""
    low, high = np.percentile(system - baseline, [2.5, 97.5])
    return float(low), float(high)
