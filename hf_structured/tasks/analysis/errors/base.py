"""What a task hands to the report."""

from pathlib import Path
from typing import NamedTuple

from ....formats.corpus import Corpus, Record

RIGHT = "right"


class Mark(NamedTuple):
    """The characters `start` to `end` of a line. Its `kind` is that of its error, or `RIGHT`."""

    start: int
    end: int
    label: str
    kind: str
    score: float | None = None


class Line(NamedTuple):
    caption: str
    text: str | None  # None repeats the line above
    marks: list[Mark]


class Shown(NamedTuple):
    """A row of the file, or a part of a long one."""

    line: int | str
    lines: list[Line]


def lines_of(corpus: Corpus) -> list[int | str]:
    """Where each row starts; with its file, if there are several."""
    named = [f"{line} of {Path(file).name}" for line, file in zip(corpus.lines, corpus.files, strict=False)]
    return [*(named or corpus.lines)]


class Analysis(NamedTuple):
    """`counts` has `errors` by kind, and perhaps `confusion`, `mentions`, `precision_recall` and `reliability`."""

    counts: Record
    kinds: dict[str, str]  # what each kind of error means
    rows: list[Shown]
    order: str = "in the file's order"
