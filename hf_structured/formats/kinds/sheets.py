"""CSV and TSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from .. import files
from ..base import Format, Record, Wanted
from ..files import File, Grid, tidy
from ..schemes import is_span_tag
from ..tables import Table, grid_table

_FORMULA = re.compile(r"[\t\r]|\s*[=@]|\s*[-+](?![\d.]*$)")  # a lone sign or a signed number is none
_LARGEST_CELL = 2**31 - 1  # csv's own limit, 128 KB, is less than a long document


def has_csv_header(file: File, wanted: Wanted) -> bool:
    first = re.split("[,;]", file.lines[0])
    return len(first) > 1 and "\t" not in file.lines[0] and wanted.is_header(first)


def has_input_header(file: File, wanted: Wanted) -> bool:
    """Whether the first line names the input's column and no answers; `word B-X` is a word with its tag."""
    first = re.split("[\t,;]", file.lines[0])
    is_named = file.suffix in (".csv", ".tsv") and wanted.names_input is not None and wanted.names_input(first)
    return is_named and not wanted.is_header(first) and not any(map(is_span_tag, first))


def read(file: File, wanted: Wanted, tabs: bool = False) -> Table:
    is_input, is_one_column = has_input_header(file, wanted), not re.search("[\t,;]", file.lines[0])
    if tabs and (is_one_column or "\t" in file.lines[0]):
        grid = files.tab_grid(file.lines)
        if not files.is_rectangle(grid) and _has_open_quote(grid):
            grid = csv_grid(file.lines, file.name, "\t")  # a spreadsheet quotes cells that hold a TAB or a line break
    else:
        grid = csv_grid(file.lines, file.name, "\t" if is_input and is_one_column else None)
    # Further down, a line that holds only `word` or `text` is an input like any other.
    return grid_table(file.name, grid, (lambda cells: cells is grid[0][1]) if is_input else wanted.is_header)


def _has_open_quote(grid: Grid) -> bool:
    width = files.usual_width(grid)
    first_odd = next(index for index, (_, cells) in enumerate(grid) if cells and len(cells) != width)
    nearby = grid[max(first_odd - 1, 0) : first_odd + 1]
    return any(cell.startswith('"') and cell.count('"') % 2 for _, cells in nearby for cell in cells)


def csv_grid(lines: list[str], name: str, delimiter: str | None = None) -> Grid:
    """Cells by the CSV rules; by default between TABs, semicolons or commas, whichever gives the most even table."""
    csv.field_size_limit(_LARGEST_CELL)
    delimiter = delimiter or max("\t;,", key=lambda candidate: _evenness(lines[:100], candidate))
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    grid, start = [], 1
    try:
        for cells in reader:
            grid.append((start, tidy(cells)))
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f'{name}, line {start}: broken quotes ({error}). In CSV, quote a cell that holds " and double that ".'
        ) from None
    return grid


def _evenness(lines: list[str], delimiter: str) -> tuple[bool, float]:
    rows = csv.reader((line + "\n" for line in lines if line.strip()), delimiter=delimiter, skipinitialspace=True)
    widths = [len(cells) for cells in rows]
    wide = Counter(width for width in widths if width > 1)
    return widths[0] > 1, max(wide.values(), default=0) / len(widths)


def write(records: Iterable[Record], dialect: str = "excel") -> Iterator[str]:
    csv.writer(sheet := io.StringIO(), dialect).writerows(map(_inert, row) for row in _sheet_rows(list(records)))
    yield sheet.getvalue()


def _sheet_rows(records: list[Record]) -> Iterator[list[Any]]:
    if "tokens" not in records[0]:
        yield list(records[0])
        yield from (list(record.values()) for record in records)
        return
    yield ["sentence_id", "token", "tag", "score"]
    for number, record in enumerate(records, 1):
        yield from (
            [number, *cells] for cells in zip(record["tokens"], record["tags"], record["tag_scores"], strict=True)
        )


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that looks like a formula; after an apostrophe it stays text."""
    if isinstance(cell, float):
        return f"{cell:.4f}"
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


_TSV = Format("tsv", read=partial(read, tabs=True), write=partial(write, dialect="excel-tab"))
FORMATS = [Format("csv", (".csv",), read=read, write=write), _TSV]
