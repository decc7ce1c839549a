"""Plain text, with an input or an answer on each line."""

from collections.abc import Iterable, Iterator

from ..base import Format, Record, Wanted
from ..files import File
from ..tables import Table, record_table


def read(file: File, wanted: Wanted) -> Table:
    return record_table(file.name, ((n, {"text": t.rstrip()}) for n, t in enumerate(file.lines, 1) if t.strip()))


def write(records: Iterable[Record]) -> Iterator[str]:
    """Each answer stands on its record's `line`."""
    written = 0
    for record in records:
        answer = " ".join(record["label" if "label" in record else "prediction"].splitlines())
        yield "\n" * (record["line"] - written - 1) + answer + "\n"
        written = record["line"]


FORMATS = [Format("txt", read=read, write=write)]
