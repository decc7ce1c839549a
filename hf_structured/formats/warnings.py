"""What a reader repaired or left out, gathered into one warning of each kind."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
def errors_at(place: Place | str) -> Iterator[None]:
    """A `ValueError` raised inside starts with the place."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


class ReaderWarning(TypedDict):
    text: str
    count: int
    lines: list[int]


class Warnings:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.places: dict[str, list[Place]] = defaultdict(list)
        self.keeps_all = True  # every place, and not only those shown
        self.reported: list[ReaderWarning] = []

    def add(self, text: str, place: Place) -> None:
        """`{}` in the text stands for the count."""
        self.counts[text] += 1
        if self.counts[text] <= SHOWN or self.keeps_all:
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
            self.report(message, count, [line for _, _, line in self.places[text]])
        self.counts.clear()
        self.places.clear()

    def report(self, text: str, count: int, lines: Iterable[int] = ()) -> None:
        logger.warning(text)
        self.reported.append(ReaderWarning(text=text, count=count, lines=list(lines)))

    def check_twins(self, labels: Iterable[str], file: str) -> None:
        """`LOC` beside `loc` or `LOC.` is most likely a slip, which would train as a label of its own."""
        spellings = defaultdict(list)
        for label in labels:
            spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".,;")].append(label)
        twins = [" and ".join(map(repr, some)) for key, some in spellings.items() if len(key) > 1 and len(some) > 1]
        if twins:
            shown = "; ".join(twins[:SHOWN])
            self.report(f"{file}: these labels are spelt almost alike, and count as different: {shown}.", len(twins))
