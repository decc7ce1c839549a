"""Readers of sources with their references."""

import logging
import re
from pathlib import Path
from typing import Any

from . import files
from .base import Wanted
from .corpus import Corpus, composed
from .registry import read_table
from .tables import Column, HeaderTest, Table, as_list, cell_text, dataset_table, has_name, is_name, plain_name

logger = logging.getLogger(__name__)

_SOURCE_NAMES = ("source", "src", "source_text", "input", "input_text", "mr", "text", "sentence", "document", "article")
_TARGET_NAMES = ("target", "targets", "references", "reference", "ref", "tgt", "target_text", "output", "summary")
_NUMBERED_TARGET = re.compile(r"(target|reference|ref|tgt)\d+")


def load_pairs(path: str | Path, target_path: str | Path | list[str] | None = None, **options: Any) -> Any:
    """A `datasets.Dataset` with `source` and `references`. The options are those of `read_pairs`."""
    return read_pairs(path, target_path, **options).to_dataset()


def read_pairs(
    path: str | Path,
    target_path: str | Path | list[str] | None = None,
    *,
    source_column: int | str | None = None,
    target_column: int | str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Rows of `source` and `references`, from TSV, CSV, JSON, JSON Lines, Parquet or aligned files.

    In a table, rows with the same source become one row. Aligned files keep a row for each line.

    Args:
        path: The table, or a file with a source on each line.
        target_path: A file with a reference for each line of `path`, or a list of such files.
        source_column: The sources' column, by name or counted from 1. A nested field is `translation.en`, or `en`.
        target_column: The references' column, or several with commas between them.
        encoding: The text encoding.
    """
    if target_path is not None:
        return _aligned_pairs([path, *as_list(target_path)], encoding)
    table = read_table(path, encoding, Wanted(_header_test(source_column, target_column)))
    if not table.has_header and Path(path).suffix.lower() == ".csv" and source_column is target_column is None:
        raise ValueError(
            f"{path}: its first row names no source and target. Set source_column and target_column to names from that "
            f"row or, if it is an example and not a header, to numbers: {table.show()}."
        )
    corpus = _table_pairs(table, source_column, target_column)
    first = [corpus.rows[0]["source"], corpus.rows[0]["references"][0]]
    if not table.has_header and (
        has_name(first, None, (*_SOURCE_NAMES, *_TARGET_NAMES, "english"))
        or all(re.fullmatch("[a-z]{2}", cell, re.IGNORECASE) for cell in first)
    ):
        logger.warning(
            f"{table.where(0)}: {first} was read as an example. If it is a header, set source_column and target_column "
            "to these names."
        )
    return corpus


def pair_rows(dataset: Any, *, source_column: Column = None, target_column: Column = None) -> Corpus:
    """As `read_pairs`, from a `datasets.Dataset` or a list of dicts."""
    return _table_pairs(dataset_table(dataset), source_column, target_column)


def read_sources(path: str | Path, *, source_column: int | str | None = None, encoding: str = "utf-8") -> Corpus:
    """A row with a `source` for each row of a table, or for each line of plain text that is not blank."""
    wanted = Wanted(_header_test(source_column, None), False, lambda row: has_name(row, source_column, _SOURCE_NAMES))
    table = read_table(path, encoding, wanted)
    is_headless = not table.has_header and Path(path).suffix.lower() != ".csv"
    if source_column is None and (is_headless or (len(table.columns) == 1 and table.has_header)):
        if len(table.columns) > 1 and all(text.isdecimal() for text in table.values("1")):
            raise table.ambiguous("source_column", table.columns)  # the numbers may be ids
        source_column = 1
    source = table.choose("source_column", source_column, _SOURCE_NAMES)
    return Corpus([{"source": table.text(index, source)} for index in range(len(table.rows))], table.lines)


def _header_test(source_column: Column, target_column: Column) -> HeaderTest:
    def is_header(cells: list[str]) -> bool:
        given = [option for option in (source_column, *_several(target_column)) if is_name(option)]
        if given and all(has_name(cells, option, ()) for option in given):
            return True
        names_target = any(has_name(cells, option, _TARGET_NAMES) for option in _several(target_column))
        return has_name(cells, source_column, _SOURCE_NAMES) and (names_target or any(map(_is_numbered_target, cells)))

    return is_header


def _several(column: Column) -> list[Column]:
    return [part.strip() for part in column.split(",")] if isinstance(column, str) else [column]


def _is_numbered_target(name: str) -> bool:
    return _NUMBERED_TARGET.fullmatch(plain_name(name)) is not None


def _aligned_pairs(paths: list[str | Path], encoding: str) -> Corpus:
    corpus = Corpus([], [])
    for line, (source, *targets) in files.aligned_lines(paths, encoding):
        references = [composed(target) for target in targets if target]
        if not source or not references:
            blank, filled = (paths[1], paths[0]) if source else (paths[0], paths[1])
            raise ValueError(f"{blank}, line {line}: blank, unlike the line in {filled}. Fill it in, or remove both.")
        corpus.rows.append({"source": composed(source), "references": references})
        corpus.lines.append(line)
    return corpus


def _choose_columns(table: Table, source_column: Column, target_column: Column) -> tuple[str, list[str]]:
    if target_column is not None:
        wanted = [target_column] if target_column in table.columns else _several(target_column)
        targets = [table.choose("target_column", column, _TARGET_NAMES) for column in wanted]
    else:
        # A list of references and a single target, or ref1 and ref2, are all references.
        targets = table.named(("references",)) or table.named(("target",)) or table.named(_TARGET_NAMES)
        if len(targets) > 1:
            raise table.ambiguous("target_column", targets)
        targets += filter(_is_numbered_target, table.columns)
    source = table.find("source_column", source_column, _SOURCE_NAMES[:1])
    source = source or table.find("source_column", None, _SOURCE_NAMES)

    # Where there are two columns, or two languages, one side settles the other.
    sides = [column for column in table.columns if column.startswith("translation.")]
    sides = sides or table.filled_columns()
    if len(sides) == 2:
        if source is None and (targets or not table.has_header):
            source = next((column for column in sides if column not in targets), None)
        if not targets and source in sides and (source_column is not None or not table.has_header):
            targets = [column for column in sides if column != source]
    if source is None and not targets:
        raise ValueError(
            f"{table.name}: which column is the source, and which the target? Set source_column and target_column to "
            f"two of these: {table.show()}."
        )
    if source is None:
        raise table.missing("source_column", "source")
    if not targets:
        raise table.missing("target_column", "target")
    if source in targets:
        raise ValueError(f"{table.name}: column {source} cannot be both source_column and target_column.")
    return source, targets


def _table_pairs(table: Table, source_column: Column, target_column: Column) -> Corpus:
    source, targets = _choose_columns(table, source_column, target_column)
    corpus = Corpus([], [])
    references_of: dict[str, list[str]] = {}
    for index, row in enumerate(table.rows):
        text = table.text(index, source)
        if text not in references_of:
            corpus.rows.append({"source": text, "references": references_of.setdefault(text, [])})
            corpus.lines.append(table.lines[index])
        cells = [cell for column in targets for cell in as_list(row.get(column)) if cell not in (None, "")]
        where, what = table.where(index), f"column {targets[0]}"
        references_of[text] += [composed(cell_text(cell, where, what).strip()) for cell in cells or [None]]
    return corpus
