"""What every reader returns."""

import unicodedata
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


class IllegalTag(NamedTuple):
    """A gold tag that broke its scheme, as it was written."""

    file: str
    line: int
    tag: str


@dataclass
class Corpus:
    """Examples, and the line on which each starts (for Parquet and datasets, the row's number, from 1).

    Tagged text also has the `scheme` that it was written in, and the `illegal` tags that were repaired.
    """

    rows: list[dict[str, Any]]
    lines: list[int]
    scheme: str | None = None
    illegal: list[IllegalTag] = field(default_factory=list)
    partial: bool = False  # whether `?` and `A|B` leave a tag open, and are no labels

    def subset(self, kept: list[int]) -> "Corpus":
        return replace(self, rows=[self.rows[i] for i in kept], lines=[self.lines[i] for i in kept])

    def to_dataset(self) -> Any:
        """The rows as a `datasets.Dataset`."""
        from datasets import Dataset

        return Dataset.from_list(self.rows)


def composed(text: str) -> str:
    """Text in Unicode's composed form (NFC), so that `é` is one word to a tokenizer however it was saved."""
    return unicodedata.normalize("NFC", text)
