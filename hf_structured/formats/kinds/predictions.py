"""The JSON of `predict`, which has each answer twice. A person may have edited either.

Once it stands in words, as a tagger's `tags` or a span model's `spans`; and once in characters, as `entities`.
"""

import zlib
from functools import lru_cache

from ..base import Wanted
from ..corpus import Record
from ..schemes import Span, is_span_tag, read_spans, resolve_scheme, write_tags
from ..tables.table import Numbered, Table
from ..text.words import find_words, flat_spans, given_spans, in_words
from ..trees import checked_spans
from ..warnings import Place

_ENTITY_KEYS = ("start", "end", "entity_group", "word")
_STALE_TAGS = ("line", "tag_scores", "entities", "top_k", "checksum", "certainty")
_STALE_SPANS = ("line", "entities", "tree", "top", "score", "top_k", "certainty", "checksum")


def _sum(items: object) -> str:
    return f"{zlib.crc32(repr(items).encode()):08x}"


def checksum(record: Record) -> str:
    """Of the tags or the spans, then of the entities, so that a reader can tell which were edited."""
    if "tags" in record:
        by_word = record["tags"]
    else:
        by_word = [sorted(span.items()) if isinstance(span, dict) else span for span in record["spans"]]
    places = [[*map(e.get, _ENTITY_KEYS)] if isinstance(e, dict) else e for e in record["entities"]]
    return f"{_sum([record['tokens'], by_word])}-{_sum(places)}"


def _was_edited(record: Record) -> tuple[bool, bool]:
    """Whether the answer in words may have been edited, and whether the entities may have."""
    written, now = str(record.get("checksum", "")).partition("-"), checksum(record).partition("-")
    return written[0] != now[0], written[2] != now[2]


def _moved(entities: list[object], text: str, predicted: set[Span]) -> list[object]:
    """Who moves an entity's end need not retype its `word`."""
    places = [(start, end) for _, start, end in predicted]
    words = [text[start:end] for start, end in places]

    def is_moved(entity: Record) -> bool:
        return entity.get("word") in words and (entity.get("start"), entity.get("end")) not in places

    return [entity | {"word": None} if isinstance(entity, dict) and is_moved(entity) else entity for entity in entities]


def fits_tags(record: Record, wanted: Wanted) -> bool:
    is_ours = {"text", "tokens", "tags", "entities"} <= record.keys() and bool({"tag_scores", "checksum"} & set(record))
    return wanted.words and is_ours and wanted.answer_column is None


@lru_cache(maxsize=1)
def _scheme(tags: frozenset[str]) -> str:
    marked = {tag for tag in tags if is_span_tag(tag) or tag in "BIMELSU"}
    scheme = "plain" if 2 * len(marked - {"O"}) < len(tags - {"O", "?"}) else resolve_scheme(marked - {"O"} or ["B-X"])
    return "IOB2" if scheme in ("IO", "IOB1") or (scheme == "plain" and marked == tags) else scheme


def convert_tags(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    tags = frozenset(str(tag) for cell in table.values("tags") if isinstance(cell, list) for tag in cell)
    for line, record in records:
        kept = {key: value for key, value in record.items() if key not in _STALE_TAGS}
        has_lists = all(isinstance(record.get(key), list) for key in ("tokens", "tags", "entities"))
        if wanted.answers and has_lists and isinstance(record.get("text"), str):
            if not tags.issuperset(map(str, record["tags"])):
                tags = tags.union(map(str, record["tags"]))
            kept |= _edited_tags(record, _scheme(tags), table.at(line))
        yield line, kept


def _edited_tags(record: Record, scheme: str, where: Place) -> Record:
    """The words and tags that the entities make, if those are what was edited."""
    text, tags, entities = record["text"], record["tags"], record["entities"]
    tags_edited, entities_edited = _was_edited(record)
    if not entities_edited:
        return {}
    if (words := find_words(text, record["tokens"])) is None or len(words) != len(tags):
        raise ValueError(f"{where}: the tokens and tags no longer fit the text. Set tag_column to entities or tags.")
    by_word = [Span(t, i, i + 1) for i, t in enumerate(tags)] if scheme == "plain" else read_spans(tags, scheme)
    tagged = {Span(label, words[first][0], words[stop - 1][1]) for label, first, stop in by_word}
    spans = flat_spans(given_spans(_moved(entities, text, tagged), text, where), text, where)
    if set(spans) - tagged == set() and all(span.label == "O" for span in tagged - set(spans)):
        return {}
    if tags_edited:
        raise ValueError(
            f"{where}: the tags and the entities differ, and it is not clear which were corrected. Set tag_column to "
            "entities or tags."
        )
    words, spans = in_words(words, spans)
    if scheme == "plain":
        labels = {at: label for label, first, stop in spans for at in range(first, stop)}
        tags = [labels.get(at, "O") for at in range(len(words))]
    else:
        tags = write_tags(spans, len(words), scheme)
    return {"tokens": [text[start:end] for start, end in words], "tags": tags}


def fits_spans(record: Record, wanted: Wanted) -> bool:
    is_ours = all(isinstance(record.get(key), list) for key in ("tokens", "spans", "entities")) and "text" in record
    return wanted.words and is_ours and wanted.answer_column is None and "tags" not in record


def _edited_spans(record: Record, where: Place) -> Record:
    """The spans, or the entities if those are what a person edited."""
    text, (spans_edited, entities_edited) = record["text"], _was_edited(record)
    words = find_words(text, record["tokens"]) or []
    try:
        spans = checked_spans(record["spans"], len(words))
    except ValueError:
        spans = []
    predicted = {Span(label, words[first][0], words[stop - 1][1]) for label, first, stop in spans}
    entities = _moved(record["entities"], text, predicted)
    if not entities_edited or predicted == set(given_spans(entities, text, where)):
        return {"offsets": "words"}
    if spans_edited:
        raise ValueError(f"{where}: the spans and the entities differ. Set tag_column to those that were corrected.")
    return {"spans": entities, "offsets": "characters"}


def convert_spans(records: Numbered, table: Table, wanted: Wanted) -> Numbered:
    for line, record in records:
        kept = {key: value for key, value in record.items() if key not in _STALE_SPANS}
        if wanted.answers:
            kept |= _edited_spans(record, table.at(line)) if fits_spans(record, wanted) else {"offsets": "words"}
        yield line, kept
