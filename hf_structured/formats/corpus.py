"""What every reader returns."""

import gc
import json
import pickle
import unicodedata
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from .warnings import Place, ReaderWarning

if TYPE_CHECKING:
    import pyarrow
    from datasets import Dataset

Row = dict[str, Any]
"""One example of a data set, by column."""
Record = dict[str, Any]
"""One entry of a file that is read or written, by field."""

_MODEL_INPUTS = (  # a file's other column of such a name would be taken for an input or for the gold
    *("input_ids", "attention_mask", "token_type_ids", "word_mask", "allowed_tags", "allowed_spans"),
    *("labels", "label", "label_ids", "target"),
)
GAP = "#after-row-"  # in a document's id, where rows before it were left out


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

    rows: list[Row]
    lines: list[int]
    scheme: str | None = None
    illegal: list[IllegalTag] = field(default_factory=list)
    partial: bool = False  # whether `?` and `A|B` leave a tag open, and are no labels
    fields: list[Record] = field(default_factory=list)  # each row's other columns
    files: list[str] = field(default_factory=list)  # each row's file, if there are several
    format: str | None = None
    warnings: list[ReaderWarning] = field(default_factory=list, compare=False)

    def __post_init__(self) -> None:
        self.fields = self.fields or [{}] * len(self.rows)

    def append(self, row: Row, place: Place, fields: Record) -> None:
        self.rows.append(row)
        self.lines.append(place.line)
        self.fields.append(fields)
        self.files.append(place.file)

    def subset(self, kept: list[int]) -> "Corpus":
        rows, gap = [self.rows[index] for index in kept], ""
        for at, (before, index) in enumerate(pairwise(kept), 1):  # rows that were apart must not become neighbours
            if (document := self.rows[index].get("document")) != self.rows[before].get("document"):
                gap = ""
            elif index != before + 1:
                gap = f"{GAP}{before}"
            if gap and document is not None:
                rows[at] = rows[at] | {"document": f"{document}{gap}"}
        return replace(
            self,
            rows=rows,
            lines=[self.lines[index] for index in kept],
            fields=[self.fields[index] for index in kept],
            files=self.files and [self.files[index] for index in kept],
        )

    def place(self, index: int, file: object) -> str:
        return f"{self.files[index] if self.files else file}, line {self.lines[index]}"

    def to_dataset(self) -> "Dataset":
        """The rows with their other fields, as a `datasets.Dataset`. To spare memory, the corpus gives them up."""
        rows = [*map(beside, self.rows, self.fields, repeat(_MODEL_INPUTS))] if any(self.fields) else self.rows
        self.rows, self.fields, self.lines = [], [], []
        names = dict.fromkeys(key for row in rows for key in row)
        columns = {name: pickle.dumps([row.pop(name, None) for row in rows]) for name in names}  # each word once
        del rows
        gc.collect()  # it empties Python's free lists, which would keep the rows' memory from the libraries below

        import pyarrow
        from datasets import Dataset

        table = pyarrow.table({name: _column(pickle.loads(columns.pop(name))) for name in names})
        return Dataset(table, fingerprint=uuid.uuid4().hex)  # hashing the rows would copy them twice


def _column(values: list[object]) -> "pyarrow.Array":
    """Values of mixed types, which Arrow cannot hold in one column, become JSON text."""
    import pyarrow

    with suppress(pyarrow.ArrowException, OverflowError):
        column = pyarrow.array(values)
        if "struct<>" not in str(column.type):
            return column
    return pyarrow.array([v if v is None or isinstance(v, str) else as_json(v) for v in values])


def as_json(value: object) -> str:
    """JSON has no NaN and no infinity, so those become null."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    if "NaN" in text or "Infinity" in text:
        return json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
    return text


def beside(own: Record, fields: Record, reserved: Collection[str] = ()) -> Record:
    """Both in one record. A field whose name is taken, or `reserved`, is kept as `input_NAME`."""
    joined = dict(own)
    for name, value in fields.items():
        if name not in own or own[name] != value:
            is_renamed = False
            while name in joined or name in reserved or (is_renamed and name in fields):
                name, is_renamed = f"input_{name}", True
            joined[name] = value
    return joined


@contextmanager
def uncollected() -> Iterator[None]:
    """Rows hold no cycles, yet Python's collector would search all of them again and again as they are made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def composed(text: str) -> str:
    """Text in Unicode's composed form (NFC), so that `é` is one word to a tokenizer however it was saved."""
    return unicodedata.normalize("NFC", text)
