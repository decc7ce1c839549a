"""A sample of a file's records, by which its format and its columns are chosen."""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from tempfile import TemporaryFile

from ..corpus import Record
from ..io.limits import past_limit
from .table import Table, Tables

_MOST_FIELDS, _MOST_SHAPES = 10_000, 50  # in a file; of one field, whose keys may be data


def _shape(value: object) -> object:
    """What a reader may tell a field's meaning from: its type, whether it is empty, and what it holds."""
    if isinstance(value, list) and value:
        return list, _shape(value[0])
    return frozenset(value) if isinstance(value, dict) else (type(value), bool(value))


def surveyed(first: Table, others: Iterator[Table]) -> Tables:
    """A sample, and all the tables. The sample is the first table, with each record that shows a field in a new shape.

    So a field counts in the choice of format and columns however late it first appears.
    """
    if first.records is None or (second := next(others, None)) is None:
        return first, chain([first], others)
    shapes: dict[str, set[object]] = defaultdict(set)
    lines, records = list(first.lines), list(first.records)

    def is_new(record: Record) -> bool:
        found = False
        for name, value in record.items():
            if (shape := _shape(value)) not in shapes[name] and len(shapes[name]) < _MOST_SHAPES:
                shapes[name].add(shape)
                found = True
        return found

    def read_back() -> Iterator[Table]:
        with spool:
            spool.seek(0)
            yield first
            while spool.peek(1):
                yield pickle.load(spool)

    for record in records:
        is_new(record)
    with ExitStack() as stack:
        spool = stack.enter_context(TemporaryFile())
        for table in chain([second], others):
            for line, record in zip(table.lines, table.records or (), strict=True):
                if is_new(record):
                    lines.append(line)
                    records.append(record)
            if len(shapes) > _MOST_FIELDS:
                advice = "Remove those not needed."
                raise past_limit(table.place(0), "the file", _MOST_FIELDS, "names of fields", advice)
            pickle.dump(table, spool)
        stack.pop_all()
    sample = replace(first, lines=lines, records=records, cells={})
    sample.columns = sample.field_names()
    return sample, read_back()
