"""CLUENER: `label` maps each type to its mentions, and each mention to its places, with the ends included."""

from ..base import Wanted
from ..corpus import Record
from ..tables.table import Numbered, Table


def fits(record: Record, wanted: Wanted) -> bool:
    types = record.get("label")
    return wanted.words and isinstance(types, dict) and any(isinstance(value, dict) for value in types.values())


def convert(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    for line, record in records:
        try:
            spans = [
                {"start": start, "end": last + 1, "label": label, "text": mention}
                for label, mentions in (record.get("label") or {}).items()
                for mention, places in mentions.items()
                for start, last in places
            ]
        except (AttributeError, TypeError, ValueError):
            shape = '{"type": {"mention": [[first, last]]}}'
            raise ValueError(f"{table.at(line)}: label should be like {shape}.") from None
        yield line, record | {"label": spans}
