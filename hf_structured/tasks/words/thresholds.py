"""Spans by a threshold: the legal set with the highest total gain, where a span gains its score less the threshold.

That set has the fewest expected errors when a false span costs the threshold and a missed one the rest of 1.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from operator import itemgetter
from typing import Any, Protocol

from ...formats.schemes import Span

_total = itemgetter(0)


class SpanPosterior(Protocol):
    """One text's distribution over sets of spans. Its probabilities are the model's own, not calibrated."""

    def best_spans(self) -> dict[Span, float]: ...

    def likely_spans(self, floor: float) -> dict[Span, float]: ...

    def set_score(self, spans: Iterable[Span]) -> float:
        """S(y) of the output with just these spans; -inf if the model cannot give it."""


def best_flat(gains: Mapping[Span, float], merging: Collection[str] = ()) -> list[Span]:
    """Of spans that do not overlap, from left to right. Two of one `merging` type may not touch either."""
    spans = sorted((span for span, gain in gains.items() if gain > 0), key=lambda span: span.end)
    ends = [span.end for span in spans]
    # A choice is (its total, its last span, the choice before that).
    best_of_first: list[Any] = [(0.0, None, None)]
    ending_at: dict[int, list[Any]] = defaultdict(list)
    for span in spans:
        touching = [c for c in ending_at[span.start] if c[1].label != span.label or span.label not in merging]
        before = max([best_of_first[bisect_left(ends, span.start)], *touching], key=_total)
        ending_at[span.end].append(choice := (before[0] + gains[span], span, before))
        best_of_first.append(max(best_of_first[-1], choice, key=_total))
    chosen, choice = [], best_of_first[-1]
    while choice[1] is not None:
        chosen.append(choice[1])
        choice = choice[2]
    return chosen[::-1]
