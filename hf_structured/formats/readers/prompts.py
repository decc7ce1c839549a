"""The reader of what a decoder-only model learns from: chats, prompts with completions, and pairs."""

from dataclasses import replace

from ..base import Wanted
from ..corpus import Record, Rows
from ..tables.table import Table, Tables, cell_text, is_blank
from .pairs import OpenPairReader, ReferencesBySource


class PromptReader(OpenPairReader):
    """Rows of `messages`, of `prompt` and `completion` as they were written, or of `source` and `references`."""

    def wanted(self) -> Wanted:
        return replace(super().wanted(), messages=True)

    def add_rows(self, rows: Rows, references: ReferencesBySource, file: Tables, wanted: Wanted) -> None:
        sample, tables = file
        if not (columns := prompt_columns(sample, wanted)):
            super().add_rows(rows, {}, file, wanted)  # pairs are merged within their file
            return
        for table in tables:
            for index, line in enumerate(table.lines):
                rows.add(
                    prompt_row(table, index, columns), line, table.fields(index, {*columns.values()}), table.origin
                )


read_prompts = PromptReader.as_function()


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
    cells, where = {key: table.values(column)[index] for key, column in columns.items()}, table.place(index)
    filled = {key: cell for key, cell in cells.items() if key == "prompt" or not is_blank(cell)}
    return filled if "messages" in cells else {key: cell_text(c, where, f"column {key}") for key, c in filled.items()}
