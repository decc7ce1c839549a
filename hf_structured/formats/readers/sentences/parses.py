"""Bracketed parses, Penn or TOP, as a file of their own or as a column of a table."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ...base import Wanted
from ...corpus import Corpus, Record, Rows, composed
from ...kinds import penn, top
from ...tables.table import Column, Table, Tables, is_blank, plain_name
from ...warnings import Warnings
from ..base import Reader
from .base import is_tag_header

TREEBANK = "brackets"  # the scheme of a corpus whose rows have `pos`
_NAME_ENDS = ("parse", "tree", "logicalform", "brackets")
_MIXED = re.compile(r"\s*\([A-Z][^\s()]*\s[^()]*\([A-Z][^\s()]*\s")  # words beside the brackets: (A x (B y))
_UTTERANCES = ("utterance", "text", "query", "sentence")


def _parser(cell: object) -> penn.Parse | None:
    if not isinstance(cell, str):
        return None
    is_penn = penn.START.match(cell) or (_MIXED.match(cell) and cell.rstrip().endswith(")"))
    return top.top_records if top.START.match(cell) else penn.penn_records if is_penn else None


def parse_column(table: Table, tag_column: Column) -> str | None:
    """The column of brackets; "" if the file is nothing else, and None if it has none."""
    if table.format in ("ptb", "top"):
        return ""
    if tag_column is None and table.named(["spans"]):
        return None
    found = [column for column in table.columns if 2 * sum(bool(_parser(c)) for c in table.values(column)) > len(table)]
    if found and tag_column is not None:
        return chosen if (chosen := table.find("tag_column", tag_column)) in found else None
    if len(found) > 1:
        raise table.ambiguous("tag_column", found)
    return found[0] if found else None


def _records(table: Table, column: str, warnings: Warnings) -> Iterator[tuple[Record, Record]]:
    """Each row's parse, and its other fields."""
    if not column:
        yield from ((record, {}) for record in table.records or ())
        return
    cells = [table.text(index, column) for index in range(len(table))]
    read = next(filter(None, map(_parser, cells)), top.top_records)
    records = list(read(zip(table.lines, cells, strict=True), table.at))
    if (lines := [line for line, _ in records]) != table.lines:
        odd = next(line for line in table.lines if lines.count(line) != 1)
        raise ValueError(f"{table.at(odd)}: column {column} must hold one whole parse.")
    texts = next((table.values(name) for name in table.named(_UTTERANCES) if name != column), [None] * len(table))
    for index, ((_, record), text) in enumerate(zip(records, texts, strict=True)):
        if not is_blank(text) and "".join(composed(str(text)).split()) != "".join(record["tokens"]):
            warnings.add("in {} row(s) the parse spells another text, and its words are used", table.place(index))
        yield record, table.fields(index, {column})


@dataclass
class ParseReader(Reader):
    """Rows of `tokens`, `spans` and a treebank's `pos`."""

    tag_column: Column = None
    token_column: Column = None

    def wanted(self) -> Wanted:
        return Wanted(self._is_header, words=True)

    def _is_header(self, cells: list[str]) -> bool:
        names_parse = any(" " not in cell and plain_name(cell).endswith(_NAME_ENDS) for cell in cells)
        holds_parse = any(map(_parser, cells))
        return (names_parse and not holds_parse) or is_tag_header(cells, self.token_column, self.tag_column)

    def corpus(self, files: Iterable[Tables], wanted: Wanted) -> Corpus:
        rows = Rows()
        for sample, tables in files:
            if (column := parse_column(sample, self.tag_column)) is None:
                raise ValueError(f"{sample.name} holds no bracketed parses, as the files before it do.")
            for table in tables:
                origin = table.origin._replace(format="brackets") if column else table.origin
                for line, (record, fields) in zip(table.lines, _records(table, column, wanted.warnings), strict=True):
                    rows.add(record, line, fields, origin)
        corpus = rows.done()
        return replace(corpus, scheme=TREEBANK if any("pos" in row for row in corpus.rows) else None)
