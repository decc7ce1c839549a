"""Spreadsheets: CSV, TSV and Excel workbooks."""

import csv
import datetime
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, dropwhile, islice
from typing import Any

from ...messages import require_packages
from ..base import Wanted, fields_of
from ..corpus import Record, as_json, beside
from ..io.files import File, check_cells, check_growth, past_limit, spooled
from ..schemes import is_span_tag
from ..tables import column_names as names
from ..tables.grids import HEADER_WITHIN, Grid, grid_tables, has_tabs, is_rectangle, tab_grid, tidy, usual_width
from ..tables.table import Table, has_name
from ..warnings import Place
from .json_rows import MAX_RECORD

# A spreadsheet would run a formula (a lone sign or a signed number is none), and a reader trims a cell's spaces.
_GUARDED = re.compile(r"'*(\s*[=@]|\s*[-+](?![\d.]*$)|[ \t\r\n])|(?s:.*)[ \t]\Z")
_ROWS = 10_000
_WORD_COLUMNS = ["sentence_id", "token", "tag", "score"]
_READ_NAMES = (*names.TOKEN_NAMES, *names.TAG_NAMES, *names.SENTENCE_NAMES[:2], "score")

_SHEET_ROWS, _MOST_ROWS = 20_000, 2**20  # in a table; in a sheet of Excel


def is_csv(file: File, wanted: Wanted) -> bool:
    """By its header, whatever its name."""
    first = re.split("[,;]", file.head[0])
    return len(first) > 1 and "\t" not in file.head[0] and wanted.is_header(first)


def is_tsv(file: File, wanted: Wanted) -> bool:
    """Words between TABs are a column file, unless `predict` wrote them."""
    first = file.head[0].split("\t")
    if file.suffix == ".tsv" and _with_input_header(_top(file, "\t"), wanted, is_sheet=False) is not wanted:
        return True
    if wanted.words:
        return _is_ours(first)
    if wanted.answers or file.suffix == ".tsv":
        return has_tabs(file.head) or (len(first) > 1 and wanted.is_header(first))
    return all("\t" in line.strip() for line in file.head if line.strip())  # else a TAB is part of a text


def _top(file: File, delimiter: str) -> list[list[str]]:
    csv.field_size_limit(MAX_RECORD)  # csv's own limit, 128 KB, is less than a long document
    rows = csv.reader((line + "\n" for line in file.head if line.strip()), delimiter=delimiter, skipinitialspace=True)
    return list(islice(filter(None, map(tidy, rows)), 100))


def _with_input_header(rows: list[list[str]], wanted: Wanted, is_sheet: bool = True) -> Wanted:
    """Where no answers are needed, a header may name only the input. `word B-X` is a word with its tag."""
    if wanted.names_input is None or any(map(wanted.is_header, rows[:HEADER_WITHIN])):
        return wanted
    for at, cells in enumerate(rows[:HEADER_WITHIN]):
        if wanted.names_input(cells) and not any(map(is_span_tag, cells)):
            # Further down, a row that holds `word` or `text` is an input like any other.
            width = sum(map(bool, cells))
            is_below_title = (is_sheet and width == 1) or all(sum(map(bool, above)) < width for above in rows[:at])
            return replace(wanted, is_header=cells.__eq__) if is_below_title else wanted
    return wanted


def _headers(rows: list[list[str]], wanted: Wanted) -> list[list[str]]:
    return [*filter(_with_input_header(rows, wanted).is_header, rows[:HEADER_WITHIN])]


def read_csv(file: File, wanted: Wanted) -> Iterator[Table]:
    """The delimiter is the one that gives a known header, or else the most even table."""

    def fitness(delimiter: str) -> tuple[bool, bool, float]:
        rows = _top(file, delimiter) or [[]]
        has_header = any(len(cells) > 1 for cells in _headers(rows, wanted))
        wide = Counter(len(cells) for cells in rows if len(cells) > 1)
        return has_header, len(rows[0]) > 1, max(wide.values(), default=0) / len(rows)

    delimiter = max("\t;,", key=fitness)
    if (headers := _headers(_top(file, delimiter), wanted)) and len(headers[0]) == 1:
        delimiter = "\x1f"  # one column, so a comma or a TAB is text
    return _tables(file, _csv_grids(file, delimiter), delimiter, wanted)


def read_tsv(file: File, wanted: Wanted) -> Iterator[Table]:
    has_quotes = _is_ours(file.head[0].split("\t")) or _has_open_quote(tab_grid(file.head, count(1)))
    return _tables(file, _csv_grids(file, "\t") if has_quotes else _tab_grids(file), "\t", wanted)


def _tab_grids(file: File) -> Iterator[Grid]:
    for first, lines in file.blocks():
        if _has_open_quote(grid := tab_grid(lines, count(first))):
            raise ValueError(
                f"{file.name}, from line {first}: a quoted cell holds a TAB or a line break. Set format to csv to read "
                "the file's quotes as a spreadsheet does."
            )
        yield grid


def _tables(file: File, grids: Iterator[Grid], delimiter: str, wanted: Wanted) -> Iterator[Table]:
    return map(_unguarded, grid_tables(file.name, grids, _with_input_header(_top(file, delimiter), wanted)))


def _has_open_quote(grid: Grid) -> bool:
    """A spreadsheet quotes the cells that hold a TAB or a line break."""
    if is_rectangle(grid):
        return False
    width = usual_width(grid)
    first_odd = next(index for index, (_, cells) in enumerate(grid) if cells and len(cells) != width)
    nearby = grid[max(first_odd - 1, 0) : first_odd + 1]
    return any(cell.startswith('"') and cell.count('"') % 2 for _, cells in nearby for cell in cells)


def _csv_grids(file: File, delimiter: str) -> Iterator[Grid]:
    csv.field_size_limit(MAX_RECORD)
    lines = (line + "\n" for _, block in file.blocks() for line in block)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    grid, start = [], 1
    try:
        for cells in reader:
            grid.append((start, tidy(cells)))
            start = reader.line_num + 1
            if len(grid) == _ROWS:
                yield grid
                grid = []
    except csv.Error as error:
        raise ValueError(
            f'{file.name}, line {start}: broken quotes ({error}). In CSV, quote a cell that holds " and double that ".'
        ) from None
    yield grid


def _is_ours(header: list[str]) -> bool:
    return (header[:3] == _WORD_COLUMNS[:3] and "score" in header) or header[0] == "line"


def _unguarded(table: Table) -> Table:
    """A sheet that `predict` wrote, without the apostrophes that keep its cells text."""
    if _is_ours(table.columns) or table.columns[:3] == _WORD_COLUMNS[:3]:
        for cells in table.cells.values():
            cells[:] = [cell[1:] if cell[:1] == "'" and _GUARDED.match(cell, 1) else cell for cell in cells]
    return table


def write(records: Iterable[Record], dialect: str = "excel") -> Iterator[str]:
    """Tagged words get a row each. The header must name every field, so the records wait on disk."""
    columns: Record = {}

    def parts(record: Record) -> Record:
        if "tags" not in record or "tag_scores" not in record:
            return record
        fields = fields_of(record)
        return beside({}, fields, [name for name in fields if has_name([name], None, _READ_NAMES)])

    for number, record in enumerate(spooled(records, lambda record: columns.update(dict.fromkeys(parts(record)))), 1):
        cells = parts(record)
        rows = [[cells.get(column) for column in columns]]
        if cells is not record:
            words = zip(record["tokens"], record["tags"], record["tag_scores"], strict=True)
            rows = [[number, word, tag, f"{score:.4f}", *rows[0]] for word, tag, score in words]
        elif isinstance(record.get("score"), float) and "prediction" not in record:
            rows[0][list(columns).index("score")] = f"{record['score']:.4f}"
        header = [[*([] if cells is record else _WORD_COLUMNS), *columns]] if number == 1 else []
        csv.writer(sheet := io.StringIO(), dialect).writerows(map(_inert, row) for row in header + rows)
        yield sheet.getvalue()


def _inert(cell: object) -> object:
    if isinstance(cell, list | tuple | dict):
        return as_json(cell)
    return f"'{cell}" if isinstance(cell, str) and _GUARDED.match(cell) else cell


def read_xlsx(file: File, wanted: Wanted) -> Iterator[Table]:
    require_packages(file.name, "openpyxl")
    from openpyxl import load_workbook

    content = file.read_bytes()
    with _read_whole(file):
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
    check_growth(file.name, len(content), sum(part.file_size for part in parts))
    with _read_whole(file):
        sheets = load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets

    grids = ((sheet, next(_sheet_grids(sheet, file), [])) for sheet in sheets)
    heads = {sheet: [cells for _, cells in grid if cells][:HEADER_WITHIN] for sheet, grid in grids}
    filled = [sheet for sheet, rows in heads.items() if rows]
    known = [sheet for sheet in filled if _headers(heads[sheet], wanted)]
    if len(chosen := known or filled) > 1:
        titles = ", ".join(sheet.title for sheet in chosen)
        raise ValueError(f"{file.name} has more than one sheet with data: {titles}. Save each as a file of its own.")
    for sheet in chosen:
        if others := [other.title for other in filled if other is not sheet]:
            text = f"read the sheet {sheet.title} and not {', '.join(others)}"
            wanted.warnings.add(text, Place(file.name, "from line", 1))
        tables = grid_tables(file.name, _sheet_grids(sheet, file), _with_input_header(heads[sheet], wanted))
        yield from map(_unguarded, tables)


@contextmanager
def _read_whole(file: File) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # of the archive, of its XML, or of a missing part
        raise ValueError(f"{file.name} is not a whole .xlsx workbook ({error}). Open it, and save it as CSV.") from None


def _sheet_rows(sheet: Any, file: File) -> Iterator[list[str]]:
    """Without the empty cells at their ends, which a format on a whole row leaves."""
    sheet.reset_dimensions()  # some programs state a wrong size, and rows beyond it would be lost
    with _read_whole(file):
        for row in sheet.iter_rows(values_only=True):
            yield [*map(_shown, dropwhile(lambda value: value is None, reversed(row)))][::-1]


def _sheet_grids(sheet: Any, file: File) -> Iterator[Grid]:
    rows, width = enumerate(_sheet_rows(sheet, file), 1), 0
    while True:
        grid: Grid = []
        for line, cells in islice(rows, _SHEET_ROWS):
            grid.append((line, cells))
            width, where = max(width, len(cells)), file.place(line)
            check_cells(len(grid), width, where)
            if line > _MOST_ROWS:
                raise past_limit(where, "the sheet", _MOST_ROWS, "rows", "Save it as CSV.")
        if not grid:
            return
        yield [(line, tidy([*cells, *[""] * (width - len(cells))])) for line, cells in grid]


def _shown(value: object) -> str:
    """A cell much as the sheet shows it."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, bool | float):
        return str(value).upper() if isinstance(value, bool) else f"{value:.15g}"
    return "" if value is None else str(value)
