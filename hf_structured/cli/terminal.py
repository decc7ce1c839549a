"""Reports for the terminal."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence

from ..formats.corpus import Record


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else str(value)


def table(rows: Iterable[Sequence[object]]) -> str:
    """Names on the left, and figures aligned on the right."""
    from tabulate import tabulate

    cells = [[_cell(value) for value in row] for row in rows]
    return tabulate(cells, tablefmt="plain", disable_numparse=True, stralign="right", colalign=["left"])


def score_table(heading: str, rows: Mapping[str, Record]) -> str:
    columns = ("precision", "recall", "f1", "support")
    return table([(heading, *columns), *((name, *(row[key] for key in columns)) for name, row in rows.items())])


def print_report(report: Record, as_json: bool, paragraphs: Callable[[Record], Iterable[str]]) -> None:
    print(json.dumps(report, indent=2) if as_json else "\n\n".join(paragraphs(report)))
