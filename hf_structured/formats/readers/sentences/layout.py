"""Which of a table's columns hold the words and the tags, and whether a row is a word or a sentence."""

from collections.abc import Sequence
from itertools import pairwise

from ...kinds.conll import is_numeric
from ...schemes import is_foreign, is_open, looks_like_spans, split_tag
from ...tables.column_names import OTHER_TAG_NAMES, SENTENCE_NAMES, TAG_NAMES, TEXT_NAMES, TOKEN_NAMES
from ...tables.table import Column, Table, as_list, has_name


def choose_columns(table: Table, token_column: Column, tag_column: Column) -> tuple[str, str]:
    tags = table.find("tag_column", tag_column)
    tokens = _choose_tokens(table, token_column, tags)
    if tags is None and table.format == "conllu":
        tags = "upos"
    elif tags is None and table.has_header:
        tags = table.prefer("tag_column", None, TAG_NAMES) or _other_tags(table, tokens)
    elif tags is None:
        tags = _guess_tags(table, tokens)
    if tags == tokens:
        raise ValueError(f"{table.name}: column {tags} cannot be both words and tags. Set token_column and tag_column.")
    if all(cell == "_" for cell in table.values(tags)):
        raise ValueError(f"{table.name}: column {tags} holds only '_'. Set tag_column to one of {table.show()}.")
    if token_column is None or tag_column is None:
        _doubt_first_row(table, tokens, tags)
    return tokens, tags


def _doubt_first_row(table: Table, tokens: str, tags: str) -> None:
    """An unknown header would be a word with a tag of its own, which looks unlike the others."""
    if table.has_header or len(labels := table.values(tags)) < 3:
        return
    tag, word = labels[0], table.values(tokens)[0]
    is_unlike = has_name([word], None, TOKEN_NAMES) or "".join(set(labels[1:])).isupper() != tag.isupper()
    is_like_a_name = is_foreign(tag) and tag[:1].isalpha() and not is_open(tag)
    if is_like_a_name and labels.count(tag) == 1 and (is_unlike or table.format in ("csv", "xlsx")):
        raise ValueError(
            f"{table.place(0)}: {[word, tag]} may be a header. If so, set token_column and tag_column to these names; "
            "if it is a word with its tag, to their numbers."
        )


def level_columns(table: Table) -> list[str]:
    """The columns of span tags, if they are levels: a chunk column shares no type with one of entities."""
    tags = {column: [str(tag) for cell in table.values(column) for tag in as_list(cell)] for column in table.columns}
    types = {c: {split_tag(tag)[1] for tag in some} - {""} for c, some in tags.items() if looks_like_spans(some)}
    outer = next(iter(types.values()), set())
    return list(types) if len(types) > 1 and all(not found or found & outer for found in types.values()) else []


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


def _choose_tokens(table: Table, token_column: Column, tags: str | None = None) -> str:
    if table.has_header or token_column is not None:
        column = table.prefer("token_column", token_column, TOKEN_NAMES)
        column = column or table.prefer("token_column", None, TEXT_NAMES)
        if column is None:
            raise table.missing("token_column", "tokens")
        return column
    others = [column for column in table.columns[len(numbering_columns(table)) :] if column != tags] or table.columns
    column = next((column for column in others if not looks_like_spans(table.values(column))), others[0])
    if len(table.columns) > 2 and 2 * (len(id_changes(table.values(column))) + 1) < len(table):
        raise ValueError(
            f"{table.name}: column {column} repeats like an id, not like words. Set token_column (and sentence_column, "
            f"if no blank lines part the sentences) to one of {table.show()}."
        )
    return column


def numbering_columns(table: Table) -> list[str]:
    """The columns before the words, in a file with no header, that number sentences or words."""
    filled = table.filled_columns()
    count = next((i for i, column in enumerate(filled[:-2]) if not is_numeric(table.values(column))), len(filled[:-2]))
    return filled[:count]


def _guess_tags(table: Table, tokens: str) -> str:
    taken = {tokens, *numbering_columns(table)}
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


def has_sentence_rows(table: Table, tokens: str, tags: str | None) -> bool:
    cells = table.values(tags or tokens)
    if any(isinstance(cell, list) for cell in cells):
        return True
    several = sum(isinstance(cell, str) and (" " in cell or (cell[:1] == "[" and cell[-1] == "]")) for cell in cells)
    if 2 * several < len(cells):
        return tokens in table.named(TEXT_NAMES) and 2 * sum(" " in str(c) for c in table.values(tokens)) > len(cells)
    # Tags such as `B-first name` hold spaces too, but then the words do not.
    return any(isinstance(cell, list) or " " in str(cell) or "[" in str(cell) for cell in table.values(tokens))


def id_changes(ids: Sequence[object]) -> set[int]:
    """An id may stand on every row of its sentence or only on the first."""
    given = [(index, str(value).removesuffix(".0")) for index, value in enumerate(ids) if value not in (None, "")]
    return {index for (_, before), (index, value) in pairwise(given) if value != before}


def choose_input(table: Table, token_column: Column) -> str:
    """The words or the text, in a table that may have no tags. A guess that could lose text is not made."""
    if token_column is not None or table.has_header:
        return _choose_tokens(table, token_column)
    filled = table.filled_columns()
    if len(filled) == 2 and is_numeric(table.values(filled[0])):
        return filled[1]
    column = _choose_tokens(table, None)
    others = [
        c for c in filled if c != column and not (is_numeric(table.values(c)) or looks_like_spans(table.values(c)))
    ]
    if others and table.format == "csv":
        raise ValueError(
            f"{table.name} has no header that names the text. If each line is one text, set input_format to txt; "
            f"else set token_column to one of {table.show()}."
        )
    if not holds_running_text(table, column) and any(holds_running_text(table, other) for other in others):
        raise table.ambiguous("token_column", table.columns)
    return column
