"""Readers of what a decoder-only model learns from: chats, prompts with completions, and pairs."""

from collections.abc import Iterable
from typing import Any

from ..base import Wanted
from ..corpus import Corpus, Record, Rows
from ..io.files import Paths
from ..registry import Tables, converted, listed, read_tables
from ..tables.table import Column, Table, cell_text, dataset_tables, is_blank
from .pairs import pairs_wanted, read_pairs, table_pairs


def read_prompts(
    path: Paths,
    *,
    target_path: Paths | None = None,
    source_column: int | str | None = None,
    target_column: int | str | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Rows of `messages`, of `prompt` and `completion` as they were written, or of `source` and `references`.

    A row need have no answer. The options are those of `read_pairs`.
    """
    if target_path is not None:
        return read_pairs(path, target_path, encoding=encoding)
    wanted = pairs_wanted(source_column, target_column, messages=True)
    return _prompts((read_tables(file, wanted, format or kind) for file, kind in listed(path, encoding)), wanted)


def prompt_rows(dataset: Any, *, source_column: Column = None, target_column: Column = None) -> Corpus:
    """As `read_prompts`, from a `datasets.Dataset` or a list of dicts."""
    wanted = pairs_wanted(source_column, target_column, messages=True)
    return _prompts([converted("the dataset", dataset_tables(dataset), wanted)], wanted)


def read_open_pairs(
    path: Paths,
    *,
    target_path: Paths | None = None,
    source_column: Column = None,
    target_column: Column = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """As `read_pairs`, but a source need have no reference."""
    if target_path is not None:
        return read_pairs(path, target_path, encoding=encoding)
    wanted = pairs_wanted(source_column, target_column)
    files = (read_tables(file, wanted, format or kind) for file, kind in listed(path, encoding))
    return table_pairs(files, wanted, answered=False)


def open_pair_rows(dataset: Any, *, source_column: Column = None, target_column: Column = None) -> Corpus:
    """As `read_open_pairs`, from a `datasets.Dataset` or a list of dicts."""
    wanted = pairs_wanted(source_column, target_column)
    return table_pairs([converted("the dataset", dataset_tables(dataset), wanted)], wanted, answered=False)


def prompt_columns(table: Table, wanted: Wanted) -> dict[str, str]:
    """The column for each key of a row, unless the rows are pairs."""
    if table.format == "chat":
        return {"messages": "messages"}
    if wanted.input_column not in (None, "prompt") or table.format == "alpaca" or not table.named(["prompt"]):
        return {}
    columns = {"prompt": table.named(["prompt"])[0]}
    usual = ["completion"] if table.named(["completion"]) else ["chosen"]
    if wanted.answers and (completion := table.find("target_column", wanted.answer_column, usual)):
        return columns | {"completion": completion}
    return {} if wanted.answers and table.named(("target", "references", "response", "output")) else columns


def prompt_row(table: Table, index: int, columns: dict[str, str]) -> Record:
    cells, where = {key: table.values(column)[index] for key, column in columns.items()}, table.where(index)
    filled = {key: cell for key, cell in cells.items() if key == "prompt" or not is_blank(cell)}
    return filled if "messages" in cells else {key: cell_text(c, where, f"column {key}") for key, c in filled.items()}


def _prompts(files: Iterable[Tables], wanted: Wanted) -> Corpus:
    rows = Rows()
    for first, tables in files:
        if not (columns := prompt_columns(first, wanted)):
            pairs = table_pairs([(first, tables)], wanted, answered=False)
            for row in zip(pairs.rows, pairs.lines, pairs.fields, strict=True):
                rows.add(*row, first.origin)
        for table in tables:
            for index, line in enumerate(table.lines):
                rows.add(prompt_row(table, index, columns), line, table.fields(index, columns.values()), table.origin)
    wanted.warnings.warn()
    return rows.done()
