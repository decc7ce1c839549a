"""Exact probabilities of tags, spans and whole paths under one text's chain."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np

from ...formats.schemes import Span, read_spans, split_tag
from . import recursions
from .recursions import Moves

SPANS_AT_ONCE = 4096

_log_sum = np.logaddexp.reduce


@lru_cache(maxsize=16)
def _span_structure(labels: tuple[str, ...], scheme: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The tags of each span type, and `[tags, tags]`: whether j after i lies in the same span as i."""
    members = defaultdict(list)
    for tag, (prefix, kind) in enumerate(map(split_tag, labels)):
        if prefix != "O":
            members[kind].append(tag)
    joined = np.zeros((len(labels), len(labels)), dtype=bool)
    for tags in members.values():
        for i in tags:
            joined[i, tags] = [len(read_spans([labels[i], labels[j]], scheme)) == 1 for j in tags]
    return {kind: np.array(tags) for kind, tags in members.items()}, joined


class Posterior:
    """The distribution over the tags of one text with at least one word. Probabilities are summed in float64.

    Args:
        emissions: `[words, tags]`.
        moves: The CRF's scores, with the scheme's constraints in them.
    """

    def __init__(self, emissions: np.ndarray, moves: Moves, labels: tuple[str, ...], scheme: str) -> None:
        self.emissions, self.moves, self.labels, self.scheme = emissions, moves, labels, scheme
        self.transitions, self.start, self.end = moves.transitions, moves.start, moves.end
        self._paths: dict[int, np.ndarray] = {}

    @cached_property
    def _messages(self) -> tuple[np.ndarray, np.ndarray, float]:
        alpha, beta = recursions.messages(self.emissions, self.moves)
        return alpha, beta, _log_sum(alpha[-1] + self.end)

    def _probability(self, log_weight: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(log_weight - self._messages[2], 0))

    def best_paths(self, k: int) -> np.ndarray:
        """`[at most k, words]`, best first."""
        if k not in self._paths:
            if not (self.moves.usable and (self.emissions < np.inf).all()):
                raise FloatingPointError("The model's scores are not finite. Check its weights, or load it in float32.")
            self._paths[k] = recursions.best_paths(self.emissions, self.moves, k)
        if not len(self._paths[k]):
            raise ValueError(f"The labels {list(self.labels)} give this text no legal {self.scheme} sequence.")
        return self._paths[k]

    def path_probability(self, path: np.ndarray) -> float:
        emitted = self.emissions[np.arange(len(path)), path].sum(dtype=np.float64)
        moves = self.start[path[0]] + self.transitions[path[:-1], path[1:]].sum() + self.end[path[-1]]
        return float(self._probability(emitted + moves))

    def tag_probabilities(self, path: np.ndarray) -> list[float]:
        """The marginal probability of each word's tag."""
        alpha, beta, _ = self._messages
        words = np.arange(len(path))
        return self._probability(alpha[words, path] + beta[words, path]).tolist()

    def span_probabilities(self, spans: Iterable[Span]) -> dict[Span, float]:
        """For each span, the total probability of the paths in which `read_spans` finds exactly that span."""
        by_type = defaultdict(list)
        for span in sorted(set(spans), key=lambda span: span.start - span.end):
            by_type[span.label].append(span)
        found: dict[Span, float] = {}
        for group in by_type.values():
            for first in range(0, len(group), SPANS_AT_ONCE):
                some = group[first : first + SPANS_AT_ONCE]
                found |= zip(some, self._probability(self._span_weights(some)).tolist(), strict=True)
        return found

    def _span_weights(self, spans: list[Span]) -> np.ndarray:
        """Log-weights of spans of one type, longest first.

        A path holds a span if its moves inside the span join and the two across its edges do not. So this is the
        forward algorithm over the span, on the type's own tags, between alpha before it and beta after it. Summing
        over those tags matters: IOB1 opens a span with B- or I-, depending on what precedes it.
        """
        alpha, beta, _ = self._messages
        members, joined = _span_structure(self.labels, self.scheme)
        tags = members[spans[0].label]
        across = np.where(joined, -np.inf, self.transitions)
        inside = np.where(joined, self.transitions, -np.inf)[np.ix_(tags, tags)]
        starts, ends = np.array([span[1:] for span in spans]).T
        lengths, last = ends - starts, len(alpha) - 1

        weights = _log_sum(alpha[starts - 1, :, None] + across[:, tags], axis=1)
        weights[starts == 0] = self.start[tags]
        weights += self.emissions[starts[:, None], tags]
        still_open = np.searchsorted(-lengths, -np.arange(1, lengths[0]))
        for step, count in enumerate(still_open, 1):
            arrivals = _log_sum(weights[:count, :, None] + inside, axis=1)
            weights[:count] = arrivals + self.emissions[starts[:count, None] + step, tags]

        after = np.minimum(ends, last)
        leaving = _log_sum(across[tags] + (self.emissions[after] + beta[after])[:, None], axis=2)
        leaving[ends > last] = self.end[tags]
        return _log_sum(weights + leaving, axis=1)
