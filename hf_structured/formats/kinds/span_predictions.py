"""A span model's own JSON, which has each answer twice: as `spans` in words and as `entities` in characters."""

from ..base import Format, Wanted
from ..character_spans import given_spans
from ..corpus import Record
from ..schemes import Span
from ..tables import Numbered, Table
from ..texts import find_words
from ..trees import checked_spans

_STALE = ("line", "entities", "tree", "top", "score", "top_k", "certainty")


def fits(record: Record, wanted: Wanted) -> bool:
    is_ours = all(isinstance(record.get(key), list) for key in ("tokens", "spans", "entities")) and "text" in record
    return wanted.words and is_ours and wanted.answer_column is None and "tags" not in record


def _agree(record: Record, where: str) -> bool:
    words = find_words(record["text"], record["tokens"])
    try:
        spans = checked_spans(record["spans"], len(words or ()))
    except ValueError:
        return False
    in_characters = {Span(label, words[start][0], words[end - 1][1]) for label, start, end in spans} if words else set()
    return in_characters == set(given_spans(record["entities"], record["text"], where))


def convert(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    for line, record in records:
        where = f"{table.name}, {table.unit} {line}"
        if wanted.answers and fits(record, wanted) and not _agree(record, where):
            raise ValueError(
                f"{where}: the spans and the entities differ. Set tag_column to those that were corrected."
            )
        kept = {key: value for key, value in record.items() if key not in _STALE}
        yield line, kept | ({"offsets": "words"} if wanted.answers else {})


FORMATS = [Format("span-predictions", fits=fits, convert=convert)]
