"""Plain text: an input or an answer on each line, or one text in a file."""

from collections.abc import Iterable, Iterator

from ..base import Wanted
from ..corpus import Record
from ..io.files import File
from ..tables.table import Numbered, Table
from ..text.words import MAX_CHARACTERS


def read(file: File, wanted: Wanted) -> Iterator[Table]:
    for first, lines in file.blocks():
        if numbers := [number for number, text in enumerate(lines, first) if text.strip()]:
            yield Table(file.name, ["text"], numbers, {"text": [lines[number - first].rstrip() for number in numbers]})


def whole_text(file: File, newline: str | None = None) -> str:
    text = ""
    for block in file.read_texts(newline):
        text += block
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"{file.name} has more than {MAX_CHARACTERS:,} characters, the limit of a text. Split it.")
    return text


def read_document(file: File, wanted: Wanted) -> Numbered:
    yield 1, {"text": whole_text(file).removeprefix("\ufeff")}


def write(records: Iterable[Record]) -> Iterator[str]:
    """Each answer stands on its record's `line`."""
    written = 0
    for record in records:
        answer = " ".join(record["prediction"].splitlines())
        yield "\n" * (record["line"] - written - 1) + answer + "\n"
        written = record["line"]
