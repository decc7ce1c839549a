"""Character spans, as doccano, Prodigy and Label Studio export them, turned into words and tags."""

import ast
import logging
import re
from bisect import bisect_left
from itertools import pairwise
from typing import Any

from ..messages import first_few
from .gold import Sentence
from .schemes import Span, write_tags
from .tables import Table, cell_text
from .word_breaks import word_offsets

logger = logging.getLogger(__name__)

SPAN_NAMES = ("label", "labels", "spans", "entities", "annotations")


def parse_span_cells(table: Table, column: str) -> None:
    """In CSV, a cell holds its list of spans as text."""
    cells = table.values(column)
    if not any(isinstance(cell, str) and re.match(r"\[\s*[\[({]", cell) for cell in cells):
        return
    for index, cell in enumerate(cells):
        try:
            table.rows[index][column] = ast.literal_eval(cell) if cell else []
        except (SyntaxError, ValueError):
            raise ValueError(f"{table.where(index)}: column {column} is no list of spans: {str(cell)[:60]}.") from None


def holds_spans(table: Table, column: str) -> bool:
    """Whether a column's lists hold spans and not tags. Lists that are all empty are texts without entities."""
    lists = [value for value in table.values(column) if isinstance(value, list)]
    return bool(lists) and all(isinstance(value[0], list | tuple | dict) for value in lists if value)


def span_sentences(table: Table, text_column: str, span_column: str) -> list[Sentence]:
    sentences, left_out, cut = [], [], []
    for index, (row, line) in enumerate(zip(table.rows, table.lines, strict=True)):
        where = table.where(index)
        text = cell_text(row.get(text_column), where, f"column {text_column}")
        spans = _row_spans(row, span_column, text, where)
        if spans is None:
            left_out.append(line)
            continue
        words = _given_words(row, text) or word_offsets(text)
        pieces = _cut_words(words, spans)
        if not pieces:
            raise ValueError(f"{where}: column {text_column} is empty. Fill it in, or remove the example.")
        if len(pieces) > len(words):
            cut.append(line)
        starts = [start for start, _ in pieces]
        by_word = [(label, bisect_left(starts, start), bisect_left(starts, end)) for label, start, end in spans]
        tags = write_tags(by_word, len(pieces), "IOB2")
        sentences.append(Sentence([text[start:end] for start, end in pieces], tags, [line] * len(pieces)))

    if not sentences:
        raise ValueError(f"{table.name}: every text was rejected, skipped or not yet annotated.")
    if left_out:
        logger.warning(
            f"{table.name}: left out {len(left_out)} text(s) that were rejected, skipped or not yet annotated: "
            f"{table.unit} {first_few(left_out)}."
        )
    if cut:
        logger.warning(
            f"{table.name}: in {len(cut)} text(s) a span starts or ends inside a word, which was split there: "
            f"{table.unit} {first_few(cut)}."
        )
    return sentences


def _given_words(row: dict[str, Any], text: str) -> list[tuple[int, int]]:
    """Prodigy's own tokens, if they cover the text."""
    tokens = row.get("tokens")
    if not isinstance(tokens, list) or not all(isinstance(t, dict) and {"start", "end"} <= set(t) for t in tokens):
        return []
    words = [(token["start"], token["end"]) for token in tokens if text[token["start"] : token["end"]].strip()]
    return words if "".join(text[start:end] for start, end in words) == "".join(text.split()) else []


def _cut_words(words: list[tuple[int, int]], spans: list[Span]) -> list[tuple[int, int]]:
    edges = sorted({edge for span in spans for edge in (span.start, span.end)})
    return [
        piece
        for start, end in words
        for piece in pairwise([start, *edges[bisect_left(edges, start + 1) : bisect_left(edges, end)], end])
    ]


def _row_spans(row: dict[str, Any], column: str, text: str, where: str) -> list[Span] | None:
    """The spans of a text in order, or None if the annotator did not accept it."""
    items = row.get(column) or []
    if not isinstance(items, list):
        raise ValueError(f"{where}: column {column} should be a list of spans, but is {str(items)[:60]}.")
    if row.get("answer") in ("reject", "ignore"):
        return None
    is_task = column == "annotations" and any(key.startswith("data.") for key in row)
    if not is_task and not any(isinstance(item, dict) and "result" in item for item in items):
        return _checked_spans(items, text, where)

    # A Label Studio task has one annotation for each annotator, and its results hold choices and relations too.
    versions = {
        tuple(_checked_spans([r["value"] for r in item["result"] if "labels" in r.get("value", {})], text, where))
        for item in items
        if item.get("result") is not None and not item.get("was_cancelled")
    }
    if len(versions) > 1:
        raise ValueError(f"{where}: the task has {len(versions)} annotations that disagree. Keep one of them.")
    return list(versions.pop()) if versions else None


def _checked_spans(items: list[Any], text: str, where: str) -> list[Span]:
    spans = sorted({_span(item, text, where) for item in items}, key=lambda span: (span.start, span.end, span.label))
    for first, second in pairwise(spans):
        if second.start < first.end:
            shown = " and ".join(f"{text[start:end]!r} ({label})" for label, start, end in (first, second))
            raise ValueError(f"{where}: the spans {shown} overlap. A word takes one tag: keep one of them.")
    return spans


def _span(item: Any, text: str, where: str) -> Span:
    """One span, without the white space that it takes in."""
    start = end = label = quoted = None
    if isinstance(item, dict):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        label, quoted = item.get("label", item.get("labels")), item.get("text")
    elif isinstance(item, list | tuple) and len(item) == 3:
        start, end, label = item
    if isinstance(label, list) and len(label) == 1:
        label = label[0]
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(label, str) and label.strip()):
        raise ValueError(f"{where}: a span needs a start, an end and the name of one label: {str(item)[:80]}.")
    covered = text[start:end]
    if not (0 <= start < end <= len(text) and covered.strip()):
        raise ValueError(f"{where}: the span {start}:{end} is blank or lies beyond the text's {len(text)} characters.")
    if isinstance(quoted, str) and quoted.replace("\\n", "\n").split() != covered.replace("\\n", "\n").split():
        raise ValueError(
            f"{where}: the span {start}:{end} should be {quoted!r}, but the text has {covered!r} there. "
            "Offsets must count characters (an emoji is one), in the text as it was annotated."
        )
    start += len(covered) - len(covered.lstrip())
    return Span(label.strip(), start, start + len(covered.strip()))
