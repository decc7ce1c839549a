"""Readers of inputs that need no answers. They give a file in pieces, so that its size does not matter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..base import Wanted
from ..corpus import Corpus, Origin, Record, Rows, beside, composed
from ..io.files import File, Paths
from ..registry import Tables, listed, read_tables
from ..tables.column_names import (
    CLASSIFIED_NAMES,
    OTHER_SOURCE_NAMES,
    SOURCE_NAMES,
    SPAN_NAMES,
    TAG_NAMES,
    TEXT_NAMES,
    TOKEN_NAMES,
)
from ..tables.grids import split_at_spaces
from ..tables.layout import choose_input, holds_running_text
from ..tables.sentences import cell_items, normal_words, row_sentence, sentences_of
from ..tables.span_rows import given_words
from ..tables.table import Column, Table, cell_text, has_name, is_blank
from ..text.words import check_size, split_text
from .gold_tags import Sentence, document_key
from .labelled import labels_wanted
from .pairs import find_source, pairs_wanted
from .prompts import prompt_columns, prompt_row
from .tagged import header_test

PIECE_ROWS, PIECE_SIZE = 2000, 200_000  # a piece ends at this many rows, or words; but not inside a document
_ANSWERS = (*TAG_NAMES, *SPAN_NAMES, "relations")  # relations join the input's spans, and not the model's

Input = tuple[Record, int, Record, Origin]  # a row, its line and its other fields


@contextmanager
def _placed(where: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _pieces(
    paths: Paths,
    wanted: Wanted,
    format: str | None,
    encoding: str,
    read: Callable[[File, str | None, bool], Iterator[Input]],
) -> Iterator[Corpus]:
    files = listed(paths, encoding)
    several = len(files) > 1 or (files[0][0].name not in (str(paths), "standard input") and files[0][0].stem != "seq")
    rows, size, document = Rows(), 0, None
    while files:
        file, kind = files.pop(0)
        for row, line, fields, origin in read(file, format or kind, several):
            is_full = len(rows.corpus.rows) >= PIECE_ROWS or size >= PIECE_SIZE
            if is_full and (document is None or row.get("document") != document or size >= 10 * PIECE_SIZE):
                yield rows.done(several)
                rows, size = Rows(), 0
            rows.add(row, line, fields, origin)
            size += len(row["tokens"]) if "tokens" in row else len(str(row)) // 6
            document = row.get("document")
    wanted.warnings.warn()
    yield rows.done(several)


def token_inputs(
    path: Paths,
    *,
    token_column: Column = None,
    sentence_column: Column = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Iterator[Corpus]:
    """Rows of `tokens`, from the formats of `read_tagged` with or without tags, or from a text on each line.

    Where the file has running text, a row also holds that `text`; and if it has both, the words' `offsets` in it.
    """
    names = TOKEN_NAMES + TEXT_NAMES
    wanted = Wanted(header_test(token_column, None), True, input_column=token_column)
    wanted.names_input = lambda cells: has_name(cells, token_column, names)

    def read(file: File, kind: str | None, several: bool) -> Iterator[Input]:
        is_aligned = (file.stem, file.suffix) == ("seq", ".in") and not kind
        tables = read_tables(file, wanted, "txt" if is_aligned else kind)
        for row, sentence in _token_rows(tables, is_aligned, sentence_column, wanted):
            line, origin = sentence.word_lines()[0], sentence.origin
            with _placed(f"{origin.file}, {origin.unit} {line}"):
                check_size(words=len(sentence.tokens))
                row = {"tokens": sentence.tokens or normal_words(split_text(row.get("text", "")).tokens), **row}
            # Answers in the input must not be taken for the model's when the output is read.
            answers = [key for key, value in sentence.fields.items() if isinstance(value, list) and key in _ANSWERS]
            yield (
                row | document_key(sentence.document, origin, several),
                line,
                beside({}, sentence.fields, answers),
                origin,
            )

    return _pieces(path, wanted, format, encoding, read)


def _token_rows(
    tables: Tables, is_aligned: bool, sentence_column: Column, wanted: Wanted
) -> Iterator[tuple[Record, Sentence]]:
    first, every = tables
    column = choose_input(first, wanted.input_column)
    texts = next(iter(first.named(TEXT_NAMES[:1])), None)
    has_both = texts is not None and texts != column and any(isinstance(c, list) for c in first.values(column))
    every = (_check_input_field(one, column, TOKEN_NAMES + TEXT_NAMES, texts if has_both else None) for one in every)
    if not (is_aligned or has_both or holds_running_text(first, column)):
        yield from (
            ({}, sentence) for sentence in sentences_of((first, every), column, None, sentence_column, wanted.warnings)
        )
        return
    for table in every:
        for index, cell in enumerate(table.values(column)):
            where = table.where(index)
            if is_aligned:
                yield {}, row_sentence(table, index, normal_words(split_at_spaces(cell)), [], {column})
            elif not has_both:
                yield {"text": _text(cell, where, column)}, row_sentence(table, index, [], [], {column})
            elif (
                offsets := given_words(cell, text := _text(table.values(str(texts))[index], where, "text"))
            ) is not None:
                words = normal_words([text[start:end] for start, end in offsets])
                yield {"text": text, "offsets": offsets}, row_sentence(table, index, words, [], {column, texts})
            elif is_blank(cell) or all(isinstance(item, dict) and "text" not in item for item in cell):
                yield {"text": text}, row_sentence(table, index, [], [], {column, texts})
            else:
                yield {}, row_sentence(table, index, normal_words(cell_items(cell, where, column)), [], {column})


def _check_input_field(table: Table, column: str, names: tuple[str, ...], fallback: str | None = None) -> Table:
    """A record that has its input under another name must not be answered as a blank text."""
    for other in table.named(names) if table.records else ():
        for index, row in enumerate(table.flat):
            if column not in row and fallback not in row and row.get(other):
                raise ValueError(
                    f"{table.where(index)}: there is a field {other}, but no {column} as in other rows. Use one name."
                )
    return table


def _text(cell: object, where: str, column: str) -> str:
    """A blank text gets an empty answer."""
    return cell if isinstance(cell, str) else "" if is_blank(cell) else cell_text(cell, where, f"column {column}")


def source_inputs(
    path: Paths,
    *,
    source_column: Column = None,
    key: str = "source",
    keep_messages: bool = False,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Iterator[Corpus]:
    """A row with a text under `key`, for each row of a table or each line of plain text that is not blank.

    With `keep_messages`, a chat gives `messages`, without the last answer, and a prompt gives `prompt`.
    """
    option, names = f"{key}_column", SOURCE_NAMES + OTHER_SOURCE_NAMES + CLASSIFIED_NAMES
    wanted = (
        pairs_wanted(source_column, None, messages=keep_messages)
        if key == "source"
        else labels_wanted(source_column, None)
    )
    wanted.names_input = lambda cells: has_name(cells, source_column, names)

    def read(file: File, kind: str | None, several: bool) -> Iterator[Input]:
        first, tables = read_tables(file, wanted, kind)
        columns = prompt_columns(first, wanted) if keep_messages else {}
        source = "" if columns else _source_column(first, option, source_column, key)
        for table in tables:
            _check_input_field(table, next(iter(columns.values()), source), names)
            for index, line in enumerate(table.lines):
                if columns and not is_blank(table.values(next(iter(columns.values())))[index]):
                    row = prompt_row(table, index, columns)
                else:
                    text = "" if columns else _text(table.values(source)[index], table.where(index), source)
                    with _placed(table.where(index)):
                        check_size(characters=len(text))
                    row = {"prompt" if columns else key: composed(text.strip())}
                yield row, line, table.fields(index, {source, *columns.values()}), table.origin

    return _pieces(path, wanted, format, encoding, read)


def _source_column(table: Table, option: str, value: Column, key: str) -> str:
    filled = table.filled_columns() or table.columns
    if value is None and len(filled) == 1:
        return filled[0]
    if value is None and not table.has_header:
        if table.format == "csv":
            raise ValueError(
                f"{table.name} has no header that names the {key}. If each line is one text, set input_format to txt; "
                f"else set {option} to one of {table.show()}."
            )
        if all(text.isdecimal() for text in table.values(filled[0])):
            raise table.ambiguous(option, table.columns)  # the numbers may be ids
        return filled[0]
    column = table.find(option, value, [key]) or (key != "source" and table.find(option, None, CLASSIFIED_NAMES))
    if not (column := column or find_source(table, option, None)):
        raise table.missing(option, key)
    return column
