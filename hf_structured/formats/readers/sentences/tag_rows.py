"""The sentences of a file's tables, whether a row holds one word or a whole sentence."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from ...corpus import Record, composed
from ...io.limits import past_limit
from ...tables.column_names import OTHER_TAG_NAMES, SENTENCE_NAMES, TAG_NAMES
from ...tables.grids import split_at_spaces
from ...tables.table import Column, Table, Tables, cell_text, is_blank, printed_list
from ...text.words import MAX_WORDS
from ...warnings import Place, Warnings
from .base import Sentence
from .layout import has_sentence_rows, id_changes, numbering_columns

Namer = Callable[[list[str], Table, int | None], list[str]]  # tags as written, of a row or of all, to their names

NO_FIELDS: Record = {}
_LONG_SENTENCE = 200
_LANGUAGE = re.compile(r"([a-z]{2,3}(?:-[a-z]+)*|simple):(?!//).+", re.DOTALL)  # WikiANN writes `en:Paris`


def normal_words(words: list[str]) -> list[str]:
    """Composed, and each distinct word held once."""
    return [*map(sys.intern, words if "".join(words).isascii() else map(composed, words))]


def cell_items(cell: Any, where: Place, column: str) -> list[str]:
    """A list, one that a CSV cell holds in print, or text with spaces between the items."""
    if not isinstance(cell, list) or not cell:
        text = cell_text(None if cell == [] else cell, where, f"column {column}")
        if (cell := printed_list(text, where, column)) is None:
            return split_at_spaces(text.replace("\n", " "))
    if set(map(type, cell)) == {str}:
        return cell
    items = (item["text"] if isinstance(item, dict) and "text" in item else item for item in cell)
    return [item if isinstance(item, str) else cell_text(item, where, f"an item of {column}") for item in items]


def _document_column(table: Table, used: set[str | None]) -> str | None:
    return next((column for column in table.documents if column not in used), None)


def row_sentence(table: Table, index: int, words: list[str], tags: list[str], used: set[str | None]) -> Sentence:
    """The sentence of a row, with the row's document and its other fields."""
    if len(words) > MAX_WORDS:
        raise past_limit(table.place(index), "the text", MAX_WORDS, "words")
    column = _document_column(table, used) if table.documents else None
    document = None if column is None or is_blank(name := table.values(column)[index]) else str(name)
    fields = table.fields(index, {*used, "document"} if column == "document" else used)
    return Sentence(words, tags, table.lines[index], table.origin, fields or NO_FIELDS, document)


def sentences_of(
    tables: Tables,
    tokens: str,
    tags: str | None,
    sentence_column: Column,
    warnings: Warnings,
    named: Namer | None = None,
) -> Iterator[Sentence]:
    """Without a tag column, the tags are empty lists and a blank row is kept."""
    first, every = tables
    if not has_sentence_rows(first, tokens, tags):
        return _word_sentences(first, every, tokens, tags, sentence_column, warnings, named)
    return (sentence for table in every for sentence in _row_sentences(table, tokens, tags, warnings, named))


def _row_sentences(
    table: Table, tokens: str, tags: str | None, warnings: Warnings, named: Namer | None
) -> Iterator[Sentence]:
    for index, cell in enumerate(table.values(tokens)):
        where, given = table.place(index), table.values(tags)[index] if tags else None
        if (is_blank(cell) or cell in ([], "[]")) and (is_blank(given) or given in ([], "[]")):
            if tags:
                warnings.add("left out {} blank text(s)", table.place(index))
            else:
                yield row_sentence(table, index, [], [], {tokens})
            continue
        words, labels = cell_items(cell, where, tokens), cell_items(given, where, tags) if tags else []
        if tags and (len(words) != len(labels) or not all(map(str.strip, labels))):
            count = sum(bool(label.strip()) for label in labels)
            raise ValueError(f"{where}: {len(words)} words but {count} tags. Each word needs one tag.")
        labels = named(labels, table, index) if named else labels
        yield row_sentence(table, index, normal_words(words), labels, {tokens, tags})


class _Breaks:
    """Where sentences start, by the rule that the file's first table shows: ids, word numbers or blank lines."""

    def __init__(self, table: Table, sentence_column: Column, taken: set[str | None]) -> None:
        self.ids: list[str] = []  # the columns whose change starts a sentence
        self.restart: tuple[str, object] | None = None  # a column, and the number of a sentence's first word
        self.by_blanks = True
        column = table.find("sentence_column", sentence_column)
        if column is None and table.has_header:
            column = next((c for name in SENTENCE_NAMES for c in table.named([name]) if c not in taken), None)
        taken = taken | {*table.named(TAG_NAMES), *table.named(OTHER_TAG_NAMES)}
        breaks = table.after_blank - {0}
        if column is not None:  # sentences may be numbered afresh in each document
            self.ids, self.by_blanks = [column, *(c for c in table.documents if c != column)], False
        elif table.format == "conllu":
            self.restart = "id", "1"
        elif table.has_header:
            if not breaks and (others := [c for c in table.filled_columns() if c not in taken]):
                raise ValueError(
                    f"{table.name}: nothing says where a sentence ends. Put a blank line after each, or set "
                    f"sentence_column to one of {table.show(others)}."
                )
        elif numbering := [c for c in numbering_columns(table) if c not in taken]:
            numbers = table.values(numbering[0])
            if numbers[0] and ("" in numbers or 2 * len(id_changes(numbers)) <= len(numbers)):
                self.ids = numbering[:1]
            elif not breaks:
                self.restart = numbering[0], numbers[0]
        self.last: dict[str, object] = {}
        self.seen: dict[tuple[str, ...], int] = {}

    def starts(self, table: Table) -> set[int]:
        starts = set(table.after_blank) if self.by_blanks else set()
        if self.restart:
            starts |= {index for index, number in enumerate(table.values(self.restart[0])) if number == self.restart[1]}
        for column in self.ids:
            ids = [self.last.get(column), *table.values(column)]
            starts |= {index - 1 for index in id_changes(ids)}
            self.last[column] = next((value for value in reversed(ids) if not is_blank(value)), None)
        if self.ids and not any(map(is_blank, table.values(self.ids[0]))):
            self._refuse_recurring(table, sorted(starts | (set() if self.seen else {0})))
        return starts

    def _refuse_recurring(self, table: Table, starts: list[int]) -> None:
        for index in starts:
            key = tuple(str(table.values(column)[index]).removesuffix(".0") for column in self.ids)
            is_text = key[0].count(" ") > 1 or not re.search(r"\d", key[0])  # a sentence itself may come twice
            if key in self.seen and index not in table.after_blank and not is_text:
                raise ValueError(
                    f"{table.place(index)}: the sentence ids recur: {key[0]} was on {table.unit} {self.seen[key]} "
                    "already. Restore the rows' order or, if the ids start again in each document, add a column doc_id."
                )
            self.seen[key] = table.lines[index]


def _texts(table: Table, column: str, what: str, may_be_blank: bool) -> list[str]:
    cells = table.values(column)
    if table.records is None and (may_be_blank or "" not in cells):
        return cells
    return ["" if may_be_blank and is_blank(c) else cell_text(c, table.place(i), what) for i, c in enumerate(cells)]


def _sentence_fields(table: Table, starts: set[int], taken: set[str | None]) -> list[str]:
    """The named columns that say something of a sentence: within one, their value is the same or is given once."""
    taken = taken | {"document", "score", *table.named(TAG_NAMES), *table.named(OTHER_TAG_NAMES)}
    if not table.has_header or table.format == "conllu":
        return []
    return [c for c in table.filled_columns() if c not in taken and id_changes(table.values(c)) <= starts]


def _word_sentences(
    first: Table,
    tables: Iterable[Table],
    tokens: str,
    tags: str | None,
    sentence_column: Column,
    warnings: Warnings,
    named: Namer | None,
) -> Iterator[Sentence]:
    breaks = _Breaks(first, sentence_column, {tokens, tags})
    documents = _document_column(first, {tokens, tags})
    whole_file = Place(first.name, "from line", first.lines[0])
    sample = [word for word in _texts(first, tokens, "the word", True) if word]
    has_language = len(sample) > 2 and all(map(_LANGUAGE.fullmatch, sample))
    if has_language:
        text = f"took the language off the front of each word, as of {sample[0]!r}"
        warnings.add(text, whole_file)

    sentence = document = None
    count, has_blanks = 0, False
    columns: list[str] = []  # those that become a sentence's fields
    judged = {tokens, tags}
    for table in tables:
        words = _texts(table, tokens, "the word", True)
        words = normal_words([*map(_without_language, words)] if has_language else words)
        labels = named(_texts(table, tags, "the tag", False), table, None) if tags and named else []
        starts = breaks.starts(table)
        columns += _sentence_fields(table, starts, judged)
        judged |= {*table.filled_columns()}
        has_blanks = has_blanks or "" in words
        origin, lines, notes = table.origin, table.lines, table.notes
        for start, end in pairwise(sorted({0, *starts, len(table)})):
            if sentence is not None and start not in starts:  # it began in the table before
                sentence.tokens.extend(words[start:end])
                sentence.tags.extend(labels[start:end])
                sentence = sentence._replace(lines=[*sentence.word_lines(), *lines[start:end]])
                if len(sentence.tokens) > MAX_WORDS:
                    advice = "Put a blank line after each sentence."
                    raise past_limit(sentence.place(), "the sentence", MAX_WORDS, "words", advice)
                continue
            if sentence is not None:
                yield from _without_blanks(sentence, warnings) if has_blanks else (sentence,)
            fields = NO_FIELDS
            if columns or start in notes:
                fields = {column: table.values(column)[start] for column in columns} | notes.get(start, NO_FIELDS)
                document = fields.pop("document", document)
            if documents and not is_blank(name := table.values(documents)[start]):
                document = str(name)
            parts = words[start:end], labels[start:end], _lines(lines, start, end)
            sentence = Sentence(*parts, origin, fields or NO_FIELDS, document)
            count += 1
    assert sentence is not None
    if count == 1 and len(sentence.tokens) > _LONG_SENTENCE:
        text = f"with no blank lines and no sentence ids, its {len(sentence.tokens)} words are one text"
        warnings.add(text, whole_file)
    yield from _without_blanks(sentence, warnings)


def _without_language(word: str) -> str:
    return word.partition(":")[2] if _LANGUAGE.fullmatch(word) else word


def _lines(lines: list[int], start: int, end: int) -> Sequence[int]:
    is_run = lines[end - 1] - lines[start] == end - 1 - start
    return range(lines[start], lines[end - 1] + 1) if is_run else lines[start:end]


def _without_blanks(sentence: Sentence, warnings: Warnings) -> list[Sentence]:
    if "" not in sentence.tokens:
        return [sentence]
    lines, kept = sentence.word_lines(), [index for index, word in enumerate(sentence.tokens) if word]
    for index in sorted({*range(len(lines))} - {*kept}):
        warnings.add("left out {} blank word(s)", sentence.place(index))
    tokens, tags = ([part[i] for i in kept] if part else [] for part in (sentence.tokens, sentence.tags))
    return [sentence._replace(tokens=tokens, tags=tags, lines=[lines[i] for i in kept])] if kept else []
