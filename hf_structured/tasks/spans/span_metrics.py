"""Span F1, overall and for inner spans; exact match; and evalb's bracket F1.

An answer is a list of `{start, end, label}`. A treebank's gold is `{"spans": …, "pos": …}`, for evalb reads the tags.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from ...formats.corpus import Row
from ...formats.schemes import Span
from ...formats.trees import ROOTS, checked_spans, outer_first
from ..base import Answer
from ..counts import Counts, match_counts

# As in evalb's COLLINS.prm.
_PUNCTUATION = frozenset([",", ":", "``", "''", "."])
_SAME = {"PRT": "ADVP"}


def gold_of(row: Row) -> Answer:
    return {"spans": row["spans"], "pos": row["pos"]} if row.get("pos") else row["spans"]


def spans_of(answer: Answer) -> list[Span]:
    return outer_first(checked_spans(answer["spans"] if isinstance(answer, Mapping) else answer))


def inner_spans(spans: Iterable[Span]) -> list[Span]:
    """Those that lie within another. Of several on the same words, all but the outermost."""
    inner, reach = [], 0
    for span in outer_first(spans):
        if span.end <= reach:
            inner.append(span)
        reach = max(reach, span.end)
    return inner


def _brackets(spans: list[Span], pos: Sequence[str]) -> list[Span]:
    """Without the root's label, and counted in the words that are no punctuation."""
    places = [0, *accumulate(tag not in _PUNCTUATION for tag in pos)]
    moved = (Span(_SAME.get(label, label), places[start], places[end]) for label, start, end in spans)
    return [span for span in moved if span.start < span.end and span.label not in ROOTS]


def row_counts(predicted: Answer, gold: Answer) -> Counts:
    """A span that stands twice, as in a unary chain, counts twice."""
    found, wanted = spans_of(predicted), spans_of(gold)
    counts = match_counts(found, wanted)
    counts["rows", "all"], counts["rows", "right"] = 1, int(Counter(found) == Counter(wanted))
    parts = {"inner": [inner_spans(found), inner_spans(wanted)]}
    if isinstance(gold, Mapping) and gold.get("pos"):
        parts["brackets"] = [_brackets(spans, gold["pos"]) for spans in (found, wanted)]
        counts["rows", "trees"] = 1
    counts.update((part, side) for part, pair in parts.items() for side, _ in match_counts(*pair).elements())
    return counts
