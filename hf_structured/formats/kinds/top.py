"""TOP brackets, `[IN:INTENT words [SL:SLOT words ] ]`, with a parse on each line."""

import re
from collections.abc import Callable, Iterable, Iterator

from ..base import Format, Wanted
from ..corpus import Record, composed
from ..io.files import File
from ..io.limits import MAX_BRACKET_DEPTH, check_text, past_limit
from ..schemes import Span
from ..tables.table import Numbered
from ..trees import as_records, checked_spans, top_text, unescaped
from ..warnings import Place
from .penn import bracket_reader

START = re.compile(r"\s*\[\s*IN:", re.IGNORECASE)
_TOKEN = re.compile(r"\[\s*(IN:|SL:)([^\s\[\]]+)|(\])|((?:(?!\[(?:IN|SL):)[^\s\]])+)", re.IGNORECASE)


def _record(text: str, where: Place) -> Record:
    tokens: list[str] = []
    spans, opened = list[Span](), list[int]()
    for prefix, name, _, word in _TOKEN.findall(check_text(text, where)):
        if not opened and (spans or not prefix):
            raise ValueError(f"{where}: {word or prefix or ']'!r} stands outside the parse, which is one [IN:… ].")
        if prefix:
            opened.append(len(spans))
            if len(opened) > MAX_BRACKET_DEPTH:
                raise past_limit(where, "the parse", MAX_BRACKET_DEPTH, "levels of brackets", "")
            spans.append(Span(prefix.upper() + name, len(tokens), 0))
        elif word:
            tokens.append(composed(unescaped(word)))
        else:
            index = opened.pop()
            span = spans[index] = spans[index]._replace(end=len(tokens))
            if span.start == span.end:
                raise ValueError(f"{where}: {span.label} holds no words. A span model needs them all in the parse.")
    if opened:
        raise ValueError(f"{where}: {spans[opened[-1]].label} lacks its ']'.")
    return {"tokens": tokens, "spans": as_records(spans)}


def top_records(lines: Iterable[tuple[int, str]], place: Callable[[int], Place]) -> Numbered:
    return ((line, _record(text, place(line))) for line, text in lines if text.strip())


def write(records: Iterable[Record]) -> Iterator[str]:
    return (top_text(record["tokens"], checked_spans(record["spans"])) + "\n" for record in records)


def claims(file: File, wanted: Wanted) -> bool:
    first = next((line for line in file.head if line.strip()), "")
    return bool(START.match(first)) and "\t" not in first.strip() and first.rstrip().endswith("]")


FORMATS = [Format("top", (".top",), claims, bracket_reader(top_records), write)]
