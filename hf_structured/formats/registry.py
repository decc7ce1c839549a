"""The table of formats, and which of them a file has."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ..messages import unknown
from .base import Format, Wanted
from .io.files import File, Paths, matching
from .io.spool import surveyed
from .kinds import (
    alpaca,
    brat,
    chat,
    cluener,
    conll,
    conllu,
    doccano,
    json_rows,
    label_studio,
    levels,
    m2,
    parquet,
    penn,
    predictions,
    prodigy,
    pubtator,
    sheets,
    spacy_files,
    span_predictions,
    text,
    top,
    webanno,
    xlsx,
)
from .tables.table import Table, record_tables

# The first that claims a file reads it, so those that hold no text come first.
_FILES = (parquet, xlsx, spacy_files, brat, json_rows, webanno, pubtator, m2, conllu, penn, top, sheets, conll, text)
_TOOLS = (predictions, span_predictions, label_studio, prodigy, doccano, cluener, chat, alpaca)
FORMATS = {kind.name: kind for module in (*_FILES, levels, *_TOOLS) for kind in module.FORMATS}
ANNOTATION_FORMATS = ("doccano", "label-studio", "prodigy", "brat")  # for a record with `text` and `entities`

_UNREAD_FIELDS = ("relations", "events")

Tables = tuple[Table, Iterator[Table]]  # a sample of a file, by which its columns are chosen, and all its tables


def format_named(name: str) -> Format:
    if (kind := FORMATS.get(str(name).lower().replace("_", "-"))) is None:
        raise unknown("format", name, FORMATS)
    return kind


def listed(paths: Paths, encoding: str = "utf-8") -> list[tuple[File, str | None]]:
    """The files that names, patterns, folders and archives stand for, each with the format that its folder tells."""
    found: list[tuple[File, str | None]] = []
    for path in matching(paths):
        if not (file := File(path, encoding)).holds_files:
            found.append((file, None))
            continue
        inside = file.members()
        if aligned := [one for one in inside if one.name == f"{file.name.rstrip('/')}/seq.in"]:
            found.append((aligned[0], None))
        elif documents := brat.documents(inside):
            found += [(document, "brat") for document in documents]
        elif filled := [(one, None) for one in inside if one.size]:
            found += filled
        else:
            raise ValueError(f"{file.name} holds no files to read.")
    distinct = {file.name if file.archive else file.path.resolve(): (file, kind) for file, kind in reversed(found)}
    return list(distinct.values())[::-1]


def read_paths(paths: Paths) -> list[Path]:
    """Every file on disk that holds these inputs or their answers."""
    files = [file for file, _ in listed(paths) if not file.archive]
    aligned = [
        file.path.with_name(name) for file in files if file.path.name == "seq.in" for name in ("seq.out", "label")
    ]
    paired = [part.path for file in files if file.suffix in (".ann", ".txt") for part in brat.parts(file).values()]
    named = (Path(name).expanduser() for name in matching(paths))
    return [path for path in (*named, *(file.path for file in files), *aligned, *paired) if path.exists()]


def check_lines(paths: Paths, encoding: str) -> None:
    """Refuse an over-long line or a wrong encoding in plain text files. It takes a moment, and needs no model."""
    for file, kind in listed(paths, encoding):
        if file.suffix in (".txt", ".csv", ".tsv", "") and not (kind or file.is_stream):
            for _ in () if any(kind.marked(file) for kind in json_rows.FORMATS) else file.blocks():
                pass


def read_tables(file: File, wanted: Wanted, format: str | None = None) -> Tables:
    named = None if format is None else format_named(format)
    kind = named if named and named.read else _format_of(file, wanted)
    assert kind.read
    tool, may_wait = named if named and named.fits else None, wanted.answers or not file.is_stream
    return converted(file.name, kind.read(file, wanted), wanted, kind.name, tool, may_wait)


def converted(
    name: str,
    tables: Iterator[Table],
    wanted: Wanted,
    kind: str = "",
    tool: Format | None = None,
    may_wait: bool = True,
) -> Tables:
    """The tables with their format's name and, where a known tool wrote the records, in the readers' terms.

    Unless it `may_wait` for the last record, the sample is the first table.
    """
    if (first := next(tables, None)) is None:
        raise ValueError(" ".join([f"{name} holds no examples.", *wanted.warnings.messages()]))
    has_free_fields = tool is not None or kind in ("", "json", "jsonl", "parquet", "spacy-json")
    sample, tables = surveyed(first, tables) if has_free_fields and may_wait else (first, chain([first], tables))
    if tool is None and sample.has_header and kind in ("", "json", "jsonl", "csv", "tsv", "xlsx", "parquet"):
        records = sample.records or [*map(sample.record, range(min(len(sample), 10)))]
        tool = next((t for t in FORMATS.values() if t.fits and any(t.fits(r, wanted) for r in records)), None)
    kind = tool.name if tool else kind or sample.format
    if tool and tool.convert:
        numbered = ((line, table.record(index)) for table in tables for index, line in enumerate(table.lines))
        rows = tool.convert(numbered, sample, wanted)
        tables = record_tables(name, rows, unit=sample.unit, class_names=sample.class_names)
        return converted(name, tables, wanted, kind, Format(kind), may_wait)

    def named(table: Table) -> Table:
        table.format = kind
        for column in table.columns if wanted.words and wanted.answers else ():
            for index, cell in enumerate(table.values(column)) if column in _UNREAD_FIELDS else ():
                for _ in cell if isinstance(cell, list) else ():
                    wanted.warnings.unread(column.removesuffix("s"), *table.place(index))
        return table

    sample.format = kind
    return sample, map(named, tables)


def _format_of(file: File, wanted: Wanted) -> Format:
    if kind := next((kind for kind in FORMATS.values() if file.suffix in kind.endings or kind.marked(file)), None):
        return kind
    if sheets.is_csv(file, wanted):
        return FORMATS["csv"]
    if sheets.is_tsv(file, wanted):
        return FORMATS["tsv"]
    if wanted.words and (wanted.answers or wanted.input_column or conll.has_columns(file)):
        return FORMATS["conll"]
    if not wanted.answers:
        return FORMATS["txt"]
    raise ValueError(
        f"{file.name} has no TAB-separated columns. If the answers are in a second file, line by line, name that "
        "as the target file. If this is CSV, set format to csv."
    )
