"""What a format is."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .files import File
from .tables import HeaderTest, Table

Record = dict[str, Any]


class Wanted(NamedTuple):
    """What a reader looks for, since a text table does not say whether its first row is a header."""

    is_header: HeaderTest
    words: bool = False  # whether a row may be one word
    names_input: HeaderTest | None = None  # if no answers are needed: whether a row names the input's column


class Format(NamedTuple):
    name: str
    endings: tuple[str, ...] = ()
    marked: Callable[[File], bool] = lambda file: False  # whether the content is surely of this format
    read: Callable[[File, Wanted], Table] | None = None
    write: Callable[[Iterable[Record]], Iterator[str]] | None = None
