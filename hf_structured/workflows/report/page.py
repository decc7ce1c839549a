"""One HTML file that holds the scores, the errors and the rows, and loads nothing."""

from collections import Counter

from ...tasks.analysis.errors.base import Analysis
from ...tasks.counts import Scores, figures
from .templates import template

MATRIX_LABELS = 25  # the matrix shows those with the most errors


def report_page(model: str, file: str, scores: Scores, analysis: Analysis) -> str:
    counts = analysis.counts
    return template("report.html").render(
        model=model,
        file=file,
        rows=scores["rows"],
        figures=figures(scores),
        labels=scores.get("labels", {}),
        counts=counts,
        matrix=_matrix(counts.get("confusion", {})),
        analysis=analysis,
    )


def _matrix(confusion: dict[str, dict[str, int]]) -> dict[str, object]:
    wrong: Counter[str] = Counter()
    for gold, cells in confusion.items():
        for found, number in cells.items():
            for label in (gold, found):
                wrong[label] += number * (gold != found)
    margins = {"columns": ["(boundary)", "(missed)"], "rows": ["(spurious)"]}
    labels = wrong.keys() - {*margins["columns"], *margins["rows"]}
    shown = sorted(sorted(labels, key=lambda label: (-wrong[label], label))[:MATRIX_LABELS])
    largest = max((n for gold, cells in confusion.items() for found, n in cells.items() if gold != found), default=1)
    sides = {side: shown + [name for name in names if name in wrong] for side, names in margins.items()}
    return {**sides, "shown": len(shown), "labels": len(labels), "largest": largest}
