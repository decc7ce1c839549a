"""Readers of texts that have one class label each."""

import re
from collections.abc import Iterable
from typing import Any

from ..base import Wanted
from ..corpus import Corpus, Rows
from ..io.files import Paths, aligned_files, aligned_lines
from ..registry import Tables, converted, listed, read_tables
from ..tables.column_names import CLASS_NAMES, CLASSIFIED_NAMES
from ..tables.table import Column, class_name, dataset_tables, has_name, is_blank, is_name, record_tables
from ..warnings import warn_of_twins


def read_labelled(
    path: Paths,
    *,
    target_path: Paths | None = None,
    text_column: int | str | None = None,
    label_column: int | str | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Rows of `text`, any `text_pair`, and `label` (a string), from tables or aligned files.

    Args:
        path: A file, a folder, an archive, a URL, a pattern, or a list of these.
        target_path: A file with a label for each line of `path`.
        text_column: The texts' column, by name or counted from 1.
        label_column: The labels' column.
        format: The format's name, if the file's content and ending do not tell it.
        encoding: The text encoding.
    """
    if target_path is not None:
        wanted = labels_wanted(None, None)
        return _labels((_aligned(*both, encoding, wanted) for both in aligned_files(path, target_path)), wanted)
    wanted = labels_wanted(text_column, label_column)
    return _labels((read_tables(file, wanted, format or kind) for file, kind in listed(path, encoding)), wanted)


def labelled_rows(dataset: Any, *, text_column: Column = None, label_column: Column = None) -> Corpus:
    """As `read_labelled`, from a `datasets.Dataset` or a list of dicts. `ClassLabel` numbers get their names."""
    wanted = labels_wanted(text_column, label_column)
    return _labels([converted("the dataset", dataset_tables(dataset), wanted)], wanted)


def labels_wanted(text_column: Column, label_column: Column) -> Wanted:
    def is_header(cells: list[str]) -> bool:
        given = [option for option in (text_column, label_column) if is_name(option)]
        return (bool(given) and all(has_name(cells, option, ()) for option in given)) or (
            has_name(cells, text_column, CLASSIFIED_NAMES) and has_name(cells, label_column, CLASS_NAMES)
        )

    return Wanted(is_header, input_column=text_column, answer_column=label_column)


def _aligned(path: Any, target: Any, encoding: str, wanted: Wanted) -> Tables:
    records = (
        (line, {"text": text, "label": label}) for line, (text, label) in aligned_lines([path, target], encoding)
    )
    return converted(name := f"{path} with {target}", record_tables(name, records), wanted, "aligned")


def _labels(files: Iterable[Tables], wanted: Wanted) -> Corpus:
    rows = Rows()
    for first, tables in files:
        if not first.has_header and None in (wanted.input_column, wanted.answer_column):
            raise ValueError(
                f"{first.name}: its first row names no text and label. Set text_column and label_column to names from "
                f"that row or, if it is an example and not a header, to numbers: {first.show()}."
            )
        texts = first.choose("text_column", wanted.input_column, CLASSIFIED_NAMES)
        column = first.choose("label_column", wanted.answer_column, CLASS_NAMES)
        if texts == column:
            raise ValueError(f"{first.name}: column {column} cannot be both text_column and label_column.")
        for table in tables:
            cells = table.values(column)  # doccano writes one label as a list
            cells[:] = [cell[0] if isinstance(cell, list) and len(cell) == 1 else cell for cell in cells]
            for index, line in enumerate(table.lines):
                label = table.text(index, column)
                if column in table.class_names:
                    label = class_name(label, table.class_names[column], table.where(index))
                row = {"text": table.text(index, texts), "label": label}
                if "text_pair" not in (texts, column) and not is_blank(table.values("text_pair")[index]):
                    row["text_pair"] = table.text(index, "text_pair")
                rows.add(row, line, table.fields(index, {texts, column, "text_pair"}), table.origin)
    corpus = rows.done()
    if all(re.fullmatch(r"-?\d+(\.0)?", row["label"]) for row in corpus.rows):
        for row in corpus.rows:
            row["label"] = row["label"].removesuffix(".0")  # pandas writes 1.0 in one split and 1 in another
    wanted.warnings.warn()
    warn_of_twins(dict.fromkeys(row["label"] for row in corpus.rows), first.name)
    return corpus
