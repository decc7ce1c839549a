"""CoNLL-U."""

from collections.abc import Iterable, Iterator

from ...messages import first_few
from ..base import Format, Wanted
from ..io.files import File
from ..tables.grids import Grid, grid_tables
from ..tables.table import Table, plain_name
from .conll import WORD_ID, Lines

FIELDS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]


def claims(file: File, wanted: Wanted) -> bool:
    head = file.head[:500]
    words = [cells for _, cells in Lines(head).grid(head) if cells]
    return bool(words) and all(len(cells) == len(FIELDS) and WORD_ID.fullmatch(cells[0]) for cells in words)


def read(file: File, wanted: Wanted) -> Iterator[Table]:
    """Syntactic words only: ranges (`2-3`) and empty nodes (`2.1`) have no tags of the sentence's own."""
    cutter = Lines(file.head)

    def words(grid: Grid) -> Grid:
        for line, cells in grid:
            if cells and not (len(cells) >= len(FIELDS) and WORD_ID.fullmatch(cells[0])):
                raise ValueError(f"{file.place(line)}: a CoNLL-U line has a number and nine more fields, between TABs.")
        return [(line, cells) for line, cells in grid if not cells or cells[0].isdecimal()]

    asked = str(wanted.answer_column)
    keys: dict[str, None] = {}
    grids = (words(cutter.grid(lines, first)) for first, lines in file.blocks())
    for table in grid_tables(file.name, grids, wanted, FIELDS):
        misc = {
            cell: dict(part.split("=", 1) for part in cell.split("|") if "=" in part) for cell in table.values("misc")
        }
        keys |= dict.fromkeys(key for parts in misc.values() for key in parts)
        # The key of the tags may first appear anywhere.
        for key in [*keys, *([asked[5:]] if _is_absent(asked, keys) else [])]:
            name = asked if plain_name(f"misc.{key}") == plain_name(asked) else f"misc.{key}"
            table.cells[name] = [misc[cell].get(key) or "O" for cell in table.values("misc")]
        table.columns = list(table.cells)
        yield cutter.noted(table)
    if _is_absent(asked, keys):
        raise ValueError(f"{file.name} has no column {asked!r} for tag_column. Its MISC keys are {first_few([*keys])}.")


def _is_absent(column: str, keys: Iterable[str]) -> bool:
    return column.lower().startswith("misc.") and plain_name(column[5:]) not in map(plain_name, keys)


FORMATS = [Format("conllu", (".conllu",), claims, read)]
