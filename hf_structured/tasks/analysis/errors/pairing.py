"""Set predicted spans against gold ones, so that each mistake is counted once and has one kind."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ....formats.schemes import Span
from .base import RIGHT

KINDS = {
    "missed": "a gold entity with no prediction on it",
    "spurious": "a prediction with no gold entity under it",
    "boundary": "the two overlap, but an end differs",
    "type": "the same words, with another type",
}


class Pair(NamedTuple):
    kind: str
    gold: Span | None
    found: Span | None


def paired(gold: Collection[Span], found: Collection[Span]) -> list[Pair]:
    """Every span is in one pair. The closest are paired first: equal spans, equal ends, one type, the most overlap."""
    right = set(gold) & set(found)
    pairs = [Pair(RIGHT, span, span) for span in sorted(right)]
    wanted, given = (Counter(iter(side)) - Counter(right) for side in (gold, found))
    for one, other in sorted(_overlapping(wanted, given), key=_distance):
        if wanted[one] and given[other]:
            wanted[one] -= 1
            given[other] -= 1
            pairs.append(Pair("type" if one[1:] == other[1:] else "boundary", one, other))
    pairs += [Pair("missed", span, None) for span in wanted.elements()]
    return pairs + [Pair("spurious", None, span) for span in given.elements()]


def _overlapping(gold: Collection[Span], found: Collection[Span]) -> Iterator[tuple[Span, Span]]:
    reaching: list[list[Span]] = [[], []]
    for _, side, span in sorted((span.start, side, span) for side, some in enumerate((gold, found)) for span in some):
        reaching[1 - side] = [other for other in reaching[1 - side] if other.end > span.start]
        yield from ((other, span) if side else (span, other) for other in reaching[1 - side])
        reaching[side].append(span)


def _distance(pair: tuple[Span, Span]) -> tuple[bool, bool, float]:
    one, other = pair
    shared = min(one.end, other.end) - max(one.start, other.start)
    together = max(one.end, other.end) - min(one.start, other.start)
    return shared < together, one.label != other.label, -shared / together
