"""The table of formats, and which of them a file has."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ..messages import unknown
from .base import Format, Wanted
from .files import File, Paths, files_in, matching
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
from .tables import RECORDS, Table, record_tables

# The first that claims a file reads it, so those that hold no text come first.
_FILES = (parquet, xlsx, spacy_files, brat, json_rows, webanno, pubtator, m2, conllu, penn, top, sheets, conll, text)
_TOOLS = (predictions, span_predictions, label_studio, prodigy, doccano, cluener, chat, alpaca)
FORMATS = {kind.name: kind for module in (*_FILES, levels, *_TOOLS) for kind in module.FORMATS}
ANNOTATION_FORMATS = ("doccano", "label-studio", "prodigy", "brat")  # for a record with `text` and `entities`

Tables = tuple[Table, Iterator[Table]]  # a file's first table, and all of them


def format_named(name: str) -> Format:
    if (kind := FORMATS.get(str(name).lower().replace("_", "-"))) is None:
        raise unknown("format", name, FORMATS)
    return kind


def listed(paths: Paths, encoding: str = "utf-8") -> list[tuple[File, str | None]]:
    """The files that names, patterns, folders and archives stand for, each with the format that its folder tells."""
    found: list[tuple[File, str | None]] = []
    for path in matching(paths):
        if not (file := File(path, encoding)).path.is_dir():
            found.append((file, None))
        elif (file.path / "seq.in").is_file():
            found.append((File(file.path / "seq.in", encoding, str(Path(file.name) / "seq.in")), None))
        elif documents := brat.documents(inside := files_in(file)):
            found += [(document, "brat") for document in documents]
        elif filled := [(one, None) for one in inside if one.path.stat().st_size]:
            found += filled
        else:
            raise ValueError(f"{file.name} holds no files to read.")
    return list({file.path.resolve(): (file, kind) for file, kind in reversed(found)}.values())[::-1]


def read_paths(paths: Paths) -> list[Path]:
    """Every file that holds these inputs or their answers."""
    files = [file for file, _ in listed(paths)]
    aligned = [
        file.path.with_name(name) for file in files if file.path.name == "seq.in" for name in ("seq.out", "label")
    ]
    paired = [file.path.with_suffix(".txt") for file in files if file.suffix == ".ann"]
    return [
        path
        for path in (*map(Path, matching(paths)), *(file.path for file in files), *aligned, *paired)
        if path.exists()
    ]


def check_lines(paths: Paths, encoding: str) -> None:
    """Refuse an over-long line or a wrong encoding in plain text files. It takes a moment, and needs no model."""
    for file, kind in listed(paths, encoding):
        if file.suffix in (".txt", ".csv", ".tsv", "") and file.path.is_file() and not (kind or file.is_piped):
            for _ in () if any(kind.marked(file) for kind in json_rows.FORMATS) else file.blocks():
                pass


def read_tables(file: File, wanted: Wanted, format: str | None = None) -> Tables:
    named = None if format is None else format_named(format)
    kind = named if named and named.read else _format_of(file, wanted)
    assert kind.read
    return converted(file.name, kind.read(file, wanted), wanted, kind.name, named if named and named.fits else None)


def converted(name: str, tables: Iterator[Table], wanted: Wanted, kind: str = "", tool: Format | None = None) -> Tables:
    """The tables with their format's name and, where a known tool wrote the records, in the readers' terms."""
    if (first := next(tables, None)) is None:
        raise ValueError(" ".join([f"{name} holds no examples.", *wanted.remarks.messages()]))
    if tool is None and first.has_header and kind in ("", "json", "jsonl", "csv", "tsv", "xlsx", "parquet"):
        records = [*map(first.record, range(min(len(first), RECORDS if first.records else 10)))]
        tool = next((t for t in FORMATS.values() if t.fits and any(t.fits(r, wanted) for r in records)), None)
    tables, kind = chain([first], tables), tool.name if tool else kind or first.format
    if tool and tool.convert:
        numbered = ((line, table.record(index)) for table in tables for index, line in enumerate(table.lines))
        rows = tool.convert(numbered, first, wanted)
        tables = record_tables(name, rows, unit=first.unit, class_names=first.class_names)
        return converted(name, tables, wanted, kind, Format(kind))

    def named(table: Table) -> Table:
        table.format = kind
        return table

    return named(first), map(named, tables)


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
