"""Errors where each item has exactly one label: the classes of texts, and the tags of words that mark no spans."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ....formats.corpus import Record
from ..calibration import reliability
from .base import RIGHT, Analysis, Line, Mark, Shown

KINDS = {"type": "another label than the gold one"}


def confusion(cells: Iterable[tuple[str, str]]) -> dict[str, dict[str, int]]:
    """`[gold][predicted]`, without the empty cells."""
    matrix: dict[str, dict[str, int]] = {}
    for (gold, found), number in sorted(Counter(cells).items()):
        matrix.setdefault(gold, {})[found] = number
    return matrix


def label_counts(gold: Sequence[str], found: Sequence[str], scores: Sequence[float]) -> Record:
    right = [one == other for one, other in zip(gold, found, strict=True)]
    return {
        "errors": {"type": right.count(False)},
        "confusion": confusion(zip(gold, found, strict=True)),
        **reliability(scores, right),
    }


def class_errors(lines: Sequence[int | str], records: Sequence[Record], gold: Sequence[str]) -> Analysis:
    rows = []
    for line, record, wanted in sorted(zip(lines, records, gold, strict=True), key=lambda row: -row[1]["score"]):
        found = record["label"]
        kind = RIGHT if found == wanted else "type"
        shown = [
            Line("text", record["text"], []),
            Line("gold", "", [Mark(0, 0, wanted, kind)]),
            Line("predicted", "", [Mark(0, 0, found, kind, round(record["score"], 3))]),
        ]
        rows.append(Shown(line, shown))
    counts = label_counts(gold, *([record[key] for record in records] for key in ("label", "score")))
    return Analysis(counts, KINDS, rows, "the surest first")
