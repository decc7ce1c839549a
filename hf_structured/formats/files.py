"""Files, local or at a URL, and their lines and cells."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

Grid = list[tuple[int, list[str]]]  # (line, cells); a blank line has no cells

_PACKED = (".xlsx", ".xls", ".ods", ".docx", ".bz2", ".xz", ".zip", ".arrow", ".spacy")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def is_url(name: str | Path) -> bool:
    return str(name).startswith(("https://", "http://"))


class File:
    """`name` is for messages, and `suffix` that of the name before any `.gz`."""

    def __init__(self, path: str | Path, encoding: str) -> None:
        self.name, self.path, self.encoding = str(path), Path(path).expanduser(), encoding
        own_name = (urlsplit(self.name).path if is_url(path) else self.name).lower()
        self.suffix = Path(own_name.removesuffix(".gz")).suffix
        if self.path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file in it.")
        if not self.path.exists() and not is_url(path):
            raise FileNotFoundError(f"{path}: no such file.")
        if self.suffix in _PACKED:
            raise ValueError(f"{path}: {self.suffix} files are not read. Unpack it, or save it as CSV or JSON Lines.")
        if is_url(path) or own_name.endswith(".gz"):
            from datasets.utils.file_utils import cached_path

            try:
                options = {"extract_compressed_file": True, "force_extract": not is_url(path), "use_etag": False}
                self.path = Path(cached_path(path if is_url(path) else self.path, **options))
            except Exception as error:  # each protocol has errors of its own
                raise OSError(f"Cannot get {path}: {error!r}. Name a local, unpacked copy.") from None

    @cached_property
    def lines(self) -> list[str]:
        return _read_lines(self.path, self.name, self.encoding)


def _read_lines(file: Path, path: str, encoding: str) -> list[str]:
    """The lines, without a byte-order mark or the blank lines at the end. Only CR and LF end a line."""
    advice = "Save it as UTF-8, or set encoding to the one it has, such as cp1252 or utf-16."
    try:
        text = file.read_text(encoding=encoding)
    except LookupError:
        raise ValueError(f"Unknown encoding {encoding!r}. Usual ones are utf-8, cp1252 and utf-16.") from None
    except UnicodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise ValueError(f"{path}, line {line}: the text is not {encoding}. {advice}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{path}, line {line}: a NUL character, so this is no {encoding} text. {advice}")
    lines = [line.removeprefix("\ufeff") for line in text.split("\n")]  # joined files have a mark at every seam
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise ValueError(f"{path} is empty.")
    return lines


def aligned_lines(paths: Sequence[str | Path], encoding: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The files' lines side by side, without those that are blank in all of them."""
    files = [File(path, encoding).lines for path in paths]
    for path, lines in zip(paths, files, strict=True):
        if len(lines) != len(files[0]):
            raise ValueError(
                f"{paths[0]} has {len(files[0])} lines but {path} has {len(lines)}. Aligned files need the same number."
            )
    for number, texts in enumerate(zip(*files, strict=True), 1):
        if any(text.strip() for text in texts):
            yield number, tuple(text.strip() for text in texts)


def split_at_spaces(line: str) -> list[str]:
    """Unlike `str.split`, this keeps a no-break or ideographic space, which corpora tag as a word."""
    return [cell for cell in line.replace("\t", " ").split(" ") if cell]


def usual_width(grid: Grid) -> int:
    widths = Counter(len(cells) for _, cells in grid if cells)
    return max(widths, key=widths.__getitem__, default=0)


def is_rectangle(grid: Grid) -> bool:
    return len({len(cells) for _, cells in grid if cells}) <= 1


def has_tabs(lines: list[str]) -> bool:
    """Whether TABs separate the file's columns."""
    data = [line for line in lines if line.strip() and not line.startswith("#")] or lines
    return 2 * sum("\t" in line for line in data) >= len(data)


def tidy(cells: list[str]) -> list[str]:
    return [cell.strip(" \t") for cell in cells] if "".join(cells).strip() else []


def tab_grid(lines: list[str]) -> Grid:
    """Cells between TABs. Quotes are text, unless a spreadsheet evidently wrote them."""
    grid = [(number, tidy(line.split("\t"))) for number, line in enumerate(lines, 1)]
    filled = [cell for _, cells in grid for cell in cells if cell]
    quoted = [cell for cell in filled if '"' in cell]
    is_evident = any('""' in cell[1:-1] for cell in quoted) or all(
        cell.startswith('"') or cell.isdigit() for cell in filled
    )
    if is_evident and all(_QUOTED.fullmatch(cell) for cell in quoted):
        return [(line, tidy([c[1:-1].replace('""', '"') if '"' in c else c for c in cells])) for line, cells in grid]
    return grid
