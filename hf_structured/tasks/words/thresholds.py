"""Spans by a threshold: the legal set with the highest total gain, where a span gains its score less the threshold.

That set has the fewest expected errors when a false span costs the threshold and a missed one the rest of 1.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple, Protocol

from ...formats.schemes import Span

_total = attrgetter("total")


class SpanPosterior(Protocol):
    """One text's distribution over sets of spans. Its probabilities are the model's own, not calibrated."""

    def best_spans(self) -> dict[Span, float]: ...

    def likely_spans(self, floor: float) -> dict[Span, float]: ...

    def set_score(self, spans: Iterable[Span]) -> float:
        """S(y) of the output with just these spans; -inf if the model cannot give it."""


class _Choice(NamedTuple):
    total: float
    spans: tuple[Span, "_Choice"] | None = None  # the last, and the choice before it


def best_flat(gains: Mapping[Span, float], merging: Collection[str] = ()) -> list[Span]:
    """Of spans that do not overlap, from left to right. Two of one `merging` type may not touch either."""
    spans = sorted((span for span, gain in gains.items() if gain > 0), key=lambda span: span.end)
    ends = [span.end for span in spans]
    best_of_first = [_Choice(0.0)]
    ending_at: dict[int, list[tuple[str, _Choice]]] = defaultdict(list)
    for span in spans:
        touching = [c for label, c in ending_at[span.start] if label != span.label or label not in merging]
        before = max([best_of_first[bisect_left(ends, span.start)], *touching], key=_total)
        choice = _Choice(before.total + gains[span], (span, before))
        ending_at[span.end].append((span.label, choice))
        best_of_first.append(max(best_of_first[-1], choice, key=_total))
    chosen, choice = [], best_of_first[-1]
    while choice.spans is not None:
        span, choice = choice.spans
        chosen.append(span)
    return chosen[::-1]
