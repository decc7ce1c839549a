"""Exact probabilities of spans and of whole outputs under one text's chart. It needs no torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ...formats.schemes import Span
from ...spaces.chart.arrays import ArrayChart
from ...spaces.chart.outputs import Outputs
from .grammar import Grammar


class ChartPosterior:
    """The distribution over the spans of one text with at least one word.

    Args:
        scores: `[words, width, labels]`, as the head's logits; what lies past the text's end is not read.
        rules: `[labels, labels]`. The grammar's constraints are added here.
    """

    def __init__(self, scores: np.ndarray, rules: np.ndarray, grammar: Grammar) -> None:
        self.scores, self.rules, self.grammar = scores, rules, grammar
        self.words = len(scores)
        self.is_rooted = grammar.is_rooted(self.words)

    @cached_property
    def _chart(self) -> ArrayChart:
        scores, words, grammar = self.scores, self.words, self.grammar
        if self.is_rooted:
            scores = scores.copy()
            scores[0, words - 1, ~grammar.may_be_root] = -np.inf
        return ArrayChart(scores[None], np.where(grammar.allowed, self.rules, -np.inf), [words], self.is_rooted)

    @cached_property
    def _sums(self) -> tuple[float, np.ndarray]:
        found = self._chart.expectations()
        return found.totals[0], found.marginals(np.ones(1))[0]

    def best(self, k: int = 1) -> list[tuple[list[Span], float]]:
        """At most `k` sets of spans, best first, each with its score."""
        outputs, scores = (found[0] for found in self._chart.outputs(k))
        if np.isnan(scores).any():
            raise FloatingPointError("The model's scores are not finite. Check its weights, or load it in float32.")
        if scores[0] == -np.inf:
            raise ValueError("None of the model's labels may stand at the root of a tree.")
        return [
            (self.grammar.spans(o), float(score)) for o, score in zip(outputs, scores, strict=True) if score > -np.inf
        ]

    @property
    def log_partition(self) -> float:
        return self._sums[0]

    def span_probabilities(self, spans: Iterable[Span]) -> dict[Span, float]:
        """For each span, the total probability of the outputs that hold it."""
        marginals, labels_with = self._sums[1], self.grammar.labels_with
        return {
            Span(kind, start, end): min(float(marginals[start, end - start - 1, labels_with.get(kind, [])].sum()), 1.0)
            if end - start <= marginals.shape[1]
            else 0.0
            for kind, start, end in spans
        }

    def likely_spans(self, floor: float) -> dict[Span, float]:
        """Every span whose probability is above `floor`."""
        marginals, found = self._sums[1], dict[Span, float]()
        for kind, labels in self.grammar.labels_with.items():
            chances = marginals[..., labels].sum(-1)
            found |= {
                Span(kind, i, i + w + 1): min(float(chances[i, w]), 1.0)
                for i, w in np.argwhere(chances > floor).tolist()
            }
        return found

    def best_spans(self) -> dict[Span, float]:
        """The spans of the best output, with their probabilities."""
        return self.span_probabilities(self.best()[0][0])

    def set_score(self, spans: Iterable[Span]) -> float:
        """S(y) of the output with just these spans, in any order; -inf if the model cannot give it."""
        grammar, words = self.grammar, self.words
        fit = grammar.fit(grammar.in_order(spans), words)
        if fit.lost:
            return -np.inf
        output = grammar.output(fit.labels, words)[None, None]
        listed = Outputs(output, np.array([words]), np.array([self.is_rooted]), len(grammar.labels))
        return float(listed.scores(np.ascontiguousarray(self.scores)[None], self.rules)[0, 0])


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


def best_set(gains: Mapping[Span, float], words: int, grammar: Grammar) -> list[Span]:
    """The legal set of the listed spans whose gains add up highest."""
    gaining = grammar.in_order(span for span, gain in gains.items() if gain > 0)
    if not grammar.fit(gaining, words).lost:  # no set gains more, so the chart is not needed
        return gaining
    if not grammar.is_top:  # where a span that loses may be needed between two that gain
        extents = {span[1:] for span in gaining}
        gains = {span: gain for span, gain in gains.items() if span[1:] in extents}
    by_extent: dict[tuple[int, int], dict[str, float]] = defaultdict(dict)
    for (kind, start, end), gain in gains.items():
        by_extent[start, end][kind] = gain
    widest = max(end - start for start, end in by_extent)
    scores = np.full((words, grammar.width(words, widest), len(grammar.labels)), -np.inf, np.float32)
    scores[..., 0] = 0
    for (start, end), listed in by_extent.items():
        for label in {label for kind in listed for label in grammar.labels_with[kind]}:
            if len(chain := grammar.chains[label]) == len({*chain} & listed.keys()):
                scores[start, end - start - 1, label] = sum(listed[kind] for kind in chain)
    return ChartPosterior(scores, np.zeros(grammar.allowed.shape), grammar).best()[0][0]
