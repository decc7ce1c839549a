"""What the report and `calibrate` keep of each row, once the model has read it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ...formats.schemes import Span
from ..counts import Scores, f1_scores
from .calibration import Calibration


class Evidence(NamedTuple):
    """Probabilities are the model's own, not calibrated."""

    words: list[str]
    gold: list[Span]
    found: dict[Span, float]
    likely: dict[Span, float]  # empty if the model takes no threshold
    best_set: Callable[[Mapping[Span, float], int], list[Span]]

    def chosen(self, scores: Mapping[Span, float], threshold: float) -> set[Span]:
        return set(self.best_set({span: score - threshold for span, score in scores.items()}, len(self.words)))

    def of_types(self, types: Collection[str]) -> "Evidence":
        found, likely = ({s: p for s, p in spans.items() if s.label in types} for spans in (self.found, self.likely))
        return self._replace(found=found, likely=likely)

    def are_gold(self, spans: Iterable[Span]) -> list[bool]:
        return list(map(set(self.gold).__contains__, spans))


def operating_points(rows: Sequence[Evidence], calibration: Calibration, thresholds: Sequence[float]) -> list[Scores]:
    """The `precision`, `recall` and `f1` that each `threshold` gives. The thresholds rise."""
    right, found = [0] * len(thresholds), [0] * len(thresholds)
    for row in rows:
        scores, gold = calibration.scores(row.likely), set(row.gold)
        for first, stop, chosen in _stretches(partial(row.chosen, scores), thresholds):
            hits = len(chosen & gold)
            for at in range(first, stop) if chosen else ():
                right[at] += hits
                found[at] += len(chosen)
    wanted = sum(len(row.gold) for row in rows)
    return [{"threshold": value, **f1_scores(right[at], found[at], wanted)} for at, value in enumerate(thresholds)]


def _stretches(
    choose: Callable[[float], set[Span]], thresholds: Sequence[float]
) -> Iterator[tuple[int, int, set[Span]]]:
    """Runs of thresholds with their best set. Gains are linear in it, so a set that is best at two is best between."""
    first, chosen = 0, choose(thresholds[0])
    ahead = [(len(thresholds) - 1, choose(thresholds[-1]))]
    while ahead:
        at, other = ahead[-1]
        if other == chosen or at == first + 1:
            yield first, at, chosen
            first, chosen = ahead.pop()
        else:
            middle = (first + at) // 2
            ahead.append((middle, choose(thresholds[middle])))
    yield first, first + 1, chosen
