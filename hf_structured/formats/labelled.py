"""Readers of texts that have one class label each."""

import re
from pathlib import Path
from typing import Any

from . import files
from .base import Wanted
from .corpus import Corpus
from .registry import read_table
from .tables import Column, Table, class_name, dataset_table, has_name, is_name, record_table

_TEXT_NAMES = ("text", "sentence", "utterance", "content")
_LABEL_NAMES = ("label", "labels", "class", "category", "intent")


def read_labelled(
    path: str | Path,
    *,
    target_path: str | Path | None = None,
    text_column: int | str | None = None,
    label_column: int | str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Rows of `text` and `label` (a string), from CSV, TSV, JSON, JSON Lines, Parquet or aligned files.

    Args:
        path: The table, or a file with a text on each line.
        target_path: A file with a label for each line of `path`.
        text_column: The texts' column, by name or counted from 1.
        label_column: The labels' column.
        encoding: The text encoding.
    """
    if target_path is not None:
        lines = files.aligned_lines([path, target_path], encoding)
        records = ((line, {"text": text, "label": label}) for line, (text, label) in lines)
        return _table_labels(record_table(f"{path} with {target_path}", records), None, None)

    def is_header(cells: list[str]) -> bool:
        given = [option for option in (text_column, label_column) if is_name(option)]
        return (bool(given) and all(has_name(cells, option, ()) for option in given)) or (
            has_name(cells, text_column, _TEXT_NAMES) and has_name(cells, label_column, _LABEL_NAMES)
        )

    table = read_table(path, encoding, Wanted(is_header))
    if not table.has_header and None in (text_column, label_column):
        raise ValueError(
            f"{path}: its first row names no text and label. Set text_column and label_column to names from that row "
            f"or, if it is an example and not a header, to numbers: {table.show()}."
        )
    return _table_labels(table, text_column, label_column)


def labelled_rows(dataset: Any, *, text_column: Column = None, label_column: Column = None) -> Corpus:
    """As `read_labelled`, from a `datasets.Dataset` or a list of dicts. `ClassLabel` numbers get their names."""
    return _table_labels(dataset_table(dataset), text_column, label_column)


def _table_labels(table: Table, text_column: Column, label_column: Column) -> Corpus:
    texts = table.choose("text_column", text_column, _TEXT_NAMES)
    column = table.choose("label_column", label_column, _LABEL_NAMES)
    if texts == column:
        raise ValueError(f"{table.name}: column {column} cannot be both text_column and label_column.")
    for row in table.rows:
        if isinstance(row.get(column), list) and len(row[column]) == 1:  # as doccano writes one label
            row[column] = row[column][0]
    labels = [table.text(index, column) for index in range(len(table.rows))]
    if column in table.class_names:
        labels = [class_name(label, table.class_names[column], table.where(i)) for i, label in enumerate(labels)]
    elif all(re.fullmatch(r"-?\d+(\.0)?", label) for label in labels):
        labels = [label.removesuffix(".0") for label in labels]  # pandas writes 1.0 in one split and 1 in another
    return Corpus([{"text": table.text(i, texts), "label": label} for i, label in enumerate(labels)], table.lines)
