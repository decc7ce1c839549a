"""What the report and `calibrate` keep of each row, once the model has read it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..formats.schemes import Span
from .calibration import Calibration
from .scores import f1_scores


class Evidence(NamedTuple):
    """Probabilities are the model's own, not calibrated."""

    words: list[str]
    gold: list[Span]
    found: dict[Span, float]
    likely: dict[Span, float]  # empty if the model takes no threshold
    best_set: Callable[[Mapping[Span, float], int], list[Span]]

    def are_gold(self, spans: Iterable[Span]) -> list[bool]:
        return list(map(set(self.gold).__contains__, spans))


def operating_points(
    rows: Sequence[Evidence], calibration: Calibration, thresholds: Sequence[float]
) -> list[dict[str, Any]]:
    """The `precision`, `recall` and `f1` that each `threshold` gives. The thresholds rise."""
    right, found = [0] * len(thresholds), [0] * len(thresholds)
    for row in rows:
        ranked = sorted(calibration.scores(row.likely).items(), key=lambda item: -item[1])
        gold, hits, taken, is_whole = set(row.gold), 0, 0, False
        for at, threshold in enumerate(thresholds):
            while ranked and ranked[-1][1] <= threshold:
                ranked.pop()
            if not ranked:
                break
            if not (is_whole and taken == len(ranked)):  # a set that held all of them stays the best while it does
                chosen = row.best_set({span: score - threshold for span, score in ranked}, len(row.words))
                hits, taken, is_whole = len(gold.intersection(chosen)), len(chosen), len(chosen) == len(ranked)
            right[at] += hits
            found[at] += taken
    wanted = sum(len(row.gold) for row in rows)
    return [
        {"threshold": at, **f1_scores(*counts, wanted)} for at, *counts in zip(thresholds, right, found, strict=True)
    ]
