"""doccano's JSON Lines. Like any program in a browser, it counts UTF-16 units, of which an emoji has two."""

from collections.abc import Iterable, Iterator

from ..base import Format, Wanted, entities_of, fields_of
from ..corpus import Record, beside
from .json_rows import write_lines


def to_utf16(text: str, offset: int) -> int:
    return len(text[:offset].encode("utf-16-le")) // 2


def from_utf16(text: str, offset: int) -> int:
    """An offset beyond the text stays beyond it."""
    units = text.encode("utf-16-le")
    return len(units[: 2 * offset].decode("utf-16-le", "ignore")) + max(offset - len(units) // 2, 0)


def fits(record: Record, wanted: Wanted) -> bool:
    labels, entities = record.get("label", record.get("labels")), record.get("entities")
    return wanted.words and (
        (isinstance(labels, list) and any(isinstance(item, list | tuple) for item in labels))
        or (isinstance(entities, list) and any(isinstance(item, dict) and "start_offset" in item for item in entities))
    )


def _task(record: Record) -> Record:
    text = record["text"]
    task = {
        "text": text,
        "label": [[to_utf16(text, a), to_utf16(text, b), label] for a, b, label in entities_of(record)],
    }
    if to_utf16(text, len(text)) > len(text):
        task["offsets"] = "utf-16"  # doccano keeps the field, so the export says how it counts
    return beside(task, fields_of(record), ["offsets"])


def write(records: Iterable[Record]) -> Iterator[str]:
    return write_lines(map(_task, records))


FORMATS = [Format("doccano", write=write, fits=fits)]
