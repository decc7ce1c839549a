"""JSON arrays and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..base import Format, Record, Wanted
from ..files import File
from ..tables import Table, record_table

_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_SURROGATE, _SURROGATE_ESCAPE = re.compile(r"[\ud800-\udfff]"), re.compile(r"\\u[dD]")
_SPACE = re.compile(r"\s*")


def read(file: File, wanted: Wanted) -> Table:
    return record_table(file.name, json_records(file.lines, file.name))


def json_records(lines: list[str], name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a JSON array or of JSON Lines. Decimals stay as they were typed."""
    text = "\n".join(lines).rstrip()
    decoder = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None)

    def skip_space(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    position, end = skip_space(0), len(text)
    in_array = text.startswith("[", position)
    if in_array:
        if not text.endswith("]"):
            raise ValueError(f"{name}, line {len(lines)}: the JSON array is not closed. Is the file cut short?")
        position, end = skip_space(position + 1), end - 1
    line, counted = 1, 0
    while position < end:
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            spot = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}, column {error.colno}"
            raise ValueError(f"{name}, line {line}: not valid JSON ({error.msg}: {spot}).") from None
        if not isinstance(record, dict):
            raise ValueError(f"{name}, line {line}: each example must be a JSON object with named fields.")
        if _SURROGATE_ESCAPE.search(text, counted, position) and _SURROGATE.search(
            json.dumps(record, ensure_ascii=False)
        ):
            raise ValueError(
                f"{name}, line {line}: a \\ud… escape is half a character, as a cut emoji leaves. Remove it."
            )
        yield line, record
        position = skip_space(position)
        if text.startswith(",", position):
            position = skip_space(position + 1)


def write_lines(records: Iterable[Record]) -> Iterator[str]:
    return (json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def write_array(records: Iterable[Record]) -> Iterator[str]:
    yield "[\n" + ",\n".join(line.rstrip() for line in write_lines(records)) + "\n]\n"


_LINES = Format("jsonl", (".jsonl", ".ndjson"), lambda f: bool(_START.match("\n".join(f.lines[:9]))), read, write_lines)
FORMATS = [_LINES, Format("json", (".json",), read=read, write=write_array)]
