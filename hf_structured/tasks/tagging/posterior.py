"""Exact probabilities of tags, spans and whole paths under one text's chain."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...formats.schemes import Span, read_spans, split_tag, write_tags
from ...spaces.chain import recursions
from ...spaces.chain.recursions import Moves

SPANS_AT_ONCE = 4096

_log_sum = np.logaddexp.reduce
_total = attrgetter("total")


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


@lru_cache(maxsize=16)
def merging_types(labels: tuple[str, ...], scheme: str) -> frozenset[str]:
    """The types whose tags cannot keep two spans apart that touch, as in IO."""
    members, joined = _span_structure(labels, scheme)
    return frozenset(kind for kind, tags in members.items() if joined[np.ix_(tags, tags)].all())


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
        self._likely: dict[float, dict[Span, float]] = {}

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

    def _path_score(self, path: np.ndarray) -> np.ndarray:
        emitted = self.emissions[np.arange(len(path)), path].sum(dtype=np.float64)
        return emitted + self.start[path[0]] + self.transitions[path[:-1], path[1:]].sum() + self.end[path[-1]]

    def path_probability(self, path: np.ndarray) -> float:
        return float(self._probability(self._path_score(path)))

    def spans_of(self, paths: np.ndarray) -> list[dict[Span, float]]:
        """Each path's spans with their probabilities. Where the tags mark none, each word is one."""
        names = [[self.labels[tag] for tag in path] for path in paths.tolist()]
        if self.scheme == "plain":
            return [
                {Span(name, at, at + 1): p for at, (name, p) in enumerate(zip(*sides, strict=True))}
                for sides in zip(names, map(self.tag_probabilities, paths), strict=True)
            ]
        spans = [read_spans(tags, self.scheme) for tags in names]
        probabilities = self.span_probabilities(span for row in spans for span in row)
        return [{span: probabilities[span] for span in row} for row in spans]

    def best_spans(self) -> dict[Span, float]:
        return self.spans_of(self.best_paths(1))[0]

    def set_score(self, spans: Iterable[Span]) -> float:
        spans = sorted(spans, key=lambda span: span.start)
        known = self.labels if self.scheme == "plain" else _span_structure(self.labels, self.scheme)[0]
        return float(self._path_score(self.path_of(spans))) if all(s.label in known for s in spans) else -np.inf

    def tag_probabilities(self, path: np.ndarray) -> list[float]:
        """The marginal probability of each word's tag."""
        alpha, beta, _ = self._messages
        words = np.arange(len(path))
        return self._probability(alpha[words, path] + beta[words, path]).tolist()

    def span_probabilities(self, spans: Iterable[Span]) -> dict[Span, float]:
        """For each span, the total probability of the paths in which `read_spans` finds exactly that span."""
        wanted = set(spans)
        found = {span: known[span] for known in self._likely.values() for span in wanted & known.keys()}
        by_type = defaultdict(list)
        for span in sorted(wanted - found.keys(), key=lambda span: span.start - span.end):
            by_type[span.label].append(span)
        for group in by_type.values():
            for first in range(0, len(group), SPANS_AT_ONCE):
                some = group[first : first + SPANS_AT_ONCE]
                found |= zip(some, self._probability(self._span_weights(some)).tolist(), strict=True)
        return found

    def likely_spans(self, floor: float) -> dict[Span, float]:
        """Every span whose probability is at least `floor`, which is above zero, with that probability."""
        if floor not in self._likely:
            self._likely[floor] = dict(self._grown_spans(floor))
        return self._likely[floor]

    def _grown_spans(self, floor: float) -> Iterator[tuple[Span, float]]:
        """Given the text, the tags are a Markov chain. So a span opens at each word, and grows while it is likely."""
        alpha, beta, _ = self._messages
        members, joined = _span_structure(self.labels, self.scheme)
        kinds, one_hot = list(members), np.eye(len(self.labels))
        of_kind = np.array([one_hot[tags].sum(0) for tags in members.values()]).reshape(-1, len(one_hot)).T
        before, after = np.nonzero(joined)
        onward = np.zeros((len(alpha), len(before)))  # p(the next word has `after` | this one has `before`)
        with np.errstate(invalid="ignore"):  # a tag from which no path goes on has no such probability
            moved = self.transitions[before, after] + (self.emissions + beta)[1:, after] - beta[:-1, before]
        onward[:-1] = np.exp(np.fmin(moved, 0), where=~np.isnan(moved), out=onward[:-1])
        closes = 1 - onward @ one_hot[before]

        growing = self._probability(alpha + beta)  # [spans, tags]: that it has got this far, and has this tag
        growing[1:] -= (growing[:-1, before] * onward[:-1]) @ one_hot[after]
        starts = lasts = np.arange(len(alpha))
        while (alive := (growing @ of_kind >= floor).any(1)).any():
            growing, starts, lasts = growing[alive], starts[alive], lasts[alive]
            ended = np.minimum((growing * closes[lasts]) @ of_kind, 1)
            rows, types = np.nonzero(ended >= floor)
            found = (starts[rows], lasts[rows] + 1, types, ended[rows, types])
            for start, end, kind, probability in zip(*(part.tolist() for part in found), strict=True):
                yield Span(kinds[kind], start, end), probability
            growing, lasts = (growing[:, before] * onward[lasts]) @ one_hot[after], lasts + 1

    def path_of(self, spans: Iterable[Span]) -> np.ndarray:
        """The tags that mark these spans. Where the labels lack one of the scheme's, another of its type stands in."""
        if self.scheme == "plain":
            return np.array([self.labels.index(span.label) for span in spans])
        members, _ = _span_structure(self.labels, self.scheme)
        ids = {split_tag(label): tag for tag, label in enumerate(self.labels)}
        if "O" in self.labels:  # and not a left-over such as [PAD]
            ids["O", ""] = self.labels.index("O")
        parts = map(split_tag, write_tags(spans, len(self.emissions), self.scheme))
        return np.array([ids[part] if part in ids else members[part[1]][0] for part in parts])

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


class _Choice(NamedTuple):
    total: float
    spans: tuple[Span, "_Choice"] | None = None  # the last, and the choice before it


def best_flat(gains: Mapping[Span, float], merging: Collection[str] = ()) -> list[Span]:
    """The spans that gain most without overlap, from left to right. Two of one `merging` type may not touch either."""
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
