"""The reader of words with spans that may nest."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ..base import Wanted
from ..corpus import Corpus, composed
from ..io.files import File, Paths
from ..kinds import aligned
from ..registry import listed
from ..schemes import Span, read_spans
from ..tables.table import DATASET, Column, Table, Tables, cell_text, several_columns
from ..trees import INTENT, SLOT, as_records, checked_spans, outer_first
from ..warnings import Place
from .base import Reader, Source, is_files
from .sentences.gold_tags import gold_corpus
from .sentences.layout import level_columns
from .sentences.parses import ParseReader, parse_column
from .tagged import TaggedReader

if TYPE_CHECKING:
    from datasets import Dataset

ORIGIN = "origin"
"""A row's entry for its file and line, by which training reports it."""


@dataclass
class NestedReader(TaggedReader):
    """Rows of `tokens` and `spans`: from Penn or TOP brackets, and from all that `TaggedReader` reads.

    A span is `{start, end, label}` in words, the end excluded. Outer spans come first, and equal ones as in the file.

    Args:
        tag_column: The column of spans, tags or brackets; or several of tags, one for each level, as in "3,4".
        intents: The column that holds each row's intent or, for aligned files, the file beside them that does. The
            intent becomes a span over the whole row, and the types get TOP's prefixes `IN:` and `SL:`.
    """

    tag_column: int | str | list[int | str] | None = None  # type: ignore[assignment]  # each level is read with one
    intents: str | None = field(default=None, kw_only=True)
    partial_labels: bool = field(default=False, init=False)
    overlaps: str | None = field(default=None, init=False)

    flat: ClassVar[bool] = False

    def read(self, source: Source) -> Corpus:
        column, *inner = columns = several_columns(self.tag_column)
        parses = ParseReader(column, self.token_column, format=self.format, encoding=self.encoding)
        sample = None if inner or self.target_path else _sample(parses, source)
        if sample and parse_column(sample, column) is not None:
            corpus = parses.read(source)
        else:
            levels = level_columns(sample) if sample and not self.tag_column else []
            corpus = self._in_levels(source, [*levels] or columns)

        name = str(source[0] if isinstance(source, list | tuple) else source) if is_files(source) else DATASET
        for row, file, line in zip(corpus.rows, corpus.files or [name] * len(corpus.rows), corpus.lines, strict=True):
            row[ORIGIN] = f"{Path(file).name}, line {line}"
        if self.intents is not None:
            self._add_intents(corpus, self.intents, source, name)
        return corpus

    def corpus(self, files: Iterable[Tables], wanted: Wanted) -> Corpus:
        """The spans of one column."""
        sentences = self.sentences(files, wanted)
        name, given = sentences[0].origin.file, [sentence.spans for sentence in sentences]
        corpus = gold_corpus(sentences, self)
        if corpus.scheme == "plain":
            raise ValueError(f"{name}: the tags mark no spans. Set tag_column to a column that does.")
        for row, spans in zip(corpus.rows, given, strict=True):
            tags = row.pop("tags")
            row["spans"] = as_records(read_spans(tags, "IOB2") if spans is None else spans)
        return replace(corpus, scheme=None)

    def _in_levels(self, source: Source, columns: list[Column]) -> Corpus:
        """The spans of each column of tags, the outer column first."""
        corpus, *inner = levels = [Reader.read(replace(self, tag_column=column), source) for column in columns]
        if not inner:
            return corpus
        for index, row in enumerate(corpus.rows):
            spans = [span for level in levels for span in checked_spans(level.rows[index]["spans"])]
            row["spans"] = as_records(outer_first(spans))
        fields = [{key: value for key, value in row.items() if key not in columns} for row in corpus.fields]
        return replace(corpus, illegal=[tag for level in levels for tag in level.illegal], fields=fields)

    def _add_intents(self, corpus: Corpus, column: str, source: Source, name: str) -> None:
        intents: list[object] = []
        if corpus.format == aligned.NAME and is_files(source):
            sizes = Counter(corpus.files).values() or [len(corpus.rows)]
            for file, rows in zip(listed(source, self.encoding), sizes, strict=True):
                intents += _aligned_intents(file.beside(column), rows)
        elif any(column in fields for fields in corpus.fields):
            intents += [fields.get(column) for fields in corpus.fields]
        else:
            others = [*corpus.fields[0]]
            raise ValueError(f"{name} has no column {column!r} for intents. Its other columns are {others}.")

        for index, (row, cell) in enumerate(zip(corpus.rows, intents, strict=True)):
            where = Place(corpus.files[index] if corpus.files else name, "line", corpus.lines[index])
            intent = composed(cell_text(cell, where, f"column {column}").strip())
            slots = [span._replace(label=SLOT + span.label.removeprefix(SLOT)) for span in checked_spans(row["spans"])]
            row["spans"] = as_records([Span(INTENT + intent.removeprefix(INTENT), 0, len(row["tokens"])), *slots])


def _aligned_intents(file: File, rows: int) -> list[str]:
    lines = [text for _, text in file.numbered() if text.strip()]
    if len(lines) != rows:
        raise ValueError(f"{file} has {len(lines)} intents for {rows} rows. Aligned files need the same number.")
    return lines


def _sample(reader: ParseReader, source: Source) -> Table | None:
    """None if it cannot be read as one with brackets: the reader of tags then names the fault, if it is one."""
    wanted = reader.wanted()
    if is_files(source):
        file = reader.files(source, wanted)[0]
        if file.is_stream or aligned.claims(file, wanted):
            return None
    try:
        return next(reader.tables(source, wanted))[0]
    except ValueError:
        return None


def read_parses(path: Paths, format: str | None = None, encoding: str = "utf-8") -> Corpus | None:
    """The rows of files with brackets; None for other files."""
    reader = ParseReader(format=format, encoding=encoding)
    sample = _sample(reader, path)
    return reader.read(path) if sample and parse_column(sample, None) is not None else None


read_nested = NestedReader.as_function()


def load_spans(path: Paths, tag_column: int | str | None = None, **options: object) -> "Dataset":
    """A `datasets.Dataset` with `tokens` and `spans`, each `{start, end, label}` in words; the end is excluded.

    Outer spans come first. A treebank also has `pos`. The options are those of `NestedReader`.
    """
    corpus = read_nested(path, tag_column, **options)
    for row in corpus.rows:
        del row[ORIGIN]
    return corpus.to_dataset()
