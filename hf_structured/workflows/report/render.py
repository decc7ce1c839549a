"""`hf_structured.render`."""

import zlib
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from ...formats.text.words import checked_text
from .templates import template


class Html(str):
    """A string that a notebook shows as HTML."""

    def _repr_html_(self) -> str:
        return str(self)


def render(text: str, entities: Iterable[Mapping[str, Any]]) -> Html:
    """The text with its entities marked, as HTML that a notebook shows. Entities may lie inside each other.

    Each has `start` and `end` in characters, a type as `entity_group`, `entity` or `label`, and perhaps a `score`:
    what the pipeline returns. One that crosses the end of another is shown in two parts.
    """
    checked_text(text)
    marks = sorted((_mark(entity, len(text)) for entity in entities), key=lambda mark: (mark["start"], -mark["end"]))
    pieces: list[tuple[str, Any]] = []
    opened: list[dict[str, Any]] = []
    done, waiting = 0, marks[::-1]
    for edge in sorted({len(text), *(mark[side] for mark in marks for side in ("start", "end"))}):
        pieces.append(("text", text[done:edge]))
        first = next((depth for depth, mark in enumerate(opened) if mark["end"] == edge), len(opened))
        pieces += [("close", mark) for mark in reversed(opened[first:])]
        opened[first:] = [mark for mark in opened[first:] if mark["end"] > edge]
        while waiting and waiting[-1]["start"] == edge:
            opened.append(waiting.pop())
        pieces += [("open", mark) for mark in opened[first:]]
        done = edge
    return Html(template("entities.html").render(pieces=pieces))


def _mark(entity: Any, length: int) -> dict[str, Any]:
    keys = entity if isinstance(entity, Mapping) else ()
    label = next((entity[key] for key in ("entity_group", "entity", "label") if key in keys), None)
    if label is None or not all(isinstance(entity.get(side), Integral) for side in ("start", "end")):
        raise ValueError(f"An entity needs start, end and entity_group, as the pipeline gives them, not {entity!r}")
    if not 0 <= entity["start"] < entity["end"] <= length:
        raise ValueError(f"The entity {entity!r} is empty, or lies outside the text's {length} characters")
    hue = zlib.crc32(str(label).encode()) % 360  # a type has one colour in every text
    return {"start": entity["start"], "end": entity["end"], "label": label, "score": entity.get("score"), "hue": hue}
