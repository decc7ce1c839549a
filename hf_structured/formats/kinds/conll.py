"""Column files: a word on each line and a blank line after each sentence."""

import re
from collections.abc import Iterable, Iterator

from .. import files
from ..base import Format, Record, Wanted
from ..files import File, Grid
from ..gold import looks_like_spans
from ..schemes import is_foreign, is_span_tag
from ..tables import Table, grid_table

WORD_ID = re.compile(r"\d+([-.]\d+)?")


def read(file: File, wanted: Wanted) -> Table:
    grid = word_grid(file.lines)
    if not files.is_rectangle(grid) and not wanted.is_header(next(cells for _, cells in grid if cells)):
        grid = [(line, [cell for cell in cells if cell]) for line, cells in grid]  # TABs repeated to line columns up
    return grid_table(file.name, grid, wanted.is_header)


def has_columns(file: File) -> bool:
    """Whether a file that needs no tags has a word on each line, and not a sentence."""
    if file.suffix in (".conll", ".iob", ".iob2", ".bio", ".bmes") or files.has_tabs(lines := file.lines):
        return True
    grid = word_grid(lines)
    words, width = [cells for _, cells in grid if cells], files.usual_width(grid)
    first, last = ([cells[end] for cells in words if len(cells) == width] for end in (0, -1))
    if not last or len(last) < 0.9 * len(words):
        return False
    if width == 1:
        return any(not line.strip() for line in lines)
    is_capitals = "".join(last).isupper() and not "".join(first).isupper()
    return is_capitals or looks_like_spans(last) or looks_like_spans(first)


def word_grid(lines: list[str]) -> Grid:
    """The cells of the lines that hold words. A `-DOCSTART-` line is as good as a blank one."""
    tabs = files.has_tabs(lines)
    if tabs:
        grid = [(line, _retyped(cells)) for line, cells in files.tab_grid(lines)]
    else:
        grid = [(line, files.split_at_spaces(text) if text.strip() else []) for line, text in enumerate(lines, 1)]
    return _drop_comments([(line, [] if "-DOCSTART-" in cells[:2] else cells) for line, cells in grid], lines)


def _retyped(cells: list[str]) -> list[str]:
    """A line of a TAB file that was typed with spaces instead."""
    if len(cells) != 1 or cells[0].startswith("# "):
        return cells
    parts = files.split_at_spaces(cells[0])
    return parts if parts[0] == "-DOCSTART-" or not is_foreign(parts[-1]) else cells


def _drop_comments(grid: Grid, lines: list[str]) -> Grid:
    """A line that starts with `#` is a comment only if it cannot be a word with its tag."""
    plain = [(line, cells) for line, cells in grid if cells and not cells[0].startswith("#")]
    width, last_cells = files.usual_width(plain), {cells[-1] for _, cells in plain}
    is_numbered = width > 2 and is_numeric([cells[0] for _, cells in plain[len(plain) > 1 :]])

    def is_cased_like_tags(cell: str) -> bool:
        return cell == cell.upper() or (cell.islower() and any(map(str.islower, last_cells)))

    def is_comment(text: str, cells: list[str], opens_sentence: bool) -> bool:
        if is_numbered or re.match(r"#(begin|end) document", text):
            return True
        last = cells[-1]
        has_tag = last in last_cells or not is_foreign(last) or is_cased_like_tags(last)
        is_prose = re.match(r"#+ +\S", text) is not None
        if len(cells) == width or not width:
            is_setting = "=" in cells[1:-1] or (width == 1 and is_prose)
            return is_prose and opens_sentence and (is_setting or not has_tag)
        if "=" not in text and any(map(is_span_tag, cells[1:])):
            return False
        return is_prose or (opens_sentence and (len(files.split_at_spaces(text)) > width or not text.strip("# \t")))

    kept: Grid = []
    for line, cells in grid:
        opens_sentence = not kept or not kept[-1][1]
        if not (cells and cells[0].startswith("#") and is_comment(lines[line - 1].lstrip(), cells, opens_sentence)):
            kept.append((line, cells))
    return kept


def is_numeric(cells: list[str]) -> bool:
    """Whether a column numbers words or sentences. A rare slip does not change that."""
    filled = [cell for cell in cells if cell]
    return 20 * sum(WORD_ID.fullmatch(cell) is not None for cell in filled) >= 19 * len(filled) > 0


def write(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        if odd := [word for word in record["tokens"] if not word or re.search("[\t\r\n]", word)]:
            raise ValueError(f"A column file cannot hold the word {odd[0]!r} of line {record['line']}. Write JSON.")
        yield "".join(f"{word}\t{tag}\n" for word, tag in zip(record["tokens"], record["tags"], strict=True)) + "\n"


FORMATS = [Format("conll", read=read, write=write)]
