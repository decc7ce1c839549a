"""A row's result is a set of counts. They add up, so one formula serves a data set and any resample of it."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence, Sized
from typing import Any

Counts = Counter[Any]
Scores = dict[str, Any]
SIDES = ("right", "found", "wanted")


def check_sizes(predictions: Sized, references: Sized) -> None:
    if len(predictions) != len(references):
        raise ValueError(f"There are {len(predictions)} predictions for {len(references)} references.")
    if len(references) == 0:
        raise ValueError("There is nothing to score: no predictions and no references.")


def total(rows: Iterable[Counts]) -> Counts:
    summed: Counts = Counter()
    for counts in rows:
        summed.update(counts)
    return summed


def match_counts(found: Collection[Sequence[Hashable]], wanted: Collection[Sequence[Hashable]]) -> Counts:
    """Right, found and wanted items by label. An item is a label followed by its place, and may repeat."""
    sides = zip(SIDES, ((Counter(found) & Counter(wanted)).elements(), found, wanted), strict=True)
    return Counter((side, item[0]) for side, items in sides for item in items)


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def f1_scores(right: int, found: int, wanted: int) -> Scores:
    return {"precision": ratio(right, found), "recall": ratio(right, wanted), "f1": ratio(2 * right, found + wanted)}


def micro_f1(counts: Counts) -> Scores:
    return f1_scores(*(sum(number for key, number in counts.items() if key[0] == side) for side in SIDES))


def label_scores(counts: Counts, label: str) -> Scores:
    """`precision`, `recall`, `f1` and `support`."""
    return f1_scores(*(counts[side, label] for side in SIDES)) | {"support": counts["wanted", label]}


def label_table(counts: Counts) -> dict[str, Scores]:
    """The scores of each label that is predicted or gold."""
    labels = {key[1] for key, number in counts.items() if number and key[0] in SIDES}
    return {label: label_scores(counts, label) for label in sorted(labels)}


def figures(scores: Scores) -> dict[str, float]:
    """The scores without the count of rows and the table of labels."""
    return {name: value for name, value in scores.items() if isinstance(value, float)}
