"""The layouts in which JSON lists spans. They differ only in where the offsets, the label and the mention stand."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import pairwise, zip_longest
from typing import NamedTuple

from ..corpus import Record
from ..schemes import Span, is_span_tag
from ..tables.column_names import SPAN_NAMES, TAG_NAMES
from ..tables.table import as_list, is_blank, plain_name
from ..text.words import Offsets
from ..trees import outer_first
from ..warnings import Place

# Each part of a span: its type, and its usual names. The first name that a span has counts, and for one part only.
PARTS = {
    "start": (
        int | float | str,
        "start start_offset start_char char_start start_idx start_index start_pos begin offset",
    ),
    "end": (int | float | str, "end end_offset end_char char_end end_idx end_index end_pos stop"),
    "length": (int | str, "length"),
    "pair": (list | tuple, "span pos position offset offsets char_span"),
    "indices": (list | tuple, "index indices"),
    "label": (str | list, "label labels entity_group entity_type type types tag category class slot entity name"),
    "text": (str | list, "text word mention entity_text entity_name entity name span value"),
}
_QUOTES = ("text", "word")  # a field such as `name` or `value` may hold something other than the covered text
_IGNORED = re.compile(r'\\n|[\s"]')
_NUMBER = re.compile(r"\d+(\.0)?")
_plain = lru_cache(maxsize=1024)(plain_name)
_NAMES = {part: [*map(plain_name, names.split())] for part, (_, names) in PARTS.items()}


class Marked(NamedTuple):
    """A span as the file gives it. It has several `parts` if it has gaps, and none if it is only `quoted`."""

    label: str
    parts: Offsets
    quoted: str | None
    where: Place
    excludes_end: bool = False  # whether that is sure

    def trimmed(self, text: str) -> Span:
        covered = text[self.parts[0][0] : self.parts[-1][1]]
        start = self.parts[0][0] + len(covered) - len(covered.lstrip())
        return Span(self.label, start, start + len(covered.strip()))

    def is_quoted_right(self, text: str) -> bool:
        """Tools escape line breaks, and some corpora blank out a mention's quotation marks."""
        covered = text[self.parts[0][0] : self.parts[-1][1]]
        return self.quoted is None or _IGNORED.sub("", self.quoted) == _IGNORED.sub("", covered)


def _lists_parts(cell: Record, text: str) -> bool:
    """Types of mentions may be named `text` and `type`, but then what `type` lists stands in the row's text."""
    lists = {_plain(name): as_list(some or []) for name, some in cell.items()}
    labels = [lists[name] for name in _NAMES["label"][:5] if name in lists]
    are_mentions = any(lists.values()) and all(str(label) in text for some in labels for label in some)
    return bool(labels) and (not lists.keys().isdisjoint(_NAMES["start"]) or ("text" in lists and not are_mentions))


def list_parts(rows: Iterable[tuple[object, object]]) -> bool:
    """Whether most mappings, each with its row's text or words, have a list for each part of their spans."""
    mappings = [(cell, " ".join(map(str, as_list(text)))) for cell, text in rows if isinstance(cell, dict) and cell]
    filled = [(cell, text) for cell, text in mappings if any(cell.values())] or mappings
    return 2 * sum(_lists_parts(cell, text) for cell, text in filled) > len(filled)


def listed(cell: object, by_part: bool) -> object:
    """A mapping of spans as a list of them. It has a list for each part, or else the mentions of each type."""
    if not isinstance(cell, dict):
        return cell
    if by_part:
        return [dict(zip(cell, parts, strict=True)) for parts in zip_longest(*map(as_list, cell.values()))]
    if set(map(_plain, cell)).intersection(map(_plain, SPAN_NAMES + TAG_NAMES)):  # it only groups columns
        return cell
    items: list[object] = []
    for label, mentions in cell.items():
        if isinstance(mentions, dict):  # CLUENER lists the places of each mention
            mentions = [{"text": text, "span": at} for text, places in mentions.items() for at in as_list(places or [])]
        for one in as_list(mentions):
            if not is_blank(one):
                items.append({"label": label} | one if isinstance(one, dict) else [*as_list(one), label])
    return items


def _named_parts(item: Record, text: str, fields: Mapping[str, str]) -> Record:
    left, found = {_plain(key): value for key, value in item.items()}, {}
    for part, given in fields.items():
        found[part] = left.pop(_plain(str(given)), None)
    for part, names in _NAMES.items():
        name = next((name for name in names if name in left and isinstance(left[name], PARTS[part][0])), None)
        if name and part not in found:
            found[part] = left.pop(name)
            if part == "text" and name not in _QUOTES and found.keys() & {"start", "pair", "indices"}:
                found[part] = found[part] if name != "value" and str(found[part]) in text else None
    if found.get("start") is None and sum(type(value) is int for value in left.values()) > 1:
        found["start"] = ""  # it may have offsets under other names, and so is not looked for as a mention
    return found | {"label": "span"} if item.get("entity_group") == "" else found


def _placed_parts(item: list[object]) -> Record:
    """`[start, end, label]` in any order and perhaps with the mention, or `[mention, label]`."""
    values = [value for part in item for value in as_list(part)]
    numbers = [value for value in values if isinstance(value, int | float) and not value % 1]  # and no score
    texts = [value for value in values if isinstance(value, str)]
    if not numbers and len(texts) == 2 and not is_span_tag(texts[1]):
        return {"text": texts[0], "label": texts[1]}
    if not numbers:
        numbers, texts = texts[:2], texts[2:]  # type: ignore[assignment]  # a sheet's numbers may be text
    return {"pair": numbers, "label": texts}


def _number(value: object) -> int:
    if not _NUMBER.fullmatch(str(value)):
        raise ValueError
    return int(float(str(value)))


def _offsets(found: Record) -> tuple[Offsets, bool]:
    """A span's parts, and whether they surely exclude their ends."""
    if found.get("end") is not None:
        return [(_number(found.get("start")), _number(found["end"]))], False
    if pairs := found.get("pair"):
        pairs = pairs if isinstance(pairs[0], list | tuple) else [pairs]
        return sorted((_number(start), _number(end)) for start, end in pairs), False
    if indices := found.get("indices"):
        return sorted((index, index + 1) for index in map(_number, indices)), True
    if found.get("start") is None and found.get("text"):
        return [], True
    start = _number(found.get("start"))
    return [(start, start + _number(found.get("length") or len(found.get("text") or "") or None))], True


def marked_span(item: object, text: str, where: Place, fields: Mapping[str, str] | None = None) -> Marked:
    """`fields` names those parts whose names are not the usual ones."""
    if isinstance(item, Marked):
        return item
    found = _named_parts(item, text, fields or {}) if isinstance(item, dict) else _placed_parts(as_list(item))
    labels = as_list(found.get("label"))
    quoted = " ".join(map(str, as_list(found["text"]))) if found.get("text") is not None else None
    try:
        parts, excludes_end = _offsets(found)
        if len(labels) == 2 and not isinstance(item, dict):  # one of the two is the mention
            labels.sort(key=lambda one: (str(one) in text, text.startswith(str(one), parts[0][0])))
            quoted = str(labels.pop())
        (label,) = labels
        if not (isinstance(label, str) and label.strip()):
            raise ValueError
    except (TypeError, ValueError):
        raise ValueError(
            f"{where}: a span needs a start, an end and the name of one label: {str(item)[:80]}. If its fields have "
            f"other names, set span_fields, as in {{start: from, end: to}}. The parts are {', '.join(PARTS)}."
        ) from None
    is_broken = any(end < start for (_, end), (start, _) in pairwise(parts))
    return Marked(label.strip(), parts, None if is_broken else quoted, where, excludes_end)


def given_spans(spans: Iterable[Marked], text: str) -> list[Span]:
    """Each span once, without the white space that it takes in; outer ones first."""
    kept = []
    for span in spans:
        start, end = (span.parts[0][0], span.parts[-1][1]) if span.parts else (0, 0)
        if end > len(text) or not text[start:end].strip():
            cause = f"is blank or lies beyond the text's {len(text)} characters"
            raise ValueError(f"{span.where}: the span {start}:{end} {cause}.")
        if not span.is_quoted_right(text):
            raise ValueError(
                f"{span.where}: the span {start}:{end} should be {span.quoted!r}, but the text has "
                f"{text[start:end]!r} there. Offsets must count in the text as it was annotated."
            )
        kept.append(span.trimmed(text))
    return outer_first(dict.fromkeys(kept))
