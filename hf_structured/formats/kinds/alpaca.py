"""Alpaca and Dolly rows: an instruction, with an input that may be empty."""

from ..base import Format, Wanted
from ..corpus import Record, beside
from ..tables import Numbered, Table, cell_text, is_blank, plain_name


def fits(record: Record, wanted: Wanted) -> bool:
    names = set(map(plain_name, record))
    is_open = wanted.pairs and wanted.input_column is None and "prediction" not in names
    return is_open and "instruction" in names and ("input" in names or "source" not in names)


def convert(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    for line, record in records:
        cells, where = {plain_name(key): value for key, value in record.items()}, f"{table.name}, {table.unit} {line}"
        names = [name for name in ("system", "instruction", "input", "context") if not is_blank(cells.get(name))]
        source = "\n\n".join(cell_text(cells[name], where, f"column {name}").strip() for name in names)
        yield line, beside({"source": source}, record)


FORMATS = [Format("alpaca", fits=fits, convert=convert)]
