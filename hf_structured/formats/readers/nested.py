"""Readers of words with spans that may nest."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..corpus import Corpus, composed
from ..io.files import File, Paths
from ..kinds.levels import level_columns
from ..registry import converted, listed, read_tables
from ..schemes import Span
from ..tables.table import Column, Table, cell_text, dataset_tables
from ..trees import INTENT, SLOT, as_records, checked_spans, outer_first
from .annotated import annotated_rows, read_annotated
from .gold_tags import TagNames
from .parses import parse_column, parse_corpus, parses_wanted

ORIGIN = "origin"
"""A row's entry for its file and line, by which training reports it."""


def load_spans(path: Paths, tag_column: int | str | None = None, **options: Any) -> Any:
    """A `datasets.Dataset` with `tokens` and `spans`, each `{start, end, label}` in words; the end is excluded.

    Outer spans come first. A treebank also has `pos`. The options are those of `read_nested`.
    """
    corpus = read_nested(path, tag_column, **options)
    for row in corpus.rows:
        del row[ORIGIN]
    return corpus.to_dataset()


def read_nested(
    path: Paths,
    tag_column: int | str | list[int | str] | None = None,
    *,
    target_path: Paths | None = None,
    token_column: int | str | None = None,
    sentence_column: int | str | None = None,
    tag_names: TagNames = None,
    scheme: str | None = None,
    offsets: str | None = None,
    split_as: str | dict = "punctuation",
    intents: str | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Rows of `tokens` and `spans`: from Penn or TOP brackets, and from all that `read_tagged` reads, with its options.

    Args:
        tag_column: The column of spans, tags or brackets; or several of tags, one for each level, as in "3,4".
        intents: The column that holds each row's intent or, for aligned files, the file beside them that does. The
            intent becomes a span over the whole row, and the types get TOP's prefixes `IN:` and `SL:`.
    """
    corpus = None if target_path else read_parses(path, tag_column, token_column, format, encoding)
    if corpus is None:
        options = {"token_column": token_column, "sentence_column": sentence_column, "tag_names": tag_names}
        options |= {"scheme": scheme, "offsets": offsets, "split_as": split_as, "format": format}
        read = partial(read_annotated, path, target_path=target_path, encoding=encoding, **options)  # type: ignore[arg-type]
        first = None if target_path or tag_column else _first_table(path, token_column, None, format, encoding)
        corpus = _in_levels(read, tag_column, first)
    return _finished(corpus, path, intents, encoding)


def nested_rows(dataset: Any, tag_column: Any = None, *, intents: str | None = None, **options: Any) -> Corpus:
    """As `read_nested`, from a `datasets.Dataset` or a list of dicts."""
    tables = converted("the dataset", dataset_tables(dataset), parses_wanted(None, None))
    if len(_columns(tag_column)) == 1 and parse_column(tables[0], *_columns(tag_column)) is not None:
        corpus = parse_corpus([tables], *_columns(tag_column))
    else:
        corpus = _in_levels(partial(annotated_rows, dataset, **options), tag_column, None if tag_column else tables[0])
    return _finished(corpus, None, intents, "")


def _columns(tag_column: Any) -> list[Column]:
    if isinstance(tag_column, str):
        return [column.strip() for column in tag_column.split(",")]
    return list(tag_column) if isinstance(tag_column, list | tuple) else [tag_column]


def _first_table(
    path: Paths, token_column: Column, tag_column: Column, kind: str | None, encoding: str
) -> Table | None:
    """None if it cannot be read as one with brackets: the reader of tags then names the fault, if it is one."""
    file, told = listed(path, encoding)[0]
    if file.is_piped or (file.stem, file.suffix) == ("seq", ".in"):
        return None
    try:
        return read_tables(file, parses_wanted(token_column, tag_column), kind or told)[0]
    except ValueError:
        return None


def read_parses(
    path: Paths, tag_column: Any = None, token_column: Column = None, format: str | None = None, encoding: str = "utf-8"
) -> Corpus | None:
    """The rows of files with brackets; None for other files."""
    column, *more = _columns(tag_column)
    if more or (first := _first_table(path, token_column, column, format, encoding)) is None:
        return None
    if parse_column(first, column) is None:
        return None
    wanted = parses_wanted(token_column, column)
    return parse_corpus((read_tables(file, wanted, format or kind) for file, kind in listed(path, encoding)), column)


def _in_levels(read: Callable[[Column], Corpus], tag_column: Any, first: Table | None) -> Corpus:
    """The spans of each column of tags, the outer column first."""
    columns = (level_columns(first) if first else None) or _columns(tag_column)
    corpus, *inner = map(read, columns)
    for index, row in enumerate(corpus.rows if inner else ()):
        spans = [span for level in (corpus, *inner) for span in checked_spans(level.rows[index]["spans"])]
        row["spans"] = as_records(outer_first(spans))
    fields = [{key: value for key, value in row.items() if key not in columns} for row in corpus.fields]
    illegal = [tag for level in (corpus, *inner) for tag in level.illegal]
    return replace(corpus, scheme=None, illegal=illegal, fields=fields if inner else corpus.fields)


def _finished(corpus: Corpus, path: Any, intents: str | None, encoding: str) -> Corpus:
    name = "the dataset" if path is None else str(path[0] if isinstance(path, list | tuple) else path)
    files = corpus.files or [name] * len(corpus.rows)
    for row, file, line in zip(corpus.rows, files, corpus.lines, strict=True):
        row[ORIGIN] = f"{Path(file).name}, line {line}"
    if intents is None:
        return corpus
    if corpus.format == "aligned":
        sizes = zip(listed(path, encoding), Counter(files).values(), strict=True)
        given = [text for (file, _), rows in sizes for text in _intents(file.beside(intents), rows)]
    elif any(intents in fields for fields in corpus.fields):
        given = [fields.get(intents) for fields in corpus.fields]
    else:
        raise ValueError(f"{name} has no column {intents!r} for intents. Its other columns are {[*corpus.fields[0]]}.")
    for index, (row, intent) in enumerate(zip(corpus.rows, given, strict=True)):
        intent = composed(cell_text(intent, corpus.place(index, name), f"column {intents}").strip())
        slots = [span._replace(label=SLOT + span.label.removeprefix(SLOT)) for span in checked_spans(row["spans"])]
        row["spans"] = as_records([Span(INTENT + intent.removeprefix(INTENT), 0, len(row["tokens"])), *slots])
    return corpus


def _intents(file: File, rows: int) -> list[Any]:
    if len(lines := [text for _, text in file.numbered() if text.strip()]) != rows:
        raise ValueError(f"{file} has {len(lines)} intents for {rows} rows. Aligned files need the same number.")
    return lines
