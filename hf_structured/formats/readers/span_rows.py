"""The words and spans of a table whose rows are texts with spans, whatever those count."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from ..corpus import composed
from ..kinds.doccano import from_utf16
from ..kinds.prodigy import PARTIAL
from ..schemes import UNKNOWN, Span, write_tags
from ..tables.column_names import SPAN_NAMES, TAG_NAMES, TEXT_NAMES, TOKEN_NAMES
from ..tables.table import Column, Table, Tables, cell_text, is_blank
from ..text.resplitting import UNSPLIT
from ..text.word_breaks import word_offsets
from ..text.words import Marked, Offsets, find_words, flat_spans, given_spans, in_words, marked_span
from ..trees import outer_first
from ..warnings import Warnings
from .sentences import UNITS, Sentence, SentenceReader
from .tag_rows import cell_items, normal_words, row_sentence

_WIDE = re.compile("[\U00010000-\U0010ffff]")  # two UTF-16 units
_PRINTED = re.compile(r"\[\s*([\[({]|\]$)")


def _lists(table: Table, column: str) -> list[object]:
    """The column's cells. In CSV, a cell holds its list of spans as text."""
    cells = table.values(column)
    for index, cell in enumerate(cells):
        if isinstance(cell, str) and _PRINTED.match(cell):
            for parse in (json.loads, ast.literal_eval):
                with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                    cells[index] = parse(cell)
                    break
    return cells


def _holds_spans(table: Table, column: str) -> bool:
    """Whether a column's lists hold spans and not tags. Lists that are all empty are texts without entities."""
    lists = [value for value in _lists(table, column) if isinstance(value, list)]
    return bool(lists) and all(isinstance(value[0], list | tuple | dict) for value in lists if value)


def span_column(table: Table, tag_column: Column) -> str | None:
    """The column of spans, unless the table has tags for its words."""
    if (chosen := table.find("tag_column", tag_column)) is not None:
        return chosen if _holds_spans(table, chosen) else None
    tags = [column for column in table.named(TAG_NAMES) if not _holds_spans(table, column)]
    has_tags = any(isinstance(cell, list) for column in tags for cell in table.values(column))
    if table.named(TOKEN_NAMES) and has_tags:
        return None
    found = [column for column in table.named(SPAN_NAMES) if _holds_spans(table, column)]
    if not found and table.format == "label-studio":  # the project names the column
        found = [column for column in table.columns if _holds_spans(table, column)]
    found = [column for column in found if any(table.values(column))] or found[:1]
    return table.only("tag_column", found) if found else None


def _text_columns(table: Table, token_column: Column) -> tuple[str | None, str | None]:
    """The columns of the text and of its words; one may be missing."""
    words = next(iter(table.named(TOKEN_NAMES[:1]) or table.named(TOKEN_NAMES)), None)
    if token_column is None and words and not table.named((*TEXT_NAMES, "data")):
        return None, words
    text = table.choose("token_column", token_column, (*TEXT_NAMES, "data"))
    return (None, text) if text == words or isinstance(table.values(text)[0], list) else (text, words)


def given_words(tokens: object, text: str) -> Offsets | None:
    """Where a row's own words stand in its text, if they cover it."""
    if not isinstance(tokens, list):
        return None
    if all(isinstance(t, dict) and isinstance(t.get("start"), int) and isinstance(t.get("end"), int) for t in tokens):
        tokens = [token.get("text", text[token["start"] : token["end"]]) for token in tokens]
    return find_words(text, [token for token in tokens if not isinstance(token, str) or token.strip()])


def _fit(spans: list[Marked], text: str, words: Offsets) -> int:
    """2 if the spans cover whole words exactly or what they quote, 1 if so but for white space, else 0."""
    starts, ends = {start for start, _ in words}, {end for _, end in words}

    def fit(span: Marked) -> int:
        if span.quoted is not None:
            return 2 * span.is_quoted_right(text)
        _, start, end = span.trimmed(text)
        is_whole = span.end <= len(text) and start in starts and end in ends and start < end
        return is_whole * (1 + ((start, end) == (span.start, span.end)))

    return min(map(fit, spans), default=2)


def _in_characters(spans: list[Marked], text: str) -> list[Marked]:
    return [span._replace(start=from_utf16(text, span.start), end=from_utf16(text, span.end)) for span in spans]


class _Row:
    def __init__(
        self, table: Table, index: int, texts: str | None, words: str | None, spans: str, reader: SentenceReader
    ) -> None:
        self.table, self.index, self.words_column = table, index, words
        self.where = table.place(index)
        items = [] if is_blank(cell := table.values(spans)[index]) else cell
        if not isinstance(items, list):
            raise ValueError(f"{self.where}: column {spans} should be a list of spans, but is {str(items)[:60]}.")
        self.spans = [marked_span(item, self.where) for item in items]
        self.cell = table.values(words)[index] if words else None
        if isinstance(self.cell, str) and words:
            self.cell = cell_items(self.cell, self.where, words)
        text = table.values(texts)[index] if texts else None
        self.text = "" if is_blank(text) else cell_text(text, self.where, f"column {texts}")
        self.words = given_words(self.cell, self.text) or word_offsets(self.text, reader.splitting)
        if (joined := composed(self.text)) != self.text:  # the accents may have come apart since it was annotated
            pieces = given_words(self.cell, joined) or word_offsets(joined, reader.splitting)
            if _fit(self.spans, joined, pieces) > _fit(self.spans, self.text, self.words):
                self.text, self.words = joined, pieces
        self.has_words = bool(given_words(self.cell, self.text))
        stated = table.values("offsets")[index]
        self.is_stated = stated in UNITS
        self.unit = (reader.offsets or (stated if self.is_stated else None)) if texts else "words"

    def may_count_words(self) -> bool:
        if not isinstance(self.cell, list) or any(isinstance(token, dict) for token in self.cell):
            return False
        return all(span.start < span.end <= len(self.cell) for span in self.spans)

    def fits(self) -> tuple[int, int] | None:
        """How well the spans fit as characters and as UTF-16 units, if that makes a difference."""
        if not _WIDE.search(self.text) or (other := _in_characters(self.spans, self.text)) == self.spans:
            return None
        return _fit(self.spans, self.text, self.words), _fit(other, self.text, self.words)


def _settle_units(rows: list[_Row], warnings: Warnings) -> None:
    """What each row's offsets count: by its own evidence, by that of the other rows, or by the tool's habit."""
    if all(row.may_count_words() for row in rows) and not all(_fit(r.spans, r.text, r.words) for r in rows):
        for row in rows:
            row.unit = row.unit or "words"
    fits = {index: both for index, row in enumerate(rows) if not row.unit and (both := row.fits())}
    evident = {index: UNITS[units > characters] for index, (characters, units) in fits.items() if units != characters}
    usual = set(evident.values())
    for index, (fit, _) in fits.items():
        if index in evident or len(usual) == 1:
            rows[index].unit = evident.get(index) or min(usual)
        elif not fit or usual:
            raise ValueError(
                f"{rows[index].where}: after an emoji it is not clear what the offsets count. Set offsets to utf-16 if "
                "a tool in a browser wrote them, or to characters if Python did."
            )
        elif rows[index].table.format == "doccano":
            rows[index].unit = "utf-16"
            advice = "(if Python wrote them, set offsets to characters)"
            warnings.add("in {} text(s) an emoji counts as two, as in doccano " + advice, rows[index].where)


def span_sentences(file: Tables, column: str, reader: SentenceReader, warnings: Warnings) -> Iterator[Sentence]:
    """All the file's rows show what its offsets count."""
    sample, tables = file
    texts, words = _text_columns(sample, reader.token_column)
    rows: list[_Row] = []
    for table in tables:
        _lists(table, column)
        rows += (_Row(table, index, texts, words, column, reader) for index in range(len(table)))
    if texts and not reader.offsets:
        _settle_units(rows, warnings)
    used = {texts, words, column, PARTIAL, *["offsets"] * any(row.is_stated for row in rows)}
    for row in rows:
        if row.text.strip() or row.cell or row.spans:
            yield _sentence(row, reader, used, warnings)
        else:
            warnings.add("left out {} blank text(s)", row.where)


def _sentence(row: _Row, reader: SentenceReader, used: set[str | None], warnings: Warnings) -> Sentence:
    if row.unit == "words":
        tokens = cell_items(row.cell, row.where, str(row.words_column)) if row.cell else row.text.split()
        if odd := next((span for span in row.spans if not span.start < span.end <= len(tokens)), None):
            raise ValueError(
                f"{row.where}: the span {odd.start}:{odd.end} is empty or lies beyond the {len(tokens)} words. Offsets "
                "in words count from 0 and exclude the end; offsets in characters need the text."
            )
        spans = outer_first(dict.fromkeys(Span(*span[:3]) for span in row.spans))
    else:
        marked = _in_characters(row.spans, row.text) if row.unit == "utf-16" else row.spans
        spans = given_spans(marked, row.text, row.where)
    if reader.flat:
        kept = flat_spans(spans, tokens if row.unit == "words" else row.text, row.where, reader.overlaps)
        if len(kept) < len(spans):
            warnings.add("in {} text(s) spans overlap, and only the longest are kept", row.where)
        spans = kept

    raw = {}
    if row.unit != "words":
        pieces, spans = in_words(row.words, spans)
        tokens = [row.text[start:end] for start, end in pieces]
        if len(pieces) > len(row.words):
            warnings.add("in {} text(s) a span starts or ends inside a word (a model may split words finer)", row.where)
        if not row.has_words or len(pieces) > len(row.words):
            raw = {UNSPLIT: composed(row.text)}

    spans = [span._replace(label=composed(span.label)) for span in spans]
    tags = write_tags(spans if reader.flat else [], len(tokens), "IOB2")
    if row.table.values(PARTIAL)[row.index]:
        tags = [UNKNOWN if tag == "O" else tag for tag in tags]
    sentence = row_sentence(row.table, row.index, normal_words(tokens), tags, used)
    return sentence._replace(spans=spans, fields={**sentence.fields, **raw})
