"""The sentences of a table with tags: which columns hold what, and whether a row is a word or a whole sentence."""

import re
import sys
from array import array
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import Any

from ..corpus import Record, Row, composed
from ..io.files import past_limit
from ..kinds.conll import is_numeric
from ..schemes import is_foreign, is_open, looks_like_spans, split_tag
from ..tables.column_names import OTHER_TAG_NAMES, SENTENCE_NAMES, TAG_NAMES, TEXT_NAMES, TOKEN_NAMES
from ..tables.grids import split_at_spaces
from ..tables.table import Column, Table, Tables, as_list, cell_text, each_row, has_name, is_blank, printed_list
from ..text.words import MAX_WORDS
from ..warnings import Place, Warnings
from .sentences import Sentence, SentenceReader

NO_FIELDS: Record = {}
_LONG_SENTENCE = 200
_LANGUAGE = re.compile(r"([a-z]{2,3}(?:-[a-z]+)*|simple):(?!//).+", re.DOTALL)  # WikiANN writes `en:Paris`


def choose_columns(table: Table, token_column: Column, tag_column: Column) -> tuple[str, str]:
    tags = table.find("tag_column", tag_column)
    tokens = _choose_tokens(table, token_column, tags)
    tags = tags or ("upos" if table.format == "conllu" else _choose_tags(table, tokens))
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


def holds_span_tags(table: Table, column: str) -> bool:
    return looks_like_spans(tag for cell in table.values(column) for item in as_list(cell) for tag in str(item).split())


def level_columns(table: Table) -> list[str]:
    """The columns of span tags, if they are levels: a chunk column shares no type with one of entities."""
    tags = {column: [str(tag) for cell in table.values(column) for tag in as_list(cell)] for column in table.columns}
    types = {c: {split_tag(tag)[1] for tag in some} - {""} for c, some in tags.items() if looks_like_spans(some)}
    outer = next(iter(types.values()), set())
    return list(types) if len(types) > 1 and all(not found or found & outer for found in types.values()) else []


def _choose_tokens(table: Table, token_column: Column, tags: str | None = None) -> str:
    if table.has_header or token_column is not None:
        usual = TOKEN_NAMES if table.named(TOKEN_NAMES) or not table.named(TEXT_NAMES) else TEXT_NAMES
        return table.choose("token_column", token_column, usual)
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


def _choose_tags(table: Table, tokens: str) -> str:
    if table.has_header:
        if usual := table.prefer("tag_column", None, TAG_NAMES):
            return usual
        if not (named := table.named(OTHER_TAG_NAMES)):
            raise table.missing("tag_column", "tags")
        # A column such as `pos`, unless one with an unknown name holds span tags.
        rest = [column for column in table.columns if column not in (tokens, *named)]
        return table.only("tag_column", named + [column for column in rest if holds_span_tags(table, column)])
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
    return table.only("tag_column", found)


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
    rest = [c for c in filled if c != column]
    others = [c for c in rest if not (is_numeric(table.values(c)) or looks_like_spans(table.values(c)))]
    if others and table.format == "csv":
        raise table.no_input_header("text", "token_column")
    if not holds_running_text(table, column) and any(holds_running_text(table, other) for other in others):
        raise table.ambiguous("token_column", table.columns)
    return column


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


def row_sentence(table: Table, index: int, words: list[str], used: set[str | None], **own: object) -> Sentence:
    """The sentence of a row, with the row's document and the fields that were not `used`."""
    if len(words) > MAX_WORDS:
        raise past_limit(table.place(index), "the text", MAX_WORDS, "words")
    row = {"tokens": normal_words(words), **own}
    column = next((name for name in table.documents if name not in used), None) if table.documents else None
    if column and not is_blank(name := table.values(column)[index]):
        row["document"] = str(name)
    fields = table.fields(index, {*used, "document"} if column == "document" else used)
    return Sentence(row, table.place(index), fields or NO_FIELDS)


def sentences_of(
    file: Tables, tokens: str, tags: str | None, reader: SentenceReader, warnings: Warnings
) -> Iterator[Sentence]:
    """Without a tag column, there are no tags, and a blank row is kept."""
    sample, tables = file
    if not has_sentence_rows(sample, tokens, tags):
        yield from _word_sentences(file, tokens, tags, reader, warnings)
        return
    for table, index in each_row(tables):
        where = table.place(index)
        cell, given = table.values(tokens)[index], table.values(tags)[index] if tags else None
        is_empty = is_blank(cell) or cell in ([], "[]")
        if not tags:
            yield row_sentence(table, index, [] if is_empty else cell_items(cell, where, tokens), {tokens})
        elif is_empty and (is_blank(given) or given in ([], "[]")):
            warnings.add("left out {} blank text(s)", where)
        else:
            words, labels = cell_items(cell, where, tokens), cell_items(given, where, tags)
            if len(words) != len(labels) or not all(map(str.strip, labels)):
                count = sum(bool(label.strip()) for label in labels)
                raise ValueError(f"{where}: {len(words)} words but {count} tags. Each word needs one tag.")
            yield row_sentence(table, index, words, {tokens, tags}, tags=reader.named(labels, table, index, tags))


def _sentence_starts(file: Tables, column: Column, taken: set[str | None]) -> Iterator[tuple[Table, set[int]]]:
    """Each table, and its rows that start a sentence. The first shows the rule: ids, word numbers or blank lines."""
    first, tables = file
    ids: list[str] = []  # the columns whose change starts a sentence
    restart = None  # a column, and the number of a sentence's first word
    column, has_blanks = first.find("sentence_column", column), bool(first.after_blank - {0})
    if column is None and first.has_header:
        column = next((c for name in SENTENCE_NAMES for c in first.named([name]) if c not in taken), None)
    taken = taken | {*first.named(TAG_NAMES), *first.named(OTHER_TAG_NAMES)}
    if column is not None:  # sentences may be numbered afresh in each document
        ids = [column, *(c for c in first.documents if c != column)]
    elif first.format == "conllu":
        restart = "id", "1"
    elif first.has_header:
        if not has_blanks and (others := [c for c in first.filled_columns() if c not in taken]):
            raise ValueError(
                f"{first.name}: nothing says where a sentence ends. Put a blank line after each, or set "
                f"sentence_column to one of {first.show(others)}."
            )
    elif numbering := [c for c in numbering_columns(first) if c not in taken]:
        numbers = first.values(numbering[0])
        if numbers[0] and ("" in numbers or 2 * len(id_changes(numbers)) <= len(numbers)):
            ids = numbering[:1]
        elif not has_blanks:
            restart = numbering[0], numbers[0]

    last, seen = dict[str, object](), dict[tuple[str, ...], int]()
    for table in tables:
        starts = set(table.after_blank) if column is None else set()
        if restart:
            starts |= {index for index, number in enumerate(table.values(restart[0])) if number == restart[1]}
        for name in ids:
            values = [last.get(name), *table.values(name)]
            starts |= {index - 1 for index in id_changes(values)}
            last[name] = next((value for value in reversed(values) if not is_blank(value)), None)
        if ids and not any(map(is_blank, table.values(ids[0]))):
            _refuse_recurring(table, ids, starts | (set() if seen else {0}), seen)
        yield table, starts


def _refuse_recurring(table: Table, ids: list[str], starts: set[int], seen: dict[tuple[str, ...], int]) -> None:
    for index in sorted(starts):
        key = tuple(str(table.values(column)[index]).removesuffix(".0") for column in ids)
        is_text = key[0].count(" ") > 1 or not re.search(r"\d", key[0])  # a sentence itself may come twice
        if key in seen and index not in table.after_blank and not is_text:
            raise ValueError(
                f"{table.place(index)}: the sentence ids recur: {key[0]} was on {table.unit} {seen[key]} already. "
                "Restore the rows' order or, if the ids start again in each document, add a column doc_id."
            )
        seen[key] = table.lines[index]


def _texts(table: Table, column: str, what: str, may_be_blank: bool) -> list[str]:
    cells = table.values(column)
    if table.records is None and (may_be_blank or "" not in cells):
        return cells
    return ["" if may_be_blank and is_blank(c) else cell_text(c, table.place(i), what) for i, c in enumerate(cells)]


def _word_sentences(
    file: Tables, tokens: str, tags: str | None, reader: SentenceReader, warnings: Warnings
) -> Iterator[Sentence]:
    first = file[0]
    documents = next((name for name in first.documents if name not in (tokens, tags)), None)
    whole_file = Place(first.name, "from line", first.lines[0])
    sample = [word for word in _texts(first, tokens, "the word", True) if word]
    if has_language := len(sample) > 2 and all(map(_LANGUAGE.fullmatch, sample)):
        warnings.add(f"took the language off the front of each word, as of {sample[0]!r}", whole_file)

    sentence = document = None
    count = 0
    columns: list[str] = []  # those that become a sentence's fields: within one, their value is the same or given once
    judged = {tokens, tags, "document", "score"}
    for table, starts in _sentence_starts(file, reader.sentence_column, {tokens, tags}):
        words = _texts(table, tokens, "the word", True)
        if has_language:
            words = [word.partition(":")[2] if _LANGUAGE.fullmatch(word) else word for word in words]
        words = normal_words(words)
        labels = reader.named(_texts(table, tags, "the tag", False), table, None, tags) if tags else []
        if table.has_header and first.format != "conllu":
            judged |= {*table.named(TAG_NAMES), *table.named(OTHER_TAG_NAMES)}
            columns += [c for c in table.filled_columns() if c not in judged and id_changes(table.values(c)) <= starts]
            judged |= {*table.filled_columns()}
        weights = table.named(["weight"])
        for start, end in pairwise(sorted({0, *starts, len(table)})):
            if sentence is not None and start not in starts:  # it began in the table before
                sentence.row["tokens"] += words[start:end]
                sentence.row.get("tags", []).extend(labels[start:end])
                joined = {c: _weight(as_list(sentence.fields.get(c)) + table.values(c)[start:end]) for c in weights}
                lines = [*sentence.lines, *table.lines[start:end]]
                sentence = sentence._replace(fields=sentence.fields | joined, lines=lines)
                if len(sentence.lines) > MAX_WORDS:
                    advice = "Put a blank line after each sentence."
                    raise past_limit(sentence.start, "the sentence", MAX_WORDS, "words", advice)
                continue
            if sentence is not None:
                yield from _without_blanks(sentence, warnings)
            fields = NO_FIELDS
            if columns or weights or start in table.notes:
                fields = {column: table.values(column)[start] for column in columns} | table.notes.get(start, NO_FIELDS)
                fields |= {column: _weight(table.values(column)[start:end]) for column in weights}
                document = fields.pop("document", document)
            if documents and not is_blank(name := table.values(documents)[start]):
                document = str(name)
            row: Row = {"tokens": words[start:end], "tags": labels[start:end]} if tags else {"tokens": words[start:end]}
            row |= {} if document is None else {"document": document}
            sentence = Sentence(row, table.place(start), fields or NO_FIELDS, array("I", table.lines[start:end]))
            count += 1
    assert sentence is not None
    if count == 1 and len(sentence.lines) > _LONG_SENTENCE:
        text = f"with no blank lines and no sentence ids, its {len(sentence.lines)} words are one text"
        warnings.add(text, whole_file)
    yield from _without_blanks(sentence, warnings)


def _weight(cells: list[object]) -> object:
    """A sentence's, from any of its words. Several stay a list, which training refuses."""
    given = [*{str(cell).removesuffix(".0"): cell for cell in cells if not is_blank(cell)}.values()]
    return given[0] if len(given) == 1 else given or None


def _without_blanks(sentence: Sentence, warnings: Warnings) -> list[Sentence]:
    if "" not in (words := sentence.row["tokens"]):
        return [sentence]
    for index in (index for index, word in enumerate(words) if not word):
        warnings.add("left out {} blank word(s)", sentence.place(index))
    row = sentence.row | {key: [*compress(sentence.row[key], words)] for key in sentence.row.keys() - {"document"}}
    lines = [*compress(sentence.lines, words)]
    return [Sentence(row, sentence.start._replace(line=lines[0]), sentence.fields, lines)] if lines else []
