"""Excel workbooks."""

import datetime
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile, islice
from typing import TYPE_CHECKING

from ...messages import require_packages
from ..base import Format, Wanted
from ..io.files import File
from ..io.limits import check_cells, check_growth, past_limit
from ..tables.grids import HEADER_WITHIN, Grid, grid_tables, tidy
from ..tables.table import Table
from ..warnings import Place
from .sheets import unguarded, with_input_header

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

_ROWS, _MOST_ROWS = 20_000, 2**20  # in a table; in a sheet of Excel


def read(file: File, wanted: Wanted) -> Iterator[Table]:
    require_packages(file.name, "openpyxl")
    from openpyxl import load_workbook

    content = file.read_bytes()
    with _read_whole(file):
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
    check_growth(file.name, len(content), sum(part.file_size for part in parts))
    with _read_whole(file):
        sheets = load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets

    heads = {sheet: [cells for _, cells in next(_grids(sheet, file), []) if cells][:HEADER_WITHIN] for sheet in sheets}
    filled = [sheet for sheet, rows in heads.items() if rows]
    known = [sheet for sheet in filled if any(map(with_input_header(heads[sheet], wanted).is_header, heads[sheet]))]
    if len(chosen := known or filled) > 1:
        titles = ", ".join(sheet.title for sheet in chosen)
        raise ValueError(f"{file.name} has more than one sheet with data: {titles}. Save each as a file of its own.")
    for sheet in chosen:
        if others := [other.title for other in filled if other is not sheet]:
            text = f"read the sheet {sheet.title} and not {', '.join(others)}"
            wanted.warnings.add(text, Place(file.name, "from line", 1))
        tables = grid_tables(file.name, _grids(sheet, file), with_input_header(heads[sheet], wanted))
        yield from map(unguarded, tables)


@contextmanager
def _read_whole(file: File) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # of the archive, of its XML, or of a missing part
        raise ValueError(f"{file.name} is not a whole .xlsx workbook ({error}). Open it, and save it as CSV.") from None


def _rows(sheet: "ReadOnlyWorksheet", file: File) -> Iterator[list[str]]:
    """Without the empty cells at their ends, which a format on a whole row leaves."""
    sheet.reset_dimensions()  # some programs state a wrong size, and rows beyond it would be lost
    with _read_whole(file):
        for row in sheet.iter_rows(values_only=True):
            yield [*map(_text, dropwhile(lambda value: value is None, reversed(row)))][::-1]


def _grids(sheet: "ReadOnlyWorksheet", file: File) -> Iterator[Grid]:
    rows, width = enumerate(_rows(sheet, file), 1), 0
    while True:
        grid: Grid = []
        for line, cells in islice(rows, _ROWS):
            grid.append((line, cells))
            width, where = max(width, len(cells)), file.place(line)
            check_cells(len(grid), width, where)
            if line > _MOST_ROWS:
                raise past_limit(where, "the sheet", _MOST_ROWS, "rows", "Save it as CSV.")
        if not grid:
            return
        yield [(line, tidy([*cells, *[""] * (width - len(cells))])) for line, cells in grid]


def _text(value: object) -> str:
    """A cell much as the sheet shows it."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, bool | float):
        return str(value).upper() if isinstance(value, bool) else f"{value:.15g}"
    return "" if value is None else str(value)


FORMATS = [Format("xlsx", (".xlsx", ".xlsm"), read=read, generic=True)]
