"""The words and tags of a table, whether a row holds one word or a whole sentence."""

import ast
import json
import logging
import re
from itertools import pairwise
from typing import Any

from .files import split_at_spaces
from .gold import Sentence, looks_like_spans
from .kinds.conll import is_numeric
from .kinds.conllu import FIELDS as CONLLU_FIELDS
from .tables import Column, Table, as_list, cell_text

logger = logging.getLogger(__name__)

TOKEN_NAMES = ("tokens", "token", "words", "word", "form")
TEXT_NAMES = ("text", "sentence")
TAG_NAMES = ("tags", "tag", "ner_tags", "ner_tag", "ner", "labels", "label")
OTHER_TAG_NAMES = ("pos", "pos_tags", "pos_tag", "upos", "xpos", "chunk", "chunk_tags", "slots", "entity", "bio", "iob")
SENTENCE_NAMES = ("sentence_id", "sent_id", "sentence", "sent", "sentence_idx", "sentence_no", "sentence_number")

_DOCUMENT_NAMES = ("doc_id", "document_id", "doc", "document")

_LONG_SENTENCE = 200
_PRINTED_LIST = re.compile(r"""\[(['"].*['"]|[-\d\s,]*\d)\]""", re.DOTALL)
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+""")


def choose_columns(table: Table, token_column: Column, tag_column: Column) -> tuple[str, str]:
    tags = table.find("tag_column", tag_column)
    tokens = _choose_tokens(table, token_column, tags)
    if tags is None and is_conllu(table):
        tags = "upos"
    elif tags is None and table.has_header:
        tags = table.find("tag_column", None, TAG_NAMES[:1]) or table.find("tag_column", None, TAG_NAMES)
        tags = tags or _other_tags(table, tokens)
    elif tags is None:
        tags = _guess_tags(table, tokens)
    if tags == tokens:
        raise ValueError(f"{table.name}: column {tags} cannot be both words and tags. Set token_column and tag_column.")
    if all(row.get(tags) == "_" for row in table.rows):
        raise ValueError(f"{table.name}: column {tags} holds only '_'. Set tag_column to one of {table.show()}.")
    return tokens, tags


def _other_tags(table: Table, tokens: str) -> str:
    """A column such as `pos`, unless one with an unknown name holds span tags."""
    named = table.named(OTHER_TAG_NAMES)
    if not named:
        raise table.missing("tag_column", "tags")
    rest = [column for column in table.columns if column not in (tokens, *named)]
    found = named + [c for c in rest if looks_like_spans(str(tag) for cell in table.values(c) for tag in as_list(cell))]
    if len(found) > 1:
        raise table.ambiguous("tag_column", found)
    return found[0]


def choose_input(table: Table, token_column: Column) -> str:
    """The words or the text, in a table that may have no tags."""
    if token_column is None and not table.has_header and len(table.columns) == 2:
        if is_numeric(table.values("1")):
            return "2"
        if holds_running_text(table, "2") and not holds_running_text(table, "1"):
            raise table.ambiguous("token_column", table.columns)
    return _choose_tokens(table, token_column)


def is_conllu(table: Table) -> bool:
    return table.columns[: len(CONLLU_FIELDS)] == CONLLU_FIELDS


def _choose_tokens(table: Table, token_column: Column, tags: str | None = None) -> str:
    if table.has_header or token_column is not None:
        return table.find("token_column", token_column, TOKEN_NAMES) or _text_column(table)
    others = [column for column in table.columns[len(_numbering(table)) :] if column != tags] or table.columns
    column = next((column for column in others if not looks_like_spans(table.values(column))), others[0])
    if len(table.columns) > 2 and 2 * (len(_id_changes(table.values(column))) + 1) < len(table.rows):
        raise ValueError(
            f"{table.name}: column {column} repeats like an id, not like words. Set token_column (and sentence_column, "
            f"if no blank lines part the sentences) to one of {table.show()}."
        )
    return column


def _text_column(table: Table) -> str:
    column = table.find("token_column", None, TEXT_NAMES[:1]) or table.find("token_column", None, TEXT_NAMES)
    if column is None:
        raise table.missing("token_column", "tokens")
    return column


def _numbering(table: Table) -> list[str]:
    """The columns before the words, in a file with no header, that number sentences or words."""
    filled = table.filled_columns()
    count = next((i for i, column in enumerate(filled[:-2]) if not is_numeric(table.values(column))), len(filled[:-2]))
    return filled[:count]


def _guess_tags(table: Table, tokens: str) -> str:
    taken = {tokens, *_numbering(table)}
    others = [column for column in table.filled_columns() if column not in taken]
    if not others:
        raise ValueError(
            f"{table.name} has words but no column of tags. Put a TAB or a space between each word and its tag, or "
            "name the file that holds the tags as the target file."
        )
    # A column with one value throughout is a filler, unless it says that there are no entities.
    labels = {column: set(table.values(column)) for column in others}
    varied = [column for column in others if len(labels[column]) > 1 or labels[column] == {"O"}] or others
    found = [column for column in varied if looks_like_spans(table.values(column))] or varied
    if all(labels[column] == {"O"} for column in found):
        found = varied
    if len(found) > 1:
        raise table.ambiguous("tag_column", found)
    return found[0]


def holds_running_text(table: Table, column: str) -> bool:
    """Whether a column has whole texts that nobody has split into words."""
    cells = table.values(column)
    if column in table.named(TOKEN_NAMES) or any(isinstance(cell, list) for cell in cells):
        return False
    is_named = column in table.named(TEXT_NAMES) and not table.named(SENTENCE_NAMES[:2])
    return is_named or 2 * sum(" " in str(cell) for cell in cells) > len(cells)


def table_sentences(table: Table, tokens: str, tags: str | None, sentence_column: Column) -> list[Sentence]:
    """The sentences of a table; without a tag column, their tags are empty lists."""
    if _has_sentence_rows(table, tokens, tags):
        return [_row_sentence(table, index, tokens, tags) for index in range(len(table.rows))]

    def cells(column: str | None, what: str) -> list[str]:
        return [] if column is None else [
            value if isinstance(value, str) and value else cell_text(value, table.where(index), what)
            for index, value in enumerate(table.values(column))
        ]  # fmt: skip

    words, labels = cells(tokens, "the word"), cells(tags, "the tag")
    starts = _sentence_starts(table, sentence_column, {tokens, tags})
    if not starts and len(words) > _LONG_SENTENCE:
        logger.warning(f"{table.name} has no blank lines and no sentence ids, so its {len(words)} words are one text.")
    return [
        Sentence(words[start:end], labels[start:end], table.lines[start:end])
        for start, end in pairwise(sorted({0, *starts, len(words)}))
    ]


def _has_sentence_rows(table: Table, tokens: str, tags: str | None) -> bool:
    cells = table.values(tags or tokens)
    if any(isinstance(cell, list) for cell in cells):
        return True
    several = sum(isinstance(cell, str) and (" " in cell or (cell[:1] == "[" and cell[-1] == "]")) for cell in cells)
    if 2 * several < len(cells):
        return tokens in table.named(TEXT_NAMES) and 2 * sum(" " in str(c) for c in table.values(tokens)) > len(cells)
    # Tags such as `B-first name` hold spaces too, but then the words do not.
    return any(isinstance(cell, list) or " " in str(cell) or "[" in str(cell) for cell in table.values(tokens))


def _row_sentence(table: Table, index: int, tokens: str, tags: str | None) -> Sentence:
    where, row = table.where(index), table.rows[index]
    words = _items(row.get(tokens), where, tokens)
    labels = [] if tags is None else [label.strip() for label in _items(row.get(tags), where, tags)]
    if tags is not None and (len(words) != len(labels) or "" in labels):
        raise ValueError(f"{where}: {len(words)} words but {sum(map(bool, labels))} tags. Each word needs one tag.")
    return Sentence(words, labels, [table.lines[index]] * len(words))


def _items(cell: Any, where: str, column: str) -> list[str]:
    """A list; or text with spaces between the items; or a list as JSON, Python or NumPy prints it in a CSV cell."""
    if not isinstance(cell, list) or not cell:
        text = cell_text(None if cell == [] else cell, where, f"column {column}")
        if not _PRINTED_LIST.fullmatch(text):
            return split_at_spaces(text.replace("\n", " "))
        try:
            cell = json.loads(text, parse_float=str)
        except json.JSONDecodeError:
            try:
                cell = [ast.literal_eval(item) for item in _ITEM.findall(text)]
            except (SyntaxError, ValueError):
                raise ValueError(f"{where}: column {column} holds a broken list: {text[:60]}.") from None
    items = (item["text"] if isinstance(item, dict) and "text" in item else item for item in cell)
    return [item if isinstance(item, str) else cell_text(item, where, f"an item of {column}") for item in items]


def _sentence_starts(table: Table, sentence_column: Column, taken: set[str | None]) -> set[int]:
    """By the sentence ids, or else by blank lines."""
    breaks = table.after_blank - {0, len(table.rows)}
    column = table.find("sentence_column", sentence_column)
    if column is None and table.has_header:
        column = next((c for name in SENTENCE_NAMES for c in table.named([name]) if c not in taken), None)
    if column is not None:
        # Sentences may be numbered afresh in each document.
        return {index for ids in (column, *table.named(_DOCUMENT_NAMES)) for index in _id_changes(table.values(ids))}
    taken = taken | {*table.named(TAG_NAMES), *table.named(OTHER_TAG_NAMES)}
    others = [column for column in table.filled_columns() if column not in taken]
    if is_conllu(table):
        return breaks | {index for index, number in enumerate(table.values("id")) if number == "1"}
    if table.has_header and others and not breaks:
        raise ValueError(
            f"{table.name}: nothing says where a sentence ends. Put a blank line after each, or set sentence_column "
            f"to one of {table.show(others)}."
        )
    numbering = [] if table.has_header else [column for column in _numbering(table) if column not in taken]
    if not numbering:
        return breaks
    numbers = table.values(numbering[0])
    if numbers[0] and ("" in numbers or 2 * len(_id_changes(numbers)) <= len(numbers)):
        return breaks | _id_changes(numbers)
    return breaks or {index for index, number in enumerate(numbers) if number == numbers[0]}


def _id_changes(ids: list[Any]) -> set[int]:
    """An id may stand on every row of its sentence or only on the first."""
    given = [(index, str(value).removesuffix(".0")) for index, value in enumerate(ids) if value not in (None, "")]
    return {index for (_, before), (index, value) in pairwise(given) if value != before}
