"""What a task hands to the report."""

from typing import Any, NamedTuple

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

    line: int
    lines: list[Line]


class Analysis(NamedTuple):
    """`counts` has `errors` by kind, and perhaps `confusion`, `mentions`, `precision_recall` and `reliability`."""

    counts: dict[str, Any]
    kinds: dict[str, str]  # what each kind of error means
    rows: list[Shown]
    order: str = "in the file's order"
