"""Files, local or at a URL: which ones a name means, their lines, and replacing one safely."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any
from urllib.parse import urlsplit

from .texts import MAX_CHARACTERS

Paths = str | Path | Sequence[str | Path]

STANDARD_INPUT = "-"
BLOCK = 2**18  # characters read at once; a file's layout is taken from the first block
_COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ARCHIVES = (".zip", ".tar", ".tgz")
_UNREAD = (".xls", ".ods", ".doc", ".docx", ".pdf", ".arrow")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def is_url(name: str | Path) -> bool:
    return str(name).startswith(("https://", "http://"))


def _fetched(name: str | Path, unpack: bool) -> Path:
    from datasets.utils.file_utils import cached_path

    try:
        return Path(cached_path(name, extract_compressed_file=unpack, force_extract=not is_url(name), use_etag=False))
    except Exception as error:  # each protocol and each kind of archive has errors of its own
        raise OSError(f"Cannot get {name}: {error!r}. Name a local, unpacked copy.") from None


class File:
    """A file that is read once, from its start. `stem` and `suffix` are those of its name before any `.gz`."""

    def __init__(self, path: str | Path, encoding: str = "utf-8", name: str | None = None) -> None:
        self.is_piped, self.path, self.encoding = path == STANDARD_INPUT, Path(path).expanduser(), encoding
        self.name = name or ("standard input" if self.is_piped else str(path))
        own = Path(urlsplit(str(path)).path if is_url(path) else path)
        self._unpack = _COMPRESSED.get(own.suffix.lower())
        own = Path(own.stem) if self._unpack else own
        self.stem, self.suffix = own.stem, own.suffix.lower()
        if is_url(path):
            self.path = _fetched(path, unpack=self.suffix in _ARCHIVES)
        elif not self.is_piped and not self.path.exists():
            raise FileNotFoundError(f"{path}: no such file.")
        elif self.suffix in _ARCHIVES and self.path.is_file():
            self.path = _fetched(self.path, unpack=True)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.path.is_dir():
            raise ValueError(f"{self.name} is a folder. Name a file in it.")
        if self.suffix in _UNREAD:
            raise ValueError(f"{self.name}: {self.suffix} files are not read. Save it as text, CSV, .xlsx or JSON.")
        opened: AbstractContextManager[IO[bytes]]
        opened = nullcontext(sys.stdin.buffer) if self.is_piped else (self._unpack or open)(self.path, "rb")
        try:
            with opened as stream:
                yield stream
        except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{self.name} cannot be unpacked: {error}.") from None

    def read_texts(self, newline: str | None = None) -> Iterator[str]:
        """The text in blocks, each of which ends with a line unless that line is over the limit."""
        advice = "Save it as UTF-8, or set encoding to the one it has, such as cp1252 or utf-16."
        line = 1
        with self.open() as stream:
            try:
                reader = io.TextIOWrapper(stream, self.encoding, "surrogateescape", newline)
            except LookupError:
                usual = "Usual ones are utf-8, cp1252 and utf-16."
                raise ValueError(f"Unknown encoding {self.encoding!r}. {usual}") from None
            try:
                while text := reader.read(BLOCK) + reader.readline(MAX_CHARACTERS + 1):
                    if odd := ("\0" in text or not text.isascii()) and _NOT_TEXT.search(text):
                        line += text.count("\n", 0, odd.start())
                        raise UnicodeError
                    yield text
                    line += text.count("\n")
            except UnicodeError:
                raise ValueError(f"{self.name}, line {line}: the text is not {self.encoding}. {advice}") from None
            finally:
                if not stream.closed:  # the garbage collector may have reached the file first
                    reader.detach()  # so that standard input stays open

    @cached_property
    def _started(self) -> tuple[str, Iterator[str]]:
        # Joined files have a byte-order mark at every seam.
        texts = (text.removeprefix("\ufeff").replace("\n\ufeff", "\n") for text in self.read_texts())
        if not (first := next(texts, "")).strip() and len(first) < BLOCK:
            raise ValueError(f"{self.name} is empty.")
        return first, texts

    @cached_property
    def head(self) -> list[str]:
        """The first block's lines, without the blank ones at its end. Only CR and LF end a line."""
        return self._started[0].rstrip("\n").split("\n")

    def texts(self) -> Iterator[str]:
        return chain(self._started[:1], self._started[1])

    def blocks(self) -> Iterator[tuple[int, list[str]]]:
        """Runs of lines, each with its first line's number."""
        number = 1
        for text in self.texts():
            lines = text.removesuffix("\n").split("\n")
            if len(lines[-1]) > MAX_CHARACTERS:
                raise ValueError(
                    f"{self.name}, line {number + len(lines) - 1}: the line has more than {MAX_CHARACTERS:,} "
                    "characters, which is the limit. Split it."
                )
            yield number, lines
            number += len(lines)

    def numbered(self) -> Iterator[tuple[int, str]]:
        return chain.from_iterable(enumerate(lines, first) for first, lines in self.blocks())


def matching(paths: Paths) -> list[str | Path]:
    """The names in a list, with each pattern replaced by what it matches."""
    found: list[str | Path] = []
    for name in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.path.expanduser(name)
        is_pattern = not is_url(name) and re.search(r"[*?[]", path) and not os.path.exists(path)
        found += sorted(glob.glob(path, recursive=True)) if is_pattern else [name]
        if is_pattern and not glob.glob(path, recursive=True):
            raise FileNotFoundError(f"{name}: no such file.")
    if not found:
        raise ValueError("The list of files is empty.")
    return found


def files_in(folder: File) -> list[File]:
    """All but the hidden ones, by name."""
    names = sorted(path.relative_to(folder.path) for path in folder.path.rglob("*") if path.is_file())
    shown = (name for name in names if not any(part.startswith((".", "__MACOSX")) for part in name.parts))
    return [File(folder.path / name, folder.encoding, f"{folder.name.rstrip('/')}/{name}") for name in shown]


def aligned_lines(paths: Sequence[str | Path], encoding: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The files' lines side by side, without those that are blank in all of them."""
    files = [[text.strip() for _, text in File(path, encoding).numbered()] for path in paths]
    for path, lines in zip(paths, files, strict=True):
        while lines and not lines[-1]:
            lines.pop()
        if len(lines) != len(files[0]):
            raise ValueError(
                f"{paths[0]} has {len(files[0])} lines but {path} has {len(lines)}. Aligned files need the same number."
            )
    return ((number, texts) for number, texts in enumerate(zip(*files, strict=True), 1) if any(texts))


def aligned_files(paths: Paths, targets: Paths) -> list[tuple[str | Path, str | Path]]:
    """Each file with the one that holds its answers."""
    sources, answers = matching(paths), matching(targets)
    if len(sources) != len(answers):
        raise ValueError(f"There are {len(sources)} files but {len(answers)} target files. Each needs its own.")
    return list(zip(sources, answers, strict=True))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write a file or a folder, which takes the place of `path` only once it is whole."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a device or a pipe
        yield path
        return
    path = path.resolve()
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        yield (draft := Path(folder) / path.name)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
