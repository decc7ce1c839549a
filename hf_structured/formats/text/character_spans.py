"""Spans that count a text's characters, checked and turned into spans of its words."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from ..schemes import Span
from ..trees import outer_first
from ..warnings import Place

Offsets = list[tuple[int, int]]
_IGNORED = re.compile(r'\\n|[\s"]')


class Marked(NamedTuple):
    """A span as the file gives it, with the text that it should cover if the file quotes that."""

    label: str
    start: int
    end: int
    quoted: str | None

    def is_quoted_right(self, text: str) -> bool:
        """Tools escape line breaks, and some corpora blank out a mention's quotation marks."""
        covered = text[self.start : self.end]
        return self.quoted is None or _IGNORED.sub("", self.quoted) == _IGNORED.sub("", covered)

    def trimmed(self, text: str) -> Span:
        covered = text[self.start : self.end]
        start = self.start + len(covered) - len(covered.lstrip())
        return Span(self.label, start, start + len(covered.strip()))


def marked_span(item: object, where: Place) -> Marked:
    start = end = label = quoted = None
    if isinstance(item, dict):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        label = next((item[key] for key in ("label", "labels", "entity_group", "type") if key in item), None)
        quoted = item.get("text", item.get("word"))
        label = "span" if label == "" and "entity_group" in item else label
    elif isinstance(item, list | tuple) and len(item) == 3:
        start, end, label = item
    if isinstance(label, list) and len(label) == 1:
        label = label[0]
    start, end = (int(float(str(edge))) if re.fullmatch(r"\d+(\.0)?", str(edge)) else None for edge in (start, end))
    if start is None or end is None or not (isinstance(label, str) and label.strip()):
        raise ValueError(f"{where}: a span needs a start, an end and the name of one label: {str(item)[:80]}.")
    return Marked(label.strip(), start, end, quoted if isinstance(quoted, str) else None)


def given_spans(items: Iterable[object], text: str, where: Place) -> list[Span]:
    """Each span once, without the white space that it takes in; outer ones first."""
    spans = [item if isinstance(item, Marked) else marked_span(item, where) for item in items]
    for span in spans:
        covered, shown = text[span.start : span.end], f"{where}: the span {span.start}:{span.end}"
        if span.end > len(text) or not covered.strip():
            raise ValueError(f"{shown} is blank or lies beyond the text's {len(text)} characters.")
        if not span.is_quoted_right(text):
            raise ValueError(
                f"{shown} should be {span.quoted!r}, but the text has {covered!r} there. "
                "Offsets must count in the text as it was annotated."
            )
    return outer_first(dict.fromkeys(span.trimmed(text) for span in spans))


def flat_spans(spans: list[Span], text: str | list[str], where: Place, overlaps: str | None = None) -> list[Span]:
    """Spans of which no two overlap. With `overlaps="longest"`, the longer of two stays, or else the first."""
    clash = next((both for both in pairwise(spans) if both[1].start < both[0].end), None)
    if clash is None:
        return spans
    if overlaps is None:
        parts = [(text[start:end], label) for label, start, end in clash]
        shown = " and ".join(
            f"{part if isinstance(part, str) else ' '.join(part)!r} ({label})" for part, label in parts
        )
        raise ValueError(
            f"{where}: the spans {shown} overlap, and a tagger gives a word one tag. Set overlaps to longest to keep "
            "the longer, or keep both with the task span-classification."
        )
    kept, taken = [], bytearray(len(text))
    for span in sorted(spans, key=lambda span: span.start - span.end):
        if not any(taken[span.start : span.end]):
            taken[span.start : span.end] = b"\1" * (span.end - span.start)
            kept.append(span)
    return outer_first(kept)


def in_words(words: Offsets, spans: list[Span]) -> tuple[Offsets, list[Span]]:
    """The words, cut where a span starts or ends inside one, and the spans counted in those."""
    if not spans:
        return words, []
    edges = sorted({edge for span in spans for edge in (span.start, span.end)})
    pieces: Offsets = []
    for start, end in words:
        inside = edges[bisect_left(edges, start + 1) : bisect_left(edges, end)]
        pieces += pairwise([start, *inside, end]) if inside else [(start, end)]
    starts = [start for start, _ in pieces]
    return pieces, [Span(label, bisect_left(starts, start), bisect_left(starts, end)) for label, start, end in spans]
