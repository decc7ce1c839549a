"""Excel workbooks."""

import datetime
import io
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..base import Format, Wanted
from ..files import File
from ..grids import HEADER_WITHIN, Grid, grid_tables, tidy
from ..tables import Table
from .sheets import unguarded, with_input_header

_ROWS = 20_000


def read(file: File, wanted: Wanted) -> Iterator[Table]:
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise ValueError(f"{file.name} needs openpyxl: pip install 'hf-structured[xlsx]', or save it as CSV.") from None
    with file.open() as stream:
        content = io.BytesIO(stream.read())
    try:
        sheets = load_workbook(content, read_only=True, data_only=True).worksheets
    except Exception as error:  # of the archive, of its XML, or of a missing part
        raise ValueError(f"{file.name} is not a whole .xlsx workbook ({error}). Open it, and save it as CSV.") from None

    heads = {sheet: [cells for _, cells in next(_grids(sheet), []) if cells][:HEADER_WITHIN] for sheet in sheets}
    filled = [sheet for sheet, rows in heads.items() if rows]
    known = [sheet for sheet in filled if any(map(with_input_header(heads[sheet], wanted).is_header, heads[sheet]))]
    if len(chosen := known or filled) > 1:
        titles = ", ".join(sheet.title for sheet in chosen)
        raise ValueError(f"{file.name} has more than one sheet with data: {titles}. Save each as a file of its own.")
    for sheet in chosen:
        if others := [other.title for other in filled if other is not sheet]:
            wanted.remarks.add(f"read the sheet {sheet.title} and not {', '.join(others)}", file.name, "from line", 1)
        yield from map(unguarded, grid_tables(file.name, _grids(sheet), with_input_header(heads[sheet], wanted)))


def _grids(sheet: Any) -> Iterator[Grid]:
    sheet.reset_dimensions()  # some programs state a wrong size, and rows beyond it would be lost
    rows, width = enumerate(sheet.iter_rows(values_only=True), 1), 0
    while some := list(islice(rows, _ROWS)):
        width = max(width, *(len(row) for _, row in some))
        yield [(line, tidy([*map(_text, row), *[""] * (width - len(row))])) for line, row in some]


def _text(value: Any) -> str:
    """A cell much as the sheet shows it."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, bool | float):
        return str(value).upper() if isinstance(value, bool) else f"{value:.15g}"
    return "" if value is None else str(value)


FORMATS = [Format("xlsx", (".xlsx", ".xlsm"), read=read)]
