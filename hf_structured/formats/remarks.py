"""What a reader repaired or left out, gathered into one warning of each kind."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

logger = logging.getLogger(__name__)

SHOWN = 10


def warn_of_twins(labels: Iterable[str], file: str) -> None:
    """`LOC` beside `loc` or `LOC.` is most likely a slip, which would train as a label of its own."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".,;")].append(label)
    if twins := [" and ".join(map(repr, some)) for key, some in spellings.items() if len(key) > 1 and len(some) > 1]:
        logger.warning(
            f"{file}: these labels are spelt almost alike, and count as different: {'; '.join(twins[:SHOWN])}."
        )


class Remarks:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.places: dict[str, list[tuple[str, str, int]]] = defaultdict(list)

    def add(self, text: str, file: str, unit: str, line: int) -> None:
        """`{}` in the text stands for the count."""
        self.counts[text] += 1
        if self.counts[text] <= SHOWN:
            self.places[text].append((file, unit, line))

    def messages(self) -> list[str]:
        messages = []
        for text, count in self.counts.items():
            places, (file, unit, _) = self.places[text], self.places[text][0]
            shown = ", ".join(str(line) if name == file else f"{name} {unit} {line}" for name, _, line in places)
            more = f" and {count - SHOWN} more" if count > SHOWN else ""
            messages.append(f"{file}: {text.replace('{}', str(count), 1)}: {unit} {shown}{more}.")
        return messages

    def warn(self) -> None:
        for message in self.messages():
            logger.warning(message)
        self.counts.clear()
        self.places.clear()
