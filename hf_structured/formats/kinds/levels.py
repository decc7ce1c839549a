"""Tag files with a column for each level of nesting, as GermEval's."""

from collections.abc import Iterable, Iterator

from ..base import Format
from ..corpus import Record
from ..schemes import Span, write_tags
from ..trees import checked_spans, outer_first
from .conll import check_writable


def _levels(record: Record) -> list[list[Span]]:
    levels: list[list[Span]] = []
    for span in outer_first(checked_spans(record["spans"])):
        level = next((level for level in levels if level[-1].end <= span.start), None)
        if level is None:
            levels.append(level := [])
        level.append(span)
    return levels


def write(records: Iterable[Record]) -> Iterator[str]:
    """Every line has as many columns as the deepest text needs, so all records are held."""
    rows = [(record, _levels(record)) for record in records]
    depth = max([1, *(len(levels) for _, levels in rows)])
    for record, levels in rows:
        words = record["tokens"]
        check_writable(record)
        columns = [write_tags(spans, len(words), "IOB2") for spans in [*levels, *[[]] * (depth - len(levels))]]
        yield "".join("\t".join(cells) + "\n" for cells in zip(words, *columns, strict=True)) + "\n"


FORMATS = [Format("levels", write=write)]
