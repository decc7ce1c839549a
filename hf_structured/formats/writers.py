"""Predictions as JSON, spreadsheets, column files and plain text."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any

Record = dict[str, Any]

_FORMULA = re.compile(r"[\t\r]|\s*[=@]|\s*[-+](?![\d.]*$)")  # a lone sign or a signed number is none


def render(records: list[Record], kind: str, keep_lines: bool = False) -> str:
    """With `keep_lines`, each answer in plain text stands on the line number of its input."""
    if kind in ("jsonl", "json"):
        lines = [json.dumps(record, ensure_ascii=False) for record in records]
        return "\n".join(lines) + "\n" if kind == "jsonl" else "[\n" + ",\n".join(lines) + "\n]\n"
    if kind == "conll":
        return "".join(map(_columns, records))
    if kind == "txt":
        key = "label" if "label" in records[0] else "prediction"
        answers = {
            record["line"] if keep_lines else number: " ".join(record[key].splitlines())
            for number, record in enumerate(records, 1)
        }
        return "".join(answers.get(line, "") + "\n" for line in range(1, max(answers) + 1))
    sheet = io.StringIO()
    writer = csv.writer(sheet, dialect="excel" if kind == "csv" else "excel-tab")
    writer.writerows(map(_inert, row) for row in _sheet_rows(records))
    return sheet.getvalue()


def _columns(record: Record) -> str:
    if odd := [word for word in record["tokens"] if not word or re.search("[\t\r\n]", word)]:
        raise ValueError(f"A column file cannot hold the word {odd[0]!r} of line {record['line']}. Write JSON Lines.")
    return "".join(f"{word}\t{tag}\n" for word, tag in zip(record["tokens"], record["tags"], strict=True)) + "\n"


def _sheet_rows(records: list[Record]) -> Iterator[list[Any]]:
    if "tokens" not in records[0]:
        yield list(records[0])
        yield from (list(record.values()) for record in records)
        return
    yield ["sentence_id", "token", "tag", "score"]
    for number, record in enumerate(records, 1):
        yield from (
            [number, *cells] for cells in zip(record["tokens"], record["tags"], record["tag_scores"], strict=True)
        )


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that looks like a formula; after an apostrophe it stays text."""
    if isinstance(cell, float):
        return f"{cell:.4f}"
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
