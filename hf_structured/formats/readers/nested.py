"""The reader of words with spans that may nest: from bracketed parses, levels of tags, or listed spans."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from ..base import Wanted
from ..corpus import Corpus, Record, composed
from ..io.files import Paths
from ..kinds import aligned, brackets
from ..registry import listed
from ..schemes import Span, read_spans
from ..tables.table import DATASET, Column, Table, Tables, cell_text, is_blank, plain_name, several_columns
from ..trees import INTENT, SLOT, as_records, checked_spans, outer_first
from ..warnings import Place, Warnings
from .base import Reader, Source, is_files
from .sentences import is_tag_header
from .tag_rows import level_columns
from .tagged import TaggedReader, gold_corpus

if TYPE_CHECKING:
    from datasets import Dataset

ORIGIN = "origin"
"""A row's entry for its file and line, by which training reports it."""

TREEBANK = "brackets"  # the scheme of a corpus whose rows have `pos`
_NAME_ENDS = ("parse", "tree", "logicalform", "brackets")
_MIXED = re.compile(r"\s*\([A-Z][^\s()]*\s[^()]*\([A-Z][^\s()]*\s")  # words beside the brackets: (A x (B y))
_UTTERANCES = ("utterance", "text", "query", "sentence")


def _parser(cell: object) -> brackets.Parse | None:
    if not isinstance(cell, str):
        return None
    is_penn = brackets.PENN_START.match(cell) or (_MIXED.match(cell) and cell.rstrip().endswith(")"))
    return brackets.top_records if brackets.TOP_START.match(cell) else brackets.penn_records if is_penn else None


def parse_column(table: Table, tag_column: Column) -> str | None:
    """The column of brackets; "" if the file is nothing else, and None if it has none."""
    if table.format in ("ptb", "top"):
        return ""
    if tag_column is None and table.named(["spans"]):
        return None
    found = [column for column in table.columns if 2 * sum(bool(_parser(c)) for c in table.values(column)) > len(table)]
    if found and tag_column is not None:
        return chosen if (chosen := table.find("tag_column", tag_column)) in found else None
    return table.only("tag_column", found) if found else None


def _records(table: Table, column: str, warnings: Warnings) -> Iterator[tuple[Record, Record]]:
    """Each row's parse, and its other fields."""
    if not column:
        yield from ((record, {}) for record in table.records or ())
        return
    cells = [table.text(index, column) for index in range(len(table))]
    read = next(filter(None, map(_parser, cells)), brackets.top_records)
    records = list(read(zip(table.lines, cells, strict=True), table.at))
    if (lines := [line for line, _ in records]) != table.lines:
        odd = next(line for line in table.lines if lines.count(line) != 1)
        raise ValueError(f"{table.at(odd)}: column {column} must hold one whole parse.")
    texts = next((table.values(name) for name in table.named(_UTTERANCES) if name != column), [None] * len(table))
    for index, ((_, record), text) in enumerate(zip(records, texts, strict=True)):
        if not is_blank(text) and "".join(composed(str(text)).split()) != "".join(record["tokens"]):
            warnings.add("in {} row(s) the parse spells another text, and its words are used", table.place(index))
        yield record, table.fields(index, {column})


@dataclass
class ParseReader(Reader):
    """Rows of `tokens`, `spans` and a treebank's `pos`."""

    tag_column: Column = None
    token_column: Column = None

    def wanted(self) -> Wanted:
        return Wanted(self._is_header, words=True)

    def _is_header(self, cells: list[str]) -> bool:
        names_parse = any(" " not in cell and plain_name(cell).endswith(_NAME_ENDS) for cell in cells)
        holds_parse = any(map(_parser, cells))
        return (names_parse and not holds_parse) or is_tag_header(cells, self.token_column, self.tag_column)

    def corpus(self, files: Iterable[Tables], wanted: Wanted) -> Corpus:
        corpus = Corpus([], [])
        for sample, tables in files:
            if (column := parse_column(sample, self.tag_column)) is None:
                raise ValueError(f"{sample.name} holds no bracketed parses, as the files before it do.")
            if column:
                wanted.formats[sample.name] = "brackets"
            for table in tables:
                for index, (record, fields) in enumerate(_records(table, column, wanted.warnings)):
                    corpus.append(record, table.place(index), fields)
        return replace(corpus, scheme=TREEBANK if any("pos" in row for row in corpus.rows) else None)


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
        name, given = sentences[0].start.file, [sentence.spans for sentence in sentences]
        corpus = gold_corpus(sentences, self, wanted.warnings)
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
        corpus.warnings += (one for level in inner for one in level.warnings if one not in corpus.warnings)
        fields = [{key: value for key, value in row.items() if key not in columns} for row in corpus.fields]
        return replace(corpus, illegal=[tag for level in levels for tag in level.illegal], fields=fields)

    def _add_intents(self, corpus: Corpus, column: str, source: Source, name: str) -> None:
        intents: list[object] = []
        if corpus.format == aligned.NAME and is_files(source):
            sizes = Counter(corpus.files).values() or [len(corpus.rows)]
            for file, rows in zip(listed(source, self.encoding), sizes, strict=True):
                labels = file.beside(column)
                intents += (lines := [text for _, text in labels.numbered() if text.strip()])
                if len(lines) != rows:
                    counts = f"{len(lines)} intents for {rows} rows"
                    raise ValueError(f"{labels} has {counts}. Aligned files need the same number.")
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
