"""Readers of tagged text."""

from pathlib import Path
from typing import Any

from . import files
from . import sentences as columns
from .annotations import SPAN_NAMES, holds_spans, parse_span_cells, span_sentences
from .base import Wanted
from .corpus import Corpus, composed
from .gold import Sentence, gold_corpus
from .registry import read_table
from .schemes import is_span_tag
from .sentences import OTHER_TAG_NAMES, SENTENCE_NAMES, TAG_NAMES, TEXT_NAMES, TOKEN_NAMES
from .tables import Column, HeaderTest, Table, cell_text, dataset_table, has_name, is_name
from .word_breaks import word_offsets


def load_tagged(path: str | Path, tag_column: int | str | None = None, **options: Any) -> Any:
    """A `datasets.Dataset` with `tokens` and `tags`, span tags in IOB2. The options are those of `read_tagged`."""
    return read_tagged(path, tag_column, **options).to_dataset()


def read_tagged(
    path: str | Path,
    tag_column: int | str | None = None,
    *,
    target_path: str | Path | None = None,
    token_column: int | str | None = None,
    sentence_column: int | str | None = None,
    tag_names: list[str] | None = None,
    scheme: str | None = None,
    partial_labels: bool = False,
    encoding: str = "utf-8",
) -> Corpus:
    """Rows of `tokens` and `tags`, with span tags repaired and in IOB2.

    Reads column files, CoNLL-U, CSV, JSON, JSON Lines, Parquet, character spans and aligned files.

    Args:
        path: The file; for aligned files `seq.in` or its folder.
        tag_column: The tags' or spans' column, by name or counted from 1.
        target_path: A file with a line of tags for each line of `path`.
        token_column: The words' column, or the text's for character spans.
        sentence_column: The column of sentence ids, where each row is a word.
        tag_names: The names of numbered tags, from 0 on.
        scheme: The scheme that the file is written in. By default it is read from the tags.
        partial_labels: Lets a tag be `?` (unknown) or `A|B` (one of these). Such rows are kept as written.
        encoding: The text encoding.
    """
    path = _words_file(path)
    if target_path is None and Path(path).name.lower() == "seq.in":
        target_path = str(path)[:-2] + "out"
    if target_path is not None:
        sentences = _aligned_sentences(path, target_path, encoding)
        return gold_corpus(sentences, str(target_path), "line", tag_names, scheme, partial_labels)
    table = read_table(path, encoding, Wanted(_header_test(token_column, tag_column), words=True))
    return _table_corpus(table, tag_column, token_column, sentence_column, tag_names, scheme, partial_labels)


def tagged_rows(dataset: Any, tag_column: Column = None, **options: Any) -> Corpus:
    """As `read_tagged`, from a `datasets.Dataset` or a list of dicts. `ClassLabel` numbers get their names."""
    return _table_corpus(dataset_table(dataset), tag_column, **options)


def read_tokens(
    path: str | Path, *, token_column: Column = None, sentence_column: Column = None, encoding: str = "utf-8"
) -> Corpus:
    """Rows of `tokens`, from the formats of `read_tagged` with or without tags, or from a text on each line.

    Where the file has running text and not words, a row also holds that `text`, and punctuation is split off.
    """
    path = _words_file(path)
    if Path(path).name.lower() == "seq.in":
        lines = [(line, composed(text)) for line, (text,) in files.aligned_lines([path], encoding)]
        return Corpus([{"tokens": files.split_at_spaces(text)} for _, text in lines], [line for line, _ in lines])
    wanted = Wanted(
        _header_test(token_column, None), True, lambda row: has_name(row, token_column, TOKEN_NAMES + TEXT_NAMES)
    )
    table = read_table(path, encoding, wanted)
    column = columns.choose_input(table, token_column)
    if columns.holds_running_text(table, column):
        texts = [cell_text(text, table.where(i), f"column {column}") for i, text in enumerate(table.values(column))]
        words = [[text[start:end] for start, end in word_offsets(text)] for text in texts]
        rows = [{"tokens": list(map(composed, w)), "text": text} for w, text in zip(words, texts, strict=True)]
        return Corpus(rows, table.lines)
    sentences = columns.table_sentences(table, column, None, sentence_column)
    return Corpus([{"tokens": list(map(composed, s.tokens))} for s in sentences], [s.lines[0] for s in sentences])


def _words_file(path: str | Path) -> str | Path:
    aligned = Path(path).expanduser() / "seq.in"
    return aligned if aligned.is_file() else path


def _header_test(token_column: Column, tag_column: Column) -> HeaderTest:
    def is_header(cells: list[str]) -> bool:
        names_words = has_name(cells, token_column, TOKEN_NAMES + TEXT_NAMES)
        # `word POS` and `word tag B-X` are words with their tags.
        tag_names = TAG_NAMES + OTHER_TAG_NAMES + SENTENCE_NAMES[:2]
        candidates = cells if "".join(cells).isupper() else [cell for cell in cells if cell != "POS"]
        is_named = has_name(candidates, tag_column, tag_names) and not any(map(is_span_tag, cells))
        given = [option for option in (token_column, tag_column) if is_name(option)]
        return (names_words and is_named) or (bool(given) and all(has_name(cells, option, ()) for option in given))

    return is_header


def _aligned_sentences(path: str | Path, target_path: str | Path, encoding: str) -> list[Sentence]:
    sentences = []
    for line, texts in files.aligned_lines([path, target_path], encoding):
        tokens, tags = map(files.split_at_spaces, texts)
        if len(tokens) != len(tags):
            raise ValueError(f"{path}, line {line}: {len(tokens)} words, but {len(tags)} tags in {target_path}.")
        sentences.append(Sentence(tokens, tags, [line] * len(tags)))
    return sentences


def _table_corpus(
    table: Table,
    tag_column: Column,
    token_column: Column = None,
    sentence_column: Column = None,
    tag_names: list[str] | None = None,
    scheme: str | None = None,
    partial_labels: bool = False,
) -> Corpus:
    spans = _span_column(table, tag_column)
    if spans is not None:
        sentences = span_sentences(table, table.choose("token_column", token_column, (*TEXT_NAMES, "data")), spans)
        return gold_corpus(sentences, table.name, table.unit, None, "IOB2", partial_labels=False)
    tokens, tags = columns.choose_columns(table, token_column, tag_column)
    sentences = columns.table_sentences(table, tokens, tags, sentence_column)
    names = tag_names or table.class_names.get(tags)
    return gold_corpus(sentences, table.name, table.unit, names, scheme, partial_labels)


def _span_column(table: Table, tag_column: Column) -> str | None:
    """The column of character spans, unless the table has tags for its words."""
    chosen = table.find("tag_column", tag_column)
    for column in [chosen] if chosen else table.named(SPAN_NAMES):
        parse_span_cells(table, column)
    if chosen is not None:
        return chosen if holds_spans(table, chosen) else None
    if table.named(TOKEN_NAMES) and not all(holds_spans(table, column) for column in table.named(TAG_NAMES)):
        return None
    found = [column for column in table.named(SPAN_NAMES) if holds_spans(table, column)]
    found = [column for column in found if any(table.values(column))] or found[:1]
    if len(found) > 1:
        raise table.ambiguous("tag_column", found)
    return found[0] if found else None
