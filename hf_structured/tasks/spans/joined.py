"""The distribution over the spans of a text that was cut: the product of those of its pieces."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ...formats.schemes import Span
from .posterior import ChartPosterior


def joined(pieces: Sequence[ChartPosterior]) -> ChartPosterior | JoinedPosterior:
    """By halves, so that no span is moved more often than the logarithm of their number."""
    half = len(pieces) // 2
    return JoinedPosterior(joined(pieces[:half]), joined(pieces[half:])) if half else pieces[0]


def _moved(span: Span, words: int) -> Span:
    return Span(span.label, span.start + words, span.end + words)


class JoinedPosterior:
    """Answers as a `ChartPosterior` does, for one text after another. No span reaches across the cut."""

    def __init__(self, left: ChartPosterior | JoinedPosterior, right: ChartPosterior | JoinedPosterior) -> None:
        self.left, self.right = left, right
        self.cut: int = left.words
        self.words: int = left.words + right.words

    @property
    def log_partition(self) -> float:
        return self.left.log_partition + self.right.log_partition

    def _parted(self, spans: Sequence[Span]) -> tuple[list[Span], list[Span]]:
        left = [span for span in spans if span.end <= self.cut]
        return left, [_moved(span, -self.cut) for span in spans if span.start >= self.cut]

    def _united(self, left: Mapping[Span, float], right: Mapping[Span, float]) -> dict[Span, float]:
        return {**left, **{_moved(span, self.cut): probability for span, probability in right.items()}}

    def best(self, k: int = 1) -> list[tuple[list[Span], float]]:
        """The i-th best on the left with the j-th on the right has i · j - 1 better pairs, so few need a look."""
        left, right = self.left.best(k), self.right.best(k)
        pairs = [(first, second) for rank, first in enumerate(left, 1) for second in right[: k // rank]]
        pairs.sort(key=lambda pair: -(pair[0][1] + pair[1][1]))
        return [
            (spans + [_moved(span, self.cut) for span in further], score + gain)
            for (spans, score), (further, gain) in pairs[:k]
        ]

    def span_probabilities(self, spans: Iterable[Span]) -> dict[Span, float]:
        found = dict.fromkeys(spans, 0.0)
        left, right = self._parted(list(found))
        return found | self._united(self.left.span_probabilities(left), self.right.span_probabilities(right))

    def likely_spans(self, floor: float) -> dict[Span, float]:
        return self._united(self.left.likely_spans(floor), self.right.likely_spans(floor))

    def best_spans(self) -> dict[Span, float]:
        return self._united(self.left.best_spans(), self.right.best_spans())

    def set_score(self, spans: Iterable[Span]) -> float:
        spans = list(spans)
        left, right = self._parted(spans)
        if len(left) + len(right) < len(spans):
            return -np.inf
        return self.left.set_score(left) + self.right.set_score(right)
