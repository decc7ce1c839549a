"""What a reader repaired or left out, gathered into one warning of each kind."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypedDict

logger = logging.getLogger(__name__)

SHOWN = 10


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
    remark = ReaderWarning(text=text, count=count, lines=lines)
    if (found := _gathered.get()) is not None and remark not in found:  # each level of tags is a reading of its own
        found.append(remark)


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
        self.places: dict[str, list[tuple[str, str, int]]] = defaultdict(list)

    def add(self, text: str, file: str, unit: str, line: int) -> None:
        """`{}` in the text stands for the count."""
        self.counts[text] += 1
        if self.counts[text] <= SHOWN or _gathered.get() is not None:
            self.places[text].append((file, unit, line))

    def unread(self, kind: str, file: str, unit: str, line: int) -> None:
        """An annotation that no task learns from."""
        self.add(f"{{}} {kind}(s) are not read", file, unit, line)

    def messages(self) -> list[str]:
        messages = []
        for text, count in self.counts.items():
            places, (file, unit, _) = dict.fromkeys(self.places[text][:SHOWN]), self.places[text][0]
            shown = ", ".join(str(line) if name == file else f"{name} {unit} {line}" for name, _, line in places)
            more = f" and {count - SHOWN} more" if count > SHOWN else ""
            messages.append(f"{file}: {text.replace('{}', str(count), 1)}: {unit} {shown}{more}.")
        return messages

    def warn(self) -> None:
        for (text, count), message in zip(self.counts.items(), self.messages(), strict=True):
            warn(message, count, [line for _, _, line in self.places[text]])
        self.counts.clear()
        self.places.clear()
