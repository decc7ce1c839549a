"""Alpaca and Dolly rows: an instruction, with an input that may be empty."""

from ..base import Format, Wanted
from ..chats import SETTING_COLUMNS, check_verdict, in_setting
from ..corpus import Record, beside
from ..tables.table import Numbered, Table, cell_text, is_blank, plain_name
from ..warnings import errors_at


def fits(record: Record, wanted: Wanted) -> bool:
    names = set(map(plain_name, record))
    is_open = wanted.pairs and wanted.input_column is None and "prediction" not in names
    return is_open and "instruction" in names and ("input" in names or "source" not in names)


def convert(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    for line, record in records:
        where = table.at(line)
        cells = {plain_name(key): value for key, value in record.items()}
        names = [name for name in ("instruction", "input", "context") if not is_blank(cells.get(name))]
        source = "\n\n".join(cell_text(cells[name], where, f"column {name}").strip() for name in names)
        setting = {name: cells[plain_name(name)] for name in SETTING_COLUMNS if plain_name(name) in cells}
        with errors_at(where):
            own = {"source": source, **setting} if wanted.messages else {"source": in_setting(source, setting)}
            if wanted.answers:
                check_verdict(record)
        is_preference = "chosen" in cells and not cells.keys() & {"output", "response"}
        yield line, beside(own | ({"output": cells["chosen"]} if is_preference else {}), record)


FORMATS = [Format("alpaca", fits=fits, convert=convert)]
