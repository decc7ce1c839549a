"""A generator's outputs beside their closest references, word by word."""

from collections import Counter
from collections.abc import Sequence

from ....formats.text.words import join_words
from .base import Analysis, Line, Mark, Shown

KINDS = {
    "missing": "a word of the reference that the output lacks",
    "extra": "a word of the output that the reference lacks",
    "replaced": "another word in its place",
}
_KIND_OF_EDIT = {"delete": "missing", "insert": "extra", "replace": "replaced"}


def text_errors(
    lines: Sequence[int | str], sources: Sequence[str], outputs: Sequence[str], references: Sequence[Sequence[str]]
) -> Analysis:
    """The word edits that `edit_rate` counts."""
    from rapidfuzz.distance import Levenshtein

    errors, rows = Counter(dict.fromkeys(KINDS, 0)), []
    for line, source, output, texts in zip(lines, sources, outputs, references, strict=True):
        if not texts:  # a row that only a reward judges
            continue
        found = output.split()
        wanted = min((text.split() for text in texts), key=lambda some: (Levenshtein.distance(some, found), -len(some)))
        edits = Levenshtein.editops(wanted, found)
        errors.update(_KIND_OF_EDIT[edit.tag] for edit in edits)
        runs = [run for run in edits.as_opcodes() if run.tag != "equal"]
        shown = [
            Line("source", source, []),
            _marked("reference", wanted, [(run.src_start, run.src_end, run.tag) for run in runs]),
            _marked("output", found, [(run.dest_start, run.dest_end, run.tag) for run in runs]),
        ]
        rows.append((len(edits) / max(len(wanted), 1), Shown(line, shown)))
    rows.sort(key=lambda row: -row[0])
    return Analysis({"errors": dict(errors)}, KINDS, [row for _, row in rows], "the highest edit rate first")


def _marked(caption: str, words: list[str], runs: list[tuple[int, int, str]]) -> Line:
    text, offsets = join_words(words, " ")
    marks = [Mark(offsets[a][0], offsets[b - 1][1], "", _KIND_OF_EDIT[edit]) for a, b, edit in runs if a < b]
    return Line(caption, text, marks)
