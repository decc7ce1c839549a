"""Spans by a threshold: the legal set with the highest total gain, where a span gains its score less the threshold.

That set has the fewest expected errors when a false span costs the threshold and a missed one the rest of 1.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from operator import itemgetter
from typing import Any, Protocol

from ...formats.schemes import Span
from ..analysis.calibration import Calibration

_total = itemgetter(0)


class SpanPosterior(Protocol):
    """One text's distribution over sets of spans. Its probabilities are the model's own, not calibrated."""

    def best_spans(self) -> dict[Span, float]: ...

    def likely_spans(self, floor: float) -> dict[Span, float]: ...

    def set_score(self, spans: Iterable[Span]) -> float:
        """S(y) of the output with just these spans; -inf if the model cannot give it."""


class ChoosesSpans:
    """For a pipeline whose output for a text is its `Words` and a `SpanPosterior`."""

    model: Any

    def best_set(self, gains: Mapping[Span, float], length: int) -> list[Span]:
        raise NotImplementedError

    @property
    def why_no_threshold(self) -> str | None:
        return None

    def check_threshold(self, threshold: Any, top_k: Any = None) -> None:
        if threshold is None or threshold is False:
            return
        if threshold is True or not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
            raise ValueError(f"threshold must be from 0 to 1, or false for the model's best output, not {threshold!r}")
        if self.why_no_threshold:
            raise ValueError(f"This model takes no threshold: {self.why_no_threshold}.")
        if top_k is not None:
            raise ValueError("top_k lists the model's best outputs, and threshold chooses one. Give one of them.")

    def threshold_in_force(self, given: float | None) -> float | None:
        """The given one; or the model's, unless that is switched off with False."""
        return None if given is False else Calibration.of(self.model).threshold if given is None else given

    def chosen_spans(
        self, posterior: SpanPosterior, length: int, threshold: float | None, ignored: Collection[str] = ()
    ) -> dict[Span, float]:
        """The answer's spans with their probabilities: by the threshold in force, or else the best output's."""
        if (in_force := self.threshold_in_force(threshold)) is None:
            return {span: p for span, p in posterior.best_spans().items() if span.label not in ignored}
        calibration = Calibration.of(self.model)
        likely = posterior.likely_spans(calibration.floor(in_force))
        gains = {
            span: score - (calibration.threshold_for(span.label) if threshold is None else threshold)
            for span, score in calibration.scores(likely).items()
            if span.label not in ignored
        }
        return {span: likely[span] for span in self.best_set(gains, length)}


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
