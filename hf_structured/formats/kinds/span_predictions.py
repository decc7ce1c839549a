"""A span model's own JSON, which has each answer twice: as `spans` in words and as `entities` in characters."""

from ..base import Format, Wanted
from ..corpus import Record
from ..schemes import Span
from ..tables.table import Numbered, Table
from ..text.character_spans import given_spans
from ..text.words import find_words
from ..trees import checked_spans
from .predictions import edited, moved

_STALE = ("line", "entities", "tree", "top", "score", "top_k", "certainty", "checksum")


def fits(record: Record, wanted: Wanted) -> bool:
    is_ours = all(isinstance(record.get(key), list) for key in ("tokens", "spans", "entities")) and "text" in record
    return wanted.words and is_ours and wanted.answer_column is None and "tags" not in record


def _answer(record: Record, where: str) -> Record:
    """The spans, or the entities if those are what a person edited."""
    text, (spans_edited, entities_edited) = record["text"], edited(record)
    words = find_words(text, record["tokens"]) or []
    try:
        predicted = {
            Span(label, words[a][0], words[b - 1][1]) for label, a, b in checked_spans(record["spans"], len(words))
        }
    except ValueError:
        predicted = set()
    entities = moved(record["entities"], text, predicted)
    if not entities_edited or predicted == set(given_spans(entities, text, where)):
        return {"offsets": "words"}
    if spans_edited:
        raise ValueError(f"{where}: the spans and the entities differ. Set tag_column to those that were corrected.")
    return {"spans": entities, "offsets": "characters"}


def convert(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    for line, record in records:
        kept = {key: value for key, value in record.items() if key not in _STALE}
        if wanted.answers:
            kept |= _answer(record, str(table.at(line))) if fits(record, wanted) else {"offsets": "words"}
        yield line, kept


FORMATS = [Format("span-predictions", fits=fits, convert=convert)]
