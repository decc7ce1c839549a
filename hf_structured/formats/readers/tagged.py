"""Readers of tagged text."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ..base import Wanted
from ..corpus import Corpus, Origin, uncollected
from ..io.files import File, Paths, aligned_files, aligned_lines
from ..registry import Tables, converted, listed, read_tables
from ..schemes import is_foreign, is_open, is_span_tag
from ..tables.column_names import OTHER_TAG_NAMES, SENTENCE_NAMES, SPAN_NAMES, TAG_NAMES, TEXT_NAMES, TOKEN_NAMES
from ..tables.grids import split_at_spaces
from ..tables.layout import choose_columns
from ..tables.sentences import NO_FIELDS, normal_words, sentences_of
from ..tables.span_rows import span_column, span_sentences, text_columns
from ..tables.table import Column, HeaderTest, Table, dataset_tables, has_name, is_name
from .gold_tags import Reading, Sentence, TagNames, gold_corpus


@uncollected()
def load_tagged(path: Paths, tag_column: int | str | None = None, **options: Any) -> Any:
    """A `datasets.Dataset` with `tokens` and `tags`, span tags in IOB2. The options are those of `read_tagged`.

    Further columns hold each row's `document` and other fields, where the file has them.
    """
    return read_tagged(path, tag_column, **options).to_dataset()


@uncollected()
def read_tagged(
    path: Paths,
    tag_column: int | str | None = None,
    *,
    target_path: Paths | None = None,
    token_column: int | str | None = None,
    sentence_column: int | str | None = None,
    tag_names: TagNames = None,
    scheme: str | None = None,
    partial_labels: bool = False,
    overlaps: str | None = None,
    offsets: str | None = None,
    split_as: str | dict = "punctuation",
    format: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Rows of `tokens` and `tags`, with span tags repaired and in IOB2, and `document` where the file has documents.

    Args:
        path: A file, a folder, an archive, a URL, a pattern, or a list of these.
        tag_column: The tags' or spans' column, by name or counted from 1.
        target_path: A file with a line of tags for each line of `path`.
        token_column: The words' column, or the text's for character spans.
        sentence_column: The column of sentence ids, where each row is a word.
        tag_names: The names of numbered tags: a list from 0 on, a mapping in either direction, or a file with one.
        scheme: The scheme that the file is written in. By default it is read from the tags.
        partial_labels: Lets a tag be `?` (unknown) or `A|B` (one of these). Such rows are kept as written.
        overlaps: "longest" keeps the longer of two spans that overlap. By default they are an error.
        offsets: What spans count: "characters", "utf-16" or "words". By default it is read from the spans.
        split_as: How a text with character spans is split into words, as a model's `word_splitting` says it.
        format: The format's name, if the file's content and ending do not tell it.
        encoding: The text encoding.
    """
    reading = Reading(
        tag_column, token_column, sentence_column, tag_names, scheme, partial_labels, overlaps, offsets, split_as
    )
    return gold_corpus(file_sentences(path, target_path, reading, format, encoding), reading)


def tagged_rows(dataset: Any, tag_column: Column = None, **options: Any) -> Corpus:
    """As `read_tagged`, from a `datasets.Dataset` or a list of dicts. `ClassLabel` numbers get their names."""
    reading = Reading(tag_column, **options)
    return gold_corpus(dataset_sentences(dataset, reading), reading)


def file_sentences(
    paths: Paths, targets: Paths | None, reading: Reading, format: str | None, encoding: str
) -> list[Sentence]:
    wanted, sentences = _wanted(reading), list[Sentence]()
    for path, target in aligned_files(paths, targets) if targets else ():
        sentences += _aligned_sentences(
            path if not Path(path).is_dir() else Path(path) / "seq.in", target, reading, encoding
        )
    for file, kind in () if targets else listed(paths, encoding):
        if (file.stem, file.suffix) == ("seq", ".in") and not format:
            sentences += _aligned_sentences(file, file.beside(f"seq.out{file.packing}"), reading, encoding)
        else:
            sentences += _sentences(read_tables(file, wanted, format or kind), reading, wanted)
    return _reported(sentences, wanted, paths)


def dataset_sentences(dataset: Any, reading: Reading) -> list[Sentence]:
    wanted = _wanted(reading)
    tables = converted("the dataset", dataset_tables(dataset), wanted)
    return _reported(list(_sentences(tables, reading, wanted)), wanted, "the dataset")


def _wanted(reading: Reading) -> Wanted:
    is_header = header_test(reading.token_column, reading.tag_column)
    return Wanted(is_header, words=True, answer_column=reading.tag_column, partial=reading.partial_labels)


def _reported(sentences: list[Sentence], wanted: Wanted, name: Any) -> list[Sentence]:
    if not sentences:
        raise ValueError(" ".join([f"{name} holds no examples.", *wanted.warnings.messages()]))
    wanted.warnings.warn()
    return sentences


def _sentences(tables: Tables, reading: Reading, wanted: Wanted) -> Iterator[Sentence]:
    first, every = tables
    if (spans := span_column(first, reading.tag_column)) is not None:
        return span_sentences(every, text_columns(first, reading.token_column), spans, reading, wanted.warnings)
    tokens, tags = choose_columns(first, reading.token_column, reading.tag_column)
    if reading.token_column is None or reading.tag_column is None:
        _doubt_first_row(first, tokens, tags)
    return sentences_of(
        tables, tokens, tags, reading.sentence_column, wanted.warnings, partial(reading.named, column=tags)
    )


def _doubt_first_row(table: Table, tokens: str, tags: str) -> None:
    """An unknown header would be a word with a tag of its own, which looks unlike the others."""
    if table.has_header or len(labels := table.values(tags)) < 3:
        return
    tag, word = labels[0], table.values(tokens)[0]
    is_unlike = has_name([word], None, TOKEN_NAMES) or "".join(set(labels[1:])).isupper() != tag.isupper()
    is_like_a_name = is_foreign(tag) and tag[:1].isalpha() and not is_open(tag)
    if is_like_a_name and Counter(labels)[tag] == 1 and (is_unlike or table.format in ("csv", "xlsx")):
        raise ValueError(
            f"{table.where(0)}: {[word, tag]} may be a header. If so, set token_column and tag_column to these names; "
            "if it is a word with its tag, to their numbers."
        )


def header_test(token_column: Column, tag_column: Column) -> HeaderTest:
    def is_header(cells: list[str]) -> bool:
        names_words = has_name(cells, token_column, TOKEN_NAMES + TEXT_NAMES)
        tag_names = TAG_NAMES + OTHER_TAG_NAMES + SPAN_NAMES + SENTENCE_NAMES[:2]
        # `word POS` and `word tag B-X` are words with their tags.
        candidates = [] if cells == ["word", "POS"] else cells
        is_named = has_name(candidates, tag_column, tag_names) and not any(map(is_span_tag, cells))
        given = [option for option in (token_column, tag_column) if is_name(option)]
        return (names_words and (is_named or "annotation_id" in cells)) or (
            bool(given) and all(has_name(cells, option, ()) for option in given)
        )

    return is_header


def _aligned_sentences(
    path: str | Path | File, target: str | Path | File, reading: Reading, encoding: str
) -> Iterator[Sentence]:
    origin = Origin(str(target), "line", "aligned")
    for line, texts in aligned_lines([path, target], encoding):
        tokens, tags = map(split_at_spaces, texts)
        if len(tokens) != len(tags):
            raise ValueError(f"{path}, line {line}: {len(tokens)} words, but {len(tags)} tags in {target}.")
        tags = reading.named(tags, Table(origin.file, [], [line]), 0)
        yield Sentence(normal_words(tokens), tags, line, origin, NO_FIELDS)
