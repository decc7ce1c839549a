"""doccano's JSON Lines. Like any program in a browser, it counts UTF-16 units, of which an emoji has two."""

from collections.abc import Iterable, Iterator
from itertools import count

from ..base import Wanted, entities_of, fields_of, input_list, objects_in
from ..corpus import Record, beside
from ..io.files import spooled
from .json_rows import write_lines


def to_utf16(text: str, offset: int) -> int:
    return len(text[:offset].encode("utf-16-le")) // 2


def from_utf16(text: str, offset: int) -> int:
    """An offset beyond the text stays beyond it."""
    units = text.encode("utf-16-le")
    return len(units[: 2 * offset].decode("utf-16-le", "ignore")) + max(offset - len(units) // 2, 0)


def fits(record: Record, wanted: Wanted) -> bool:
    labels = record.get("label", record.get("labels"))
    has_triples = isinstance(labels, list) and any(isinstance(item, list | tuple) for item in labels)
    return wanted.words and (has_triples or any("start_offset" in item for item in objects_in(record.get("entities"))))


def _with_relations(record: Record, spans: list[tuple[int, int, str]]) -> Record:
    """A span on the same words as one of the input takes its id, and a relation stays if both its spans do."""
    text, given = record["text"], [span for span in input_list(record, "entities") if "id" in span]
    places = [(span.get("start_offset"), span.get("end_offset")) for span in given]
    in_characters = [(from_utf16(text, start), from_utf16(text, end), label) for start, end, label in spans]
    # The input may count UTF-16 units or characters.
    counted = max(spans, in_characters, key=lambda some: len({span[:2] for span in some}.intersection(places)))
    by_label = {(*place, span.get("label")): span["id"] for place, span in zip(places, given, strict=True)}
    ids = [by_label.pop(span, None) for span in counted]
    by_place = {key[:2]: value for key, value in by_label.items()}
    ids = [by_place.pop(span[:2], None) if old is None else old for span, old in zip(counted, ids, strict=True)]
    kept = {str(old) for old in ids if old is not None}
    relations = [r for r in input_list(record, "relations") if {str(r.get("from_id")), str(r.get("to_id"))} <= kept]
    taken = {str(span["id"]) for span in given}
    fresh = (number for number in count(1) if str(number) not in taken)
    entities = [
        {"id": next(fresh) if old is None else old, "label": label, "start_offset": start, "end_offset": end}
        for old, (start, end, label) in zip(ids, spans, strict=True)
    ]
    return {"entities": entities, "relations": relations}


def _task(record: Record, has_relations: bool) -> Record:
    text = record["text"]
    spans = [(to_utf16(text, start), to_utf16(text, end), label) for start, end, label in entities_of(record)]
    task = {"text": text} | (_with_relations(record, spans) if has_relations else {"label": spans})
    if to_utf16(text, len(text)) > len(text):
        task["offsets"] = "utf-16"  # doccano keeps the field, so the export says how it counts
    return beside(task, fields_of(record), ["offsets"])


def write(records: Iterable[Record]) -> Iterator[str]:
    """A project with relations has a layout of its own, in every row. So the records wait on disk."""
    has_relations: set[bool] = set()
    waiting = spooled(records, lambda one: has_relations.update("from_id" in r for r in input_list(one, "relations")))
    return write_lines(_task(record, any(has_relations)) for record in waiting)
