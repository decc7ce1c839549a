"""CoNLL-U."""

from ..base import Format, Wanted
from ..files import File
from ..tables import Table, grid_table
from .conll import WORD_ID, word_grid

FIELDS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]


def is_marked(file: File) -> bool:
    words = [cells for _, cells in word_grid(file.lines[:1000]) if cells]
    return bool(words) and all(len(cells) == len(FIELDS) and WORD_ID.fullmatch(cells[0]) for cells in words)


def read(file: File, wanted: Wanted) -> Table:
    """Syntactic words only: ranges (`2-3`) and empty nodes (`2.1`) have no tags of the sentence's own."""
    name, grid = file.name, word_grid(file.lines)
    for line, cells in grid:
        if cells and not (len(cells) >= len(FIELDS) and WORD_ID.fullmatch(cells[0])):
            raise ValueError(f"{name}, line {line}: a CoNLL-U line has a number and nine more fields, between TABs.")
    words = [(line, cells) for line, cells in grid if not cells or cells[0].isdecimal()]
    table = grid_table(name, [(-1, FIELDS), *words], lambda cells: cells is FIELDS)
    for row in table.rows:
        row |= {f"misc.{key}": value for key, _, value in (p.partition("=") for p in row["misc"].split("|")) if value}
    table.columns = list(dict.fromkeys(key for row in table.rows for key in row))
    return table


FORMATS = [Format("conllu", (".conllu",), is_marked, read)]
