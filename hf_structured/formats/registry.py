"""The table of formats, and which of them a file has."""

from pathlib import Path

from . import files
from .base import Format, Wanted
from .files import File
from .kinds import conll, conllu, json_rows, parquet, sheets, text
from .tables import Table

FORMATS = {kind.name: kind for module in (parquet, json_rows, conllu, sheets, conll, text) for kind in module.FORMATS}


def read_table(path: str | Path, encoding: str, wanted: Wanted) -> Table:
    kind = _format_of(file := File(path, encoding), wanted)
    assert kind.read
    return kind.read(file, wanted)


def _format_of(file: File, wanted: Wanted) -> Format:
    if kind := next((kind for kind in FORMATS.values() if file.suffix in kind.endings or kind.marked(file)), None):
        return kind
    if sheets.has_csv_header(file, wanted):
        return FORMATS["csv"]
    if sheets.has_input_header(file, wanted) or (files.has_tabs(file.lines) and not wanted.words):
        return FORMATS["tsv"]
    if wanted.words and (not wanted.names_input or conll.has_columns(file)):
        return FORMATS["conll"]
    if wanted.names_input:
        return FORMATS["txt"]
    raise ValueError(
        f"{file.name} has no TAB-separated columns. If the answers are in a second file, line by line, name that "
        "as the target file. If this is CSV, end its name with .csv."
    )
