"""Readers of inputs that need no answers. They give a file in pieces, so that its size does not matter."""

from collections.abc import Callable, Iterator
from typing import Any

from ..base import Wanted
from ..corpus import Corpus, beside, composed
from ..io.files import Paths, check_text
from ..registry import file_tables, listed
from ..spans.offsets import UNITS
from ..tables import column_names as names
from ..tables.table import Column, Table, Tables, cell_text, each_row, has_name, is_blank
from ..text.words import Words, split_text
from ..warnings import errors_at
from .base import Reader, finished
from .labelled import LabelledReader
from .pairs import PairReader, PromptReader, find_source, prompt_columns, prompt_row
from .sentences import Sentence
from .span_rows import given_words
from .tag_rows import cell_items, choose_input, holds_running_text, row_sentence, sentences_of
from .tagged import TaggedReader

PIECE_ROWS, PIECE_SIZE = 500, 200_000  # a piece ends at this many rows, or words; but not inside a document
_ANSWERS = (*names.TAG_NAMES, *names.SPAN_NAMES, "relations")  # relations join the input's spans, not the model's
_WORD_NAMES = names.TOKEN_NAMES + names.TEXT_NAMES
_SOURCE_NAMES = names.SOURCE_NAMES + names.OTHER_SOURCE_NAMES + names.CLASSIFIED_NAMES

Inputs = Callable[[Tables], Iterator[Sentence]]  # those of one file


def _pieces(paths: Paths, reader: Reader, wanted: Wanted, inputs: Inputs) -> Iterator[Corpus]:
    files = listed(paths, reader.encoding)
    is_named = files[0].is_piped or files[0].name == str(paths) or files[0].stem == "seq"
    several = len(files) > 1 or not is_named
    piece, size, document = Corpus([], []), 0, None
    for file in file_tables(files, wanted, reader.format):
        for row, place, fields, _ in inputs(file):
            is_full = len(piece.rows) >= PIECE_ROWS or size >= PIECE_SIZE
            if is_full and (document is None or row.get("document") != document or size >= 10 * PIECE_SIZE):
                yield finished(piece, wanted, several)
                piece, size = Corpus([], []), 0
            piece.append(row, place, fields)
            size += len(row["tokens"]) if "tokens" in row else len(str(row)) // 6
            document = row.get("document")
    wanted.warnings.warn()
    yield finished(piece, wanted, several)


def token_inputs(path: Paths, *, token_column: Column = None, **options: Any) -> Iterator[Corpus]:
    """Rows of `tokens`, from the formats of `read_tagged` with or without tags, or from a text on each line.

    Where the file has running text, a row also holds that `text`; and if it has both, the words' `offsets` in it.
    The other options are `sentence_column`, `format` and `encoding`.
    """
    reader = TaggedReader(token_column=token_column, **options)
    wanted = reader.wanted()
    wanted.input_column = token_column
    wanted.names_input = lambda cells: has_name(cells, token_column, _WORD_NAMES)

    def inputs(file: Tables) -> Iterator[Sentence]:
        sample, tables = file
        column = choose_input(sample, token_column)
        has_lists = any(isinstance(cell, list) for cell in sample.values(column))
        texts = next((name for name in sample.named(["text"])[:1] if has_lists and name != column), None)
        tables = (_check_input_field(table, column, _WORD_NAMES, texts) for table in tables)
        if texts or holds_running_text(sample, column):
            sentences: Iterator[Sentence] = (_with_text(*row, column, texts) for row in each_row(tables))
        else:
            sentences = sentences_of((sample, tables), column, None, reader, wanted.warnings)
        for row, place, fields, _ in sentences:
            # The input's answers, and what their offsets count, must not pass for the model's when the output is read.
            answers = [key for key, value in fields.items() if isinstance(value, list) and key in _ANSWERS]
            answers += ["offsets"] if fields.get("offsets") in UNITS else []
            yield Sentence(row, place, beside({}, fields, answers))

    return _pieces(path, reader, wanted, inputs)


def _with_text(table: Table, index: int, column: str, texts: str | None) -> Sentence:
    """The `column` holds running text, unless `texts` does and it holds the words."""
    cell, text = table.values(column)[index] if texts else "", _text(table, index, texts or column)
    offsets, place = given_words(cell, text), table.place(index)
    if offsets is None and not (is_blank(cell) or all(isinstance(one, dict) and "text" not in one for one in cell)):
        return row_sentence(table, index, cell_items(cell, place, column), {column})
    with errors_at(place):
        words = Words(text, offsets) if offsets else split_text(text)
    placed = {} if offsets is None else {"offsets": offsets}
    return row_sentence(table, index, words.tokens, {column, texts}, text=text, **placed)


def _check_input_field(table: Table, column: str, usual: tuple[str, ...], fallback: str | None = None) -> Table:
    """A record that has its input under another name must not be answered as a blank text."""
    for other in table.named(usual) if table.records else ():
        for index, row in enumerate(table.flat):
            if column not in row and fallback not in row and row.get(other):
                raise ValueError(
                    f"{table.place(index)}: there is a field {other}, but no {column} as in other rows. Use one name."
                )
    return table


def _text(table: Table, index: int, column: str) -> str:
    """A blank text gets an empty answer."""
    if isinstance(cell := table.values(column)[index], str):
        return cell
    return "" if is_blank(cell) else cell_text(cell, table.place(index), f"column {column}")


def source_inputs(
    path: Paths, *, source_column: Column = None, key: str = "source", keep_messages: bool = False, **options: str
) -> Iterator[Corpus]:
    """A row with a text under `key`, for each row of a table or each line of plain text that is not blank.

    With `keep_messages`, a chat gives `messages`, without the last answer, and a prompt gives `prompt`. The other
    options are `format` and `encoding`.
    """
    reader: Reader = LabelledReader(text_column=source_column, **options)
    if key == "source":
        kind = PromptReader if keep_messages else PairReader
        reader = kind(source_column=source_column, **options)
    wanted = reader.wanted()
    wanted.names_input = lambda cells: has_name(cells, source_column, _SOURCE_NAMES)

    def inputs(file: Tables) -> Iterator[Sentence]:
        sample, tables = file
        prompts = prompt_columns(sample, wanted) if keep_messages else {}
        column = next(iter(prompts.values())) if prompts else _source_column(sample, source_column, key)
        for table, index in each_row(_check_input_field(table, column, _SOURCE_NAMES) for table in tables):
            if prompts:
                row = {"prompt": ""} if is_blank(table.values(column)[index]) else prompt_row(table, index, prompts)
            else:
                row = {key: composed(check_text(_text(table, index, column), table.place(index)).strip())}
            yield Sentence(row, table.place(index), table.fields(index, {column}))

    return _pieces(path, reader, wanted, inputs)


def _source_column(table: Table, value: Column, key: str) -> str:
    option = f"{key}_column"
    filled = table.filled_columns() or table.columns
    if value is None and len(filled) == 1:
        return filled[0]
    if value is None and not table.has_header:
        if table.format == "csv":
            raise table.no_input_header(key, option)
        if all(text.isdecimal() for text in table.values(filled[0])):
            raise table.ambiguous(option, table.columns)  # the numbers may be ids
        return filled[0]
    own = key != "source" and (table.find(option, value, [key]) or table.find(option, None, names.CLASSIFIED_NAMES))
    if not (column := own or find_source(table, option, value)):
        raise table.missing(option, key)
    return column
