"""M2: sentences with each annotator's corrections."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ..base import Wanted
from ..io.files import File
from ..tables.table import Numbered

_EDIT = re.compile(r"A (-?\d+) (-?\d+)\|\|\|(.*?)\|\|\|(.*)\|\|\|[^|]*\|\|\|[^|]*\|\|\|(\d+)")
_UNCORRECTED = ("noop", "UNK", "Um")  # no error, or one that was found but not corrected

Edit = tuple[int, int, list[str]]


def _sentences(file: File) -> Iterator[tuple[int, list[str], dict[int, list[Edit]]]]:
    start, words, edits = 0, list[str](), defaultdict[int, list[Edit]](list)
    for line, text in ((line, text.strip()) for line, text in file.numbered() if text.strip()):
        if text == "S" or text.startswith("S "):
            if start:
                yield start, words, edits
            start, words, edits = line, text.split()[1:], defaultdict(list)
        elif not (start and (edit := _EDIT.fullmatch(text))):
            raise ValueError(f"{file.place(line)}: expected a sentence (S …) or one of its edits (A 2 3|||…).")
        elif edit[3] in _UNCORRECTED:
            edits.setdefault(int(edit[5]), [])
        elif 0 <= int(edit[1]) <= int(edit[2]) <= len(words):
            correction = edit[4].split("||")[0].replace("-NONE-", "")  # the first of several
            edits[int(edit[5])].append((int(edit[1]), int(edit[2]), correction.split()))
        else:
            raise ValueError(f"{file.place(line)}: the edit lies beyond the sentence's {len(words)} words.")
    if start:
        yield start, words, edits


def _corrected(words: list[str], edits: list[Edit]) -> str | None:
    """None if two edits overlap."""
    result, done = [], 0
    for start, end, correction in sorted(edits, key=lambda edit: edit[:2]):
        if start < done:
            return None
        result += words[done:start] + correction
        done = end
    return " ".join(result + words[done:])


def read(file: File, wanted: Wanted) -> Numbered:
    for line, words, edits in _sentences(file):
        references = [_corrected(words, edits[annotator]) for annotator in sorted(edits) or [0]]
        if wanted.answers and not (words and all(references)):
            wanted.warnings.add(
                "left out corrections that overlap or leave nothing, in {} sentence(s)", file.place(line)
            )
        if not wanted.answers or (words and any(references)):
            yield line, {"source": " ".join(words), "references": [*filter(None, references)]}


def claims(file: File, wanted: Wanted) -> bool:
    lines = [line.strip() for line in file.head[:200] if line.strip()]
    return bool(lines) and lines[0].startswith("S ") and any(map(_EDIT.fullmatch, lines))
