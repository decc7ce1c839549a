"""One table type for CSV, TSV, JSON, Parquet and datasets, and the choice of its columns."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..messages import first_few
from . import files
from .corpus import composed
from .files import Grid

Column = int | str | None
HeaderTest = Callable[[list[str]], bool]


def plain_name(name: str) -> str:
    """`Sentence #` and `sentence` are one name; so are `NER tags` and `ner_tags`."""
    return re.sub(r"[\W_]+", "", composed(name).casefold())


def has_name(cells: list[str], option: Column, usual: Sequence[str]) -> bool:
    """Whether a row holds the column name that an option gives, or one of the usual names."""
    names = {plain_name(name) for name in ((*usual, str(option)) if is_name(option) else usual)}
    return any(plain_name(cell) in names for cell in cells)


def is_name(option: Column) -> bool:
    return isinstance(option, str) and not option.replace(",", "").strip().isdecimal()


@dataclass
class Table:
    """Rows by column name. Without a header the names are "1", "2"...; nested fields are named `outer.inner`."""

    name: str
    columns: list[str]
    rows: list[dict[str, Any]]
    lines: list[int]
    unit: str = "line"
    has_header: bool = True
    after_blank: set[int] = field(default_factory=set)  # indices of the rows that follow a blank line
    class_names: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.rows:
            raise ValueError(f"{self.name} holds no examples.")

    def where(self, index: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[index]}"

    def values(self, column: str) -> list[Any]:
        return [row.get(column) for row in self.rows]

    def filled_columns(self) -> list[str]:
        return [column for column in self.columns if any(row.get(column) not in (None, "") for row in self.rows)]

    def text(self, index: int, column: str) -> str:
        """A cell that must hold text."""
        return composed(cell_text(self.rows[index].get(column), self.where(index), f"column {column}").strip())

    def show(self, columns: Iterable[str] | None = None) -> str:
        """Columns with their first distinct values, for a message."""

        def sample(column: str) -> str:
            cells = (cell for row in self.rows[:500] for cell in as_list(row.get(column)))
            return ", ".join(repr(text[:24]) for text in list(dict.fromkeys(map(str, cells)))[:4])

        return first_few([f"{column} ({sample(column)})" for column in columns or self.columns])

    def named(self, names: Iterable[str]) -> list[str]:
        """The columns that have one of these names, in full or else as a nested field."""
        wanted = {plain_name(name) for name in names}
        return [column for column in self.columns if plain_name(column) in wanted] or [
            column for column in self.columns if plain_name(column.rpartition(".")[2]) in wanted
        ]

    def find(self, option: str, value: Column, usual: Sequence[str] = ()) -> str | None:
        """The column that an option names or numbers; with no value, the one with a usual name, if any."""
        if value is None:
            found = self.named(usual)
        elif value in self.columns:
            return str(value)
        elif is_name(value):
            found = self.named([str(value)])
        else:
            found = [column for number, column in enumerate(self.columns, 1) if str(number) == str(value).strip()]
        if len(found) > 1:
            raise self.ambiguous(option, found)
        if value is not None and not found:
            raise ValueError(
                f"{self.name} has no column {value!r} for {option}. Its columns, counted from 1, are {self.show()}."
            )
        return found[0] if found else None

    def choose(self, option: str, value: Column, usual: Sequence[str]) -> str:
        """As `find`, but the column must exist. The first usual name outranks the rest."""
        column = self.find(option, value, usual[:1]) or self.find(option, value, usual)
        if column is None:
            raise self.missing(option, usual[0])
        return column

    def ambiguous(self, option: str, columns: list[str]) -> ValueError:
        role = option.removesuffix("_column")
        return ValueError(
            f"{self.name}: more than one column could be the {role}: {self.show(columns)}. Set {option} to one of them."
        )

    def missing(self, option: str, name: str) -> ValueError:
        return ValueError(
            f"{self.name} has no column named {name}. Set {option} to one of these, by name or number: {self.show()}."
        )


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def cell_text(value: Any, where: str, what: str) -> str:
    if value is None or (isinstance(value, str) and not value.strip(" \t\n")) or value != value:  # NaN is unequal
        raise ValueError(f"{where}: {what} is empty. Fill it in, or remove the example.")
    if not isinstance(value, str | int | float):
        raise ValueError(f"{where}: {what} should be text, but is {str(value)[:60]}.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def class_name(text: str, names: Sequence[str], where: str) -> str:
    """The name of a numbered class."""
    if text in names and not text.isdecimal():
        return text
    number = text.removesuffix(".0")
    if not number.isdecimal() or int(number) >= len(names):
        raise ValueError(f"{where}: {text} is not one of the {len(names)} named labels, numbered from 0.")
    return names[int(number)]


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def record_table(name: str, records: Iterable[tuple[int, dict[str, Any]]], unit: str = "line") -> Table:
    numbered = [(line, _flatten(record)) for line, record in records]
    columns = list(dict.fromkeys(key for _, row in numbered for key in row))
    return Table(name, columns, [row for _, row in numbered], [line for line, _ in numbered], unit)


def dataset_table(dataset: Any, name: str = "the dataset") -> Table:
    """A `datasets.Dataset`, with the names of its `ClassLabel` columns, or any sequence of dicts."""
    if isinstance(dataset, dict):
        raise ValueError(f"Give one split of the dataset, not all of them: {first_few(list(dataset))}.")
    table = record_table(name, enumerate(dataset.to_list() if hasattr(dataset, "to_list") else dataset, 1), "row")
    for column, feature in (getattr(dataset, "features", None) or {}).items():
        if names := getattr(getattr(feature, "feature", feature), "names", None):
            table.class_names[column] = list(names)
    return table


def grid_table(name: str, grid: Grid, is_header: HeaderTest) -> Table:
    """A table from cells, with its first row as the header if `is_header` says so."""
    filled = [(line, cells) for line, cells in grid if cells]
    if not filled:
        raise ValueError(f"{name} holds no examples.")
    header_line = next((line for line, cells in filled[:10] if is_header(cells)), None)
    if header_line is None and _heads_numbers(filled):
        header_line = filled[0][0]
    if header_line is None:
        columns = [str(number + 1) for number in range(files.usual_width(grid))]
    elif header_line == filled[0][0]:
        columns = [cell or str(number) for number, cell in enumerate(filled[0][1], 1)]
        if len(set(columns)) < len(columns):
            raise ValueError(f"{name}, line {header_line}: two columns have the same name. Rename one.")
    else:
        raise ValueError(f"{name}, line {header_line}: this looks like the header. Remove the lines above it.")

    rows: list[dict[str, Any]] = []
    lines, after_blank = [], set()
    for line, cells in grid:
        if not cells:
            after_blank.add(len(rows))
        elif header_line and line != header_line and len(cells) > 1 and cells == filled[0][1]:
            raise ValueError(f"{name}, line {line}: the header is repeated. Remove this line.")
        elif any(cells[len(columns) :]) or (len(cells) < len(columns) and not header_line):
            raise ValueError(
                f"{name}, line {line}: expected {len(columns)} columns but found {len(cells)}: "
                f"{first_few([repr(cell[:24]) for cell in cells])}. Look for a missing or stray separator."
            )
        elif line != header_line:
            rows.append(dict(zip(columns, cells, strict=False)))
            lines.append(line)
    return Table(name, columns, rows, lines, has_header=header_line is not None, after_blank=after_blank)


def _heads_numbers(grid: Grid) -> bool:
    """Whether the first row has a name above a column of numbers, which makes it a header in any language."""
    first, below = grid[0][1], [cells for _, cells in grid[1:100]]
    return len(below) > 2 and any(
        name[:1].isalpha() and all(len(cells) == len(first) and cells[column].isdecimal() for cells in below)
        for column, name in enumerate(first)
    )
