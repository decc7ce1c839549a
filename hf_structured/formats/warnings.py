"""What a reader repaired or left out, gathered into one warning of each kind."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypedDict

logger = logging.getLogger(__name__)

SHOWN = 10


class Place(NamedTuple):
    file: str
    unit: str  # "line" or "row"
    line: int

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.line}"


@contextmanager
def errors_at(place: Place) -> Iterator[None]:
    """A `ValueError` raised inside starts with the place."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


class ReaderWarning(TypedDict):
    text: str
    count: int
    lines: list[int]


_gathered: ContextVar[list[ReaderWarning] | None] = ContextVar("warnings", default=None)


@contextmanager
def gathered() -> Iterator[list[ReaderWarning]]:
    """What the readers warn of meanwhile, with every line."""
    found: list[ReaderWarning] = []
    token = _gathered.set(found)
    try:
        yield found
    finally:
        _gathered.reset(token)


def warn(text: str, count: int, lines: list[int]) -> None:
    logger.warning(text)
    warning = ReaderWarning(text=text, count=count, lines=lines)
    if (found := _gathered.get()) is not None and warning not in found:  # each level of tags is a reading of its own
        found.append(warning)


def warn_of_twins(labels: Iterable[str], file: str) -> None:
    """`LOC` beside `loc` or `LOC.` is most likely a slip, which would train as a label of its own."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".,;")].append(label)
    if twins := [" and ".join(map(repr, some)) for key, some in spellings.items() if len(key) > 1 and len(some) > 1]:
        text = f"{file}: these labels are spelt almost alike, and count as different: {'; '.join(twins[:SHOWN])}."
        warn(text, len(twins), [])


class Warnings:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.places: dict[str, list[Place]] = defaultdict(list)

    def add(self, text: str, place: Place) -> None:
        """`{}` in the text stands for the count."""
        self.counts[text] += 1
        if self.counts[text] <= SHOWN or _gathered.get() is not None:
            self.places[text].append(place)

    def unread(self, kind: str, place: Place, count: int = 1) -> None:
        """Annotations that no task learns from."""
        for _ in range(count):
            self.add(f"{{}} {kind}(s) are not read", place)

    def no_examples(self, name: str) -> ValueError:
        """With what was left out, which is often the cause."""
        return ValueError(" ".join([f"{name} holds no examples.", *self.messages()]))

    def messages(self) -> list[str]:
        messages = []
        for text, count in self.counts.items():
            file, unit, _ = self.places[text][0]
            places = dict.fromkeys(self.places[text][:SHOWN])
            shown = ", ".join(str(line) if name == file else f"{name} {unit} {line}" for name, _, line in places)
            more = f" and {count - SHOWN} more" if count > SHOWN else ""
            messages.append(f"{file}: {text.replace('{}', str(count), 1)}: {unit} {shown}{more}.")
        return messages

    def warn(self) -> None:
        for (text, count), message in zip(self.counts.items(), self.messages(), strict=True):
            warn(message, count, [line for _, _, line in self.places[text]])
        self.counts.clear()
        self.places.clear()
