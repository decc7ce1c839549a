"""Lines, cells and JSON records from text files, each with its line number."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

Grid = list[tuple[int, list[str]]]  # (line, cells); a blank line has no cells

_PACKED = (".xlsx", ".xls", ".ods", ".docx", ".gz", ".bz2", ".xz", ".zip", ".arrow", ".spacy")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_SURROGATE, _SURROGATE_ESCAPE = re.compile(r"[\ud800-\udfff]"), re.compile(r"\\u[dD]")
_SPACE = re.compile(r"\s*")
_LARGEST_CELL = 2**31 - 1  # csv's own limit, 128 KB, is less than a long document


def existing_file(path: str | Path) -> Path:
    file = Path(path).expanduser()
    if file.is_dir():
        raise ValueError(f"{path} is a folder. Name a file in it.")
    if not file.exists():
        raise FileNotFoundError(f"{path}: no such file.")
    if file.suffix.lower() in _PACKED:
        raise ValueError(f"{path}: {file.suffix} files are not read. Unpack it, or save it as CSV or JSON Lines.")
    return file


def read_lines(path: str | Path, encoding: str) -> list[str]:
    """The lines, without a byte-order mark or the blank lines at the end. Only CR and LF end a line."""
    advice = "Save it as UTF-8, or set encoding to the one it has, such as cp1252 or utf-16."
    try:
        text = existing_file(path).read_text(encoding=encoding)
    except LookupError:
        raise ValueError(f"Unknown encoding {encoding!r}. Usual ones are utf-8, cp1252 and utf-16.") from None
    except UnicodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise ValueError(f"{path}, line {line}: the text is not {encoding}. {advice}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{path}, line {line}: a NUL character, so this is no {encoding} text. {advice}")
    lines = [line.removeprefix("\ufeff") for line in text.split("\n")]  # joined files have a mark at every seam
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise ValueError(f"{path} is empty.")
    return lines


def aligned_lines(paths: Sequence[str | Path], encoding: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The files' lines side by side, without those that are blank in all of them."""
    files = [read_lines(path, encoding) for path in paths]
    for path, lines in zip(paths, files, strict=True):
        if len(lines) != len(files[0]):
            raise ValueError(
                f"{paths[0]} has {len(files[0])} lines but {path} has {len(lines)}. Aligned files need the same number."
            )
    for number, texts in enumerate(zip(*files, strict=True), 1):
        if any(text.strip() for text in texts):
            yield number, tuple(text.strip() for text in texts)


def split_at_spaces(line: str) -> list[str]:
    """Unlike `str.split`, this keeps a no-break or ideographic space, which corpora tag as a word."""
    return [cell for cell in line.replace("\t", " ").split(" ") if cell]


def usual_width(grid: Grid) -> int:
    widths = Counter(len(cells) for _, cells in grid if cells)
    return max(widths, key=widths.__getitem__, default=0)


def is_rectangle(grid: Grid) -> bool:
    return len({len(cells) for _, cells in grid if cells}) <= 1


def has_tabs(lines: list[str]) -> bool:
    """Whether TABs separate the file's columns."""
    data = [line for line in lines if line.strip() and not line.startswith("#")] or lines
    return 2 * sum("\t" in line for line in data) >= len(data)


def _tidy(cells: list[str]) -> list[str]:
    return [cell.strip(" \t") for cell in cells] if "".join(cells).strip() else []


def tab_grid(lines: list[str]) -> Grid:
    """Cells between TABs. Quotes are text, unless a spreadsheet evidently wrote them."""
    grid = [(number, _tidy(line.split("\t"))) for number, line in enumerate(lines, 1)]
    filled = [cell for _, cells in grid for cell in cells if cell]
    quoted = [cell for cell in filled if '"' in cell]
    is_evident = any('""' in cell[1:-1] for cell in quoted) or all(
        cell.startswith('"') or cell.isdigit() for cell in filled
    )
    if is_evident and all(_QUOTED.fullmatch(cell) for cell in quoted):
        return [(line, _tidy([c[1:-1].replace('""', '"') if '"' in c else c for c in cells])) for line, cells in grid]
    return grid


def csv_grid(lines: list[str], name: str, delimiter: str | None = None) -> Grid:
    """Cells by the CSV rules; by default between TABs, semicolons or commas, whichever gives the most even table."""
    csv.field_size_limit(_LARGEST_CELL)
    delimiter = delimiter or max("\t;,", key=lambda candidate: _evenness(lines[:100], candidate))
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    grid, start = [], 1
    try:
        for cells in reader:
            grid.append((start, _tidy(cells)))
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


def is_json(path: str | Path, lines: list[str]) -> bool:
    return Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson") or bool(_JSON_START.match("\n".join(lines[:9])))


def json_records(lines: list[str], name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSON array or of JSON Lines. Decimals stay as they were typed."""
    text = "\n".join(lines).rstrip()
    decoder = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None)

    def skip_space(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    position, end = skip_space(0), len(text)
    in_array = text.startswith("[", position)
    if in_array:
        if not text.endswith("]"):
            raise ValueError(f"{name}, line {len(lines)}: the JSON array is not closed. Is the file cut short?")
        position, end = skip_space(position + 1), end - 1
    line, counted = 1, 0
    while position < end:
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            spot = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}, column {error.colno}"
            raise ValueError(f"{name}, line {line}: not valid JSON ({error.msg}: {spot}).") from None
        if not isinstance(record, dict):
            raise ValueError(f"{name}, line {line}: each example must be a JSON object with named fields.")
        if _SURROGATE_ESCAPE.search(text, counted, position) and _SURROGATE.search(
            json.dumps(record, ensure_ascii=False)
        ):
            raise ValueError(
                f"{name}, line {line}: a \\ud… escape is half a character, as a cut emoji leaves. Remove it."
            )
        yield line, record
        position = skip_space(position)
        if text.startswith(",", position):
            position = skip_space(position + 1)
