"""Readers of sources with their references."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..base import Wanted
from ..corpus import Corpus, Origin, Rows, composed
from ..io.files import Paths, aligned_files, aligned_lines, matching
from ..registry import Tables, converted, listed, read_tables
from ..tables.column_names import OTHER_SOURCE_NAMES, OTHER_TARGET_NAMES, SOURCE_NAMES, TARGET_NAMES
from ..tables.table import (
    Column,
    HeaderTest,
    Table,
    as_list,
    cell_text,
    dataset_tables,
    has_name,
    is_blank,
    is_name,
    plain_name,
    printed_list,
)

_NUMBERED_TARGET = re.compile(r"(target|reference|ref|tgt)\d+")
_LANGUAGE = re.compile(r"([a-z]{2,3})(?:[-_][a-z]{2,4})?", re.IGNORECASE)  # en, swa, pt-BR, eng_Latn
_HEADER_NAMES = (*SOURCE_NAMES, *TARGET_NAMES, "english")
_CONTEXT = ("system", "history", "tools")  # with another of these, a decoder-only model reads another prompt


def load_pairs(path: Paths, target_path: Paths | None = None, **options: Any) -> Any:
    """A `datasets.Dataset` with `source`, `references` and the rows' other fields. The options are `read_pairs`'s."""
    return read_pairs(path, target_path, **options).to_dataset()


def read_pairs(
    path: Paths,
    target_path: Paths | None = None,
    *,
    source_column: int | str | None = None,
    target_column: int | str | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Rows of `source` and `references`.

    In tables, rows with the same source become one row, with the fields of the first. Aligned files keep each line.

    Args:
        path: A file, a folder, an archive, a URL, a pattern, or a list of these.
        target_path: A file with a reference for each line of `path`, or a list of such files.
        source_column: The sources' column, by name or counted from 1. A nested field is `translation.en`, or `en`.
        target_column: The references' column, or several with commas between them.
        format: The format's name, if the file's content and ending do not tell it.
        encoding: The text encoding.
    """
    if target_path is not None:
        return _aligned_pairs(path, target_path, encoding)
    wanted = pairs_wanted(source_column, target_column)
    return table_pairs((read_tables(file, wanted, format or kind) for file, kind in listed(path, encoding)), wanted)


def pair_rows(dataset: Any, *, source_column: Column = None, target_column: Column = None) -> Corpus:
    """As `read_pairs`, from a `datasets.Dataset` or a list of dicts."""
    wanted = pairs_wanted(source_column, target_column)
    return table_pairs([converted("the dataset", dataset_tables(dataset), wanted)], wanted)


def pairs_wanted(source_column: Column, target_column: Column, **more: Any) -> Wanted:
    is_header = header_test(source_column, target_column)
    return Wanted(is_header, pairs=True, input_column=source_column, answer_column=target_column, **more)


def header_test(source_column: Column, target_column: Column) -> HeaderTest:
    def is_header(cells: list[str]) -> bool:
        given = [option for option in (source_column, *_several(target_column)) if is_name(option)]
        if given and all(has_name(cells, option, ()) for option in given):
            return True
        names_target = any(
            has_name(cells, option, TARGET_NAMES + OTHER_TARGET_NAMES) for option in _several(target_column)
        )
        return has_name(cells, source_column, SOURCE_NAMES + OTHER_SOURCE_NAMES) and (
            names_target or any(map(_is_numbered_target, cells))
        )

    return is_header


def _several(column: Column) -> list[Column]:
    return [part.strip() for part in column.split(",")] if isinstance(column, str) else [column]


def _is_numbered_target(name: str) -> bool:
    return _NUMBERED_TARGET.fullmatch(plain_name(name)) is not None


def _aligned_pairs(paths: Paths, targets: Paths, encoding: str) -> Corpus:
    """One file may have several files of references. Several files have one each."""
    rows, sources = Rows(), matching(paths)
    groups: list[Any] = [[*sources, *matching(targets)]] if len(sources) == 1 else aligned_files(sources, targets)
    for names in groups:
        origin = Origin(str(names[0]), "line", "aligned")
        for line, (source, *texts) in aligned_lines(names, encoding):
            references = [composed(text) for text in texts if text]
            if not source or not references:
                blank, filled = (names[1], names[0]) if source else (names[0], names[1])
                raise ValueError(
                    f"{blank}, line {line}: blank, unlike the line in {filled}. Fill it in, or remove both."
                )
            rows.add({"source": composed(source), "references": references}, line, {}, origin)
    return rows.done()


def find_source(table: Table, option: str, value: Column) -> str | None:
    source = table.find(option, value, SOURCE_NAMES[:1]) or table.find(option, None, SOURCE_NAMES)
    if source is None and not table.named(("context", "passage", "choices")):  # a question alone would lose those
        return table.find(option, None, OTHER_SOURCE_NAMES)
    return source


def _choose_columns(
    table: Table, source_column: Column, target_column: Column, answered: bool
) -> tuple[str, list[str]]:
    if target_column is not None:
        wanted = [target_column] if target_column in table.columns else _several(target_column)
        targets = [table.choose("target_column", column, TARGET_NAMES) for column in wanted]
    else:
        # A list of references and a single target, or ref1 and ref2, are all references.
        targets = table.named(("references",)) or table.named(("target",)) or table.named(TARGET_NAMES)
        targets = targets or next(filter(None, (table.named([name]) for name in OTHER_TARGET_NAMES)), [])
        if len(targets) > 1:
            raise table.ambiguous("target_column", targets)
        targets += filter(_is_numbered_target, table.columns)
    source = find_source(table, "source_column", source_column)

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
    if not targets and answered:
        raise table.missing("target_column", "target")
    if source in targets:
        raise ValueError(f"{table.name}: column {source} cannot be both source_column and target_column.")
    return source, targets


def table_pairs(files: Iterable[Tables], wanted: Wanted, answered: bool = True) -> Corpus:
    """Unless they must be `answered`, rows may have no references."""
    rows, references_of = Rows(), dict[tuple[str, ...], list[str]]()
    for first, tables in files:
        if (
            not first.has_header
            and first.format in ("csv", "xlsx")
            and wanted.input_column is wanted.answer_column is None
        ):
            raise ValueError(
                f"{first.name}: its first row names no source and target. Set source_column and target_column to names "
                f"from that row or, if it is an example and not a header, to numbers: {first.show()}."
            )
        source, targets = _choose_columns(first, wanted.input_column, wanted.answer_column, answered)
        is_guessed = not first.has_header and wanted.input_column is wanted.answer_column is None
        skips_first = is_guessed and _starts_with_languages(first, [source, *targets[:1]], wanted)
        for table in tables:
            for index, line in enumerate(table.lines):
                if skips_first and line == first.lines[0]:
                    wanted.warnings.add("took the codes of two languages for a header", *table.place(index))
                    continue
                text = table.text(index, source)
                key = (text, *(str(table.record(index).get(name)) for name in _CONTEXT if wanted.messages))
                if key not in references_of:
                    row = {"source": text, "references": references_of.setdefault(key, [])}
                    rows.add(row, line, table.fields(index, {source, *targets}), table.origin)
                cells = [*_references(table, index, targets)] or [None] * answered
                where = table.where(index)
                references_of[key] += [composed(cell_text(c, where, f"column {targets[0]}").strip()) for c in cells]
    wanted.warnings.warn()
    return rows.done()


def _references(table: Table, index: int, columns: list[str]) -> Iterator[Any]:
    for column in columns:
        cell = table.values(column)[index]
        if isinstance(cell, str) and plain_name(column) in ("references", "refs", "targets"):
            cell = printed_list(cell, table.where(index), column) or cell  # as pandas and datasets write CSV
        yield from (item for item in as_list(cell) if not is_blank(item))


def _starts_with_languages(table: Table, columns: list[str], wanted: Wanted) -> bool:
    """Whether the first row is `en` and another code, above sentences. Any other likely header is refused.

    Such a header has usual names, or codes or single words that are unlike the rows below.
    """
    first, *below = zip(*map(table.values, columns), strict=True)
    has_sentences = 2 * sum(" " in cell for cells in below for cell in cells) >= max(len(below), 1)
    codes = [match[1].lower() for cell in first if (match := _LANGUAGE.fullmatch(cell))]
    are_codes = len({*codes}) == 2
    has_english = not {"en", "eng"}.isdisjoint(codes)
    if are_codes and has_english and has_sentences:
        return True
    is_alone = max(map(len, codes), default=0) == 2 and not any(len(cells[0]) <= 3 for cells in below)
    are_odd_codes = are_codes and (has_english or is_alone)
    are_words = has_sentences and all(re.fullmatch(r"[^\W\d][\w-]{2,}", cell) for cell in first)
    has_twins = 20 * sum(" " not in "".join(cells) for cells in below) > len(below)
    are_usual = has_twins or {*first} <= {word for cells in below for cell in cells for word in cell.split()}
    if are_odd_codes or (are_words and not are_usual) or has_name([*first], None, _HEADER_NAMES):
        raise ValueError(
            f"{table.where(0)}: {[*first]} may be a header. If so, set source_column and target_column to these names; "
            f"if it is an example, to {' and '.join(columns)}."
        )
    if are_words:
        text = f"{[*first]} was read as an example (for a header, set source_column and target_column)"
        wanted.warnings.add(text, *table.place(0))
    return False
