"""The words and spans of a table whose rows are texts with spans, in any layout."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from copy import copy

from ...messages import first_few
from ..base import PARTIAL
from ..corpus import Record, composed
from ..schemes import UNKNOWN, Span, write_tags
from ..spans.layouts import Marked, given_spans, list_parts, listed, marked_span
from ..spans.markup import located, markup_of, unmarked
from ..spans.offsets import UNITS, Annotated, Reading, best_reading, settle_units
from ..tables.column_names import SPAN_NAMES, TAG_NAMES, TEXT_NAMES, TOKEN_NAMES
from ..tables.table import Column, Table, Tables, as_list, cell_text, is_blank
from ..text.resplitting import UNSPLIT
from ..text.word_breaks import word_offsets
from ..text.words import Offsets, Words, find_words, flat_spans, in_words, join_words
from ..trees import as_records, outer_first
from ..warnings import Warnings, errors_at
from .sentences import Sentence, SentenceReader
from .tag_rows import cell_items, holds_running_text, holds_span_tags, row_sentence

_PRINTED = re.compile(r"\[\s*([\[({]|\]$)|\{")
_OTHER_SPAN_NAMES = re.compile(r"entit|mention|span|slots|slot$|label|annotation|\bner\b", re.IGNORECASE)
_OTHER_TEXT_NAMES = ("utt", "utterance", "content", "input", "query", "source_text")


def _cells(table: Table, column: str) -> list[object]:
    """In CSV, a cell holds its spans as text."""
    cells = table.values(column)
    for index, cell in enumerate(cells):
        for parse in (json.loads, ast.literal_eval) if isinstance(cell, str) and _PRINTED.match(cell) else ():
            with suppress(SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
                cells[index] = parse(cell) if isinstance(cells[index], str) else cells[index]
    return cells


def _lists(table: Table, column: str) -> list[object]:
    """With each mapping of spans as a list, in a layout that is guessed without the texts."""
    by_part = list_parts((cell, "") for cell in _cells(table, column))
    return [listed(cell, by_part) for cell in table.values(column)]


def _holds_spans(table: Table, column: str) -> bool:
    """Whether a column's lists hold spans and not tags. Lists that are all empty are texts without entities."""
    lists = [value for value in _lists(table, column) if isinstance(value, list)]
    return bool(lists) and all(isinstance(value[0], list | tuple | dict) for value in lists if value)


def span_column(table: Table, tag_column: Column) -> str | None:
    """The column of spans or of marked text, unless the table has tags for its words."""
    fields = [*dict.fromkeys(key for row in table.flat for key in row)] or table.columns
    if tag_column is not None:
        chosen = str(tag_column if tag_column in fields else table.find("tag_column", tag_column))
        return chosen if _holds_spans(table, chosen) or markup_of(table.values(chosen)) else None
    tags = [c for c in table.named(TAG_NAMES) if not any(_holds_spans(table, n) for n in (c, c.rsplit(".", 1)[0]))]
    if table.named(TOKEN_NAMES) and any(isinstance(cell, list) for column in tags for cell in table.values(column)):
        return None
    found = [column for column in table.named(SPAN_NAMES) if _holds_spans(table, column)]
    if not found and table.has_header and not any(holds_span_tags(table, column) for column in table.columns):
        named = [name for name in fields if table.format == "label-studio" or _OTHER_SPAN_NAMES.search(name)]
        found = [name for name in named if _holds_spans(table, name)]
        found = [name for name in found if not any(name.startswith(f"{outer}.") for outer in found)]
        found = found or [c for c in table.columns if holds_running_text(table, c) and markup_of(table.values(c))]
    found = [column for column in found if any(_lists(table, column))] or found[:1]
    return table.only("tag_column", found) if found else None


def _text_columns(table: Table, spans: str, token_column: Column, is_marked: bool) -> tuple[str | None, str | None]:
    """The columns of the text and of its words. One may be missing, or both if the text is marked."""
    table = copy(table)
    table.columns = [column for column in table.columns if not column.startswith(f"{spans}.")]
    words = next(iter(table.named(TOKEN_NAMES[:1]) or table.named(TOKEN_NAMES)), None)
    text = table.prefer("token_column", token_column, (*TEXT_NAMES, "data"))
    if text is None and words is None:
        text = table.find("token_column", None, _OTHER_TEXT_NAMES)
    if not (text or words or is_marked):
        raise table.missing("token_column", "text")
    return (None, text) if text and (text == words or isinstance(table.values(text)[0], list)) else (text, words)


def given_words(tokens: object, text: str) -> Offsets | None:
    """Where a row's own words stand in its text, if they cover it."""
    if not isinstance(tokens, list):
        return None
    if all(isinstance(t, dict) and isinstance(t.get("start"), int) and isinstance(t.get("end"), int) for t in tokens):
        tokens = [token.get("text", text[token["start"] : token["end"]]) for token in tokens]
    return find_words(text, [token for token in tokens if not isinstance(token, str) or token.strip()])


class SpanRows:
    """Reads a file whose `column` holds spans. All its rows show what their offsets count."""

    def __init__(self, file: Tables, column: str, reader: SentenceReader, warnings: Warnings) -> None:
        self.sample, self.tables = file
        self.column, self.reader, self.warnings = column, reader, warnings
        self.markup = None if _holds_spans(self.sample, column) else markup_of(self.sample.values(column))
        self.texts, self.words = _text_columns(self.sample, column, reader.token_column, bool(self.markup))
        self.used = {self.texts, self.words, column, PARTIAL}

    def __iter__(self) -> Iterator[Sentence]:
        cells = [(table, *entry) for table in self.tables for entry in enumerate(_cells(table, self.column))]
        texts = self.texts or self.words or self.column
        by_part = list_parts((cell, table.values(texts)[index]) for table, index, cell in cells)
        read = [(table, index, *self._row(table, index, listed(cell, by_part))) for table, index, cell in cells]
        reading = self._settled([row for _, _, row, _ in read if row.spans and not row.reading])
        mentions = [(mention, row.words.text) for _, _, row, some in read for mention in some]
        is_reversed = sum((label in text) - (quoted in text) for (quoted, label), text in mentions) > 0
        missing = []
        for table, index, row, some in read:
            words, spans = self._checked(row, row.reading or reading)
            found, lacked = located([one[::-1] if is_reversed else one for one in some], words.text)
            missing += [(mention, row.where) for mention in lacked]
            if found is None:
                self.warnings.add("left out {} text(s) in which a mention recurs and has several labels", row.where)
            elif words.offsets:
                yield self._sentence(table, index, row, words, outer_first(dict.fromkeys(spans + found)))
            else:
                self.warnings.add("left out {} blank text(s)", row.where)
        shown = first_few([repr(mention) for mention, _ in missing])
        for _, where in missing:
            self.warnings.add(f"left out {{}} mention(s) that their text lacks ({shown})", where)

    def _row(self, table: Table, index: int, items: object) -> tuple[Annotated, list[tuple[str, str]]]:
        """The row, and its mentions that have no offsets, each with its label."""
        where, unit = table.place(index), table.values("offsets")[index]
        text = table.values(self.texts)[index] if self.texts else None
        text = "" if is_blank(text) else cell_text(text, where, f"column {self.texts}")
        if unit in UNITS:
            self.used.add("offsets")
            unit = self.reader.offsets or unit
        if self.markup and not (is_blank(items) and not text):
            bare, items = unmarked(cell_text(items, where, f"column {self.column}"), self.markup)
            if self.texts not in (None, self.column) and "".join(bare.split()) != "".join(text.split()):
                self.warnings.add("in {} row(s) the markup spells another text, and its words are used", where)
            text, unit = bare, "characters"
        if not isinstance(items := [] if is_blank(items) else items, list):
            raise ValueError(f"{where}: column {self.column} should be a list of spans, but is {str(items)[:60]}.")

        cell = table.values(self.words)[index] if self.words else None
        cell = cell_items(cell, where, str(self.words)) if isinstance(cell, str) and cell else cell
        is_placed = bool(text and cell and isinstance(as_list(cell)[0], dict))  # its words have offsets themselves
        tokens = cell_items(cell, where, str(self.words)) if cell and not is_placed else text.split()
        shown = text or " ".join(tokens)
        spans = [marked_span(item, shown, where, self.reader.span_fields) for item in items]
        mentions = [(str(span.quoted), span.label) for span in spans if not span.parts]
        spans = [span for span in spans if span.parts]
        may_count_words = (cell and not is_placed) or "words" in (unit, self.reader.offsets)
        with errors_at(where):
            joined = join_words(tokens, " ") if may_count_words or any(span.quoted for span in spans) else None

        def row(text: str) -> Annotated:
            own = given_words(cell, text)
            words = Words(text, own or word_offsets(text, self.reader.splitting))
            return Annotated(where, spans, words, bool(own), joined, Reading(unit) if unit in UNITS else None)

        if not text and joined:
            return Annotated(where, spans, joined, True, joined), mentions
        # The accents may have come apart since the text was annotated.
        rows = [*map(row, dict.fromkeys([text, composed(text)] if spans else [composed(text)]))]
        return max(rows, key=lambda row: min(row.fits(Reading("characters")))) if rows[1:] else rows[0], mentions

    def _settled(self, rows: list[Annotated]) -> Reading:
        """The reading of the rows that state none. The first that is tried is the one that the layout usually has."""
        reader, format = self.reader, self.sample.format
        units = ["characters", *["words"] * all(row.joined for row in rows)] if self.texts else ["words"]
        units = [reader.offsets] if reader.offsets and self.texts else units
        is_inclusive = format == "dygie" or self.words == "tokenized_text"  # GLiNER's
        ends = [reader.span_ends == "included"] if reader.span_ends else [is_inclusive, not is_inclusive]
        readings = [Reading(unit, end) for end in ends for unit in units]
        best, rival = best_reading(rows, readings) if readings[1:] else (readings[0], None)

        advice = "Set offsets and span_ends to what the file has"
        has_habit = is_inclusive or self.column in self.sample.named(SPAN_NAMES)
        if rival and not has_habit:
            raise ValueError(f"{self.sample.name}: the offsets could count {best}, or {rival}. {advice}.")
        is_ours = self.column == "spans" and not self.texts  # as `load_spans` gives them
        is_known = is_inclusive or is_ours or format in ("doccano", "prodigy", "spacy-json")
        is_unusual = best.includes_end != ends[0] and not all(span.quoted for row in rows for span in row.spans)
        if (rival and not is_known) or (has_habit and is_unusual):
            other = f"but {rival} fit too" if rival else "which fit best"
            self.warnings.report(f"{self.sample.name}: the offsets are read as {best}, {other}. {advice}.", 1)
        if not reader.offsets:
            settle_units(rows, best, format == "doccano", self.warnings)
        return best

    def _checked(self, row: Annotated, reading: Reading) -> tuple[Words, list[Span]]:
        """The words, and the spans in characters of their text."""
        words, spans = row.placed(reading)
        for span, given in zip(spans, row.spans, strict=True):
            if reading.unit == "words" and (0, 0) in span.parts:
                raise ValueError(
                    f"{row.where}: the span {given.parts[0][0]}:{given.parts[-1][1]} is empty or lies beyond the "
                    f"{len(words.offsets)} words. Offsets are read as {reading}, from 0 (see offsets and span_ends)."
                )
        spans = [part for span in spans for part in self._unbroken(span, words.text)]
        if reading.unit != "words":
            return words, given_spans(spans, words.text)
        if not all(span.is_quoted_right(words.text) for span in spans):
            self.warnings.add("in {} text(s) a span covers other words than it quotes", row.where)
        return words, [Span(span.label, span.parts[0][0], span.parts[-1][1]) for span in spans]

    def _unbroken(self, span: Marked, text: str) -> list[Marked]:
        """brat breaks a span at each line end. Only one with words left out between its parts has a gap."""
        runs = span.parts[:1]
        for start, end in span.parts[1:]:
            if text[runs[-1][1] : start].strip():
                runs.append((start, end))
            else:
                runs[-1] = runs[-1][0], max(end, runs[-1][1])
        if len(runs) == 1:
            return [span._replace(parts=runs)]
        if self.reader.gaps is None:
            raise ValueError(
                f"{span.where}: the span has a gap, and a model marks only unbroken runs of words. Set gaps to split "
                "to make a span of each part, or to fill to take in the words between them."
            )
        self.warnings.add(f"{{}} span(s) with a gap were read as gaps={self.reader.gaps} says", span.where)
        return [span._replace(parts=[run]) for run in runs] if self.reader.gaps == "split" else [span]

    def _sentence(self, table: Table, index: int, row: Annotated, words: Words, spans: list[Span]) -> Sentence:
        if self.reader.flat:
            kept = flat_spans(spans, words.text, row.where, self.reader.overlaps)
            if len(kept) < len(spans):
                self.warnings.add("in {} text(s) spans overlap, and only the longest are kept", row.where)
            spans = kept
        pieces, spans = in_words(words.offsets, [span._replace(label=composed(span.label)) for span in spans])
        if is_cut := len(pieces) > len(words.offsets):
            text = "in {} text(s) a span starts or ends inside a word (a model may split words finer)"
            self.warnings.add(text, row.where)
        outside = UNKNOWN if table.values(PARTIAL)[index] else "O"
        own: Record = {"tags": write_tags(spans, len(pieces), "IOB2", outside)} if self.reader.flat else {}
        if words is not row.joined and (is_cut or not row.has_words):
            own[UNSPLIT] = composed(words.text)
        tokens = [words.text[start:end] for start, end in pieces]
        return row_sentence(table, index, tokens, self.used, **own, spans=as_records(spans))
