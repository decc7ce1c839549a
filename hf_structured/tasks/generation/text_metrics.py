"""BLEU, chrF, edit rate and exact match, against a list of references for each row."""

import copy
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

from ...formats.references import Completion, bleu_tokenizer
from ..counts import Counts, Scores


class Truncated(Completion):
    """An output that the limit on its length has ended."""


@cache
def _metrics(tokenizer: str = "13a") -> dict[str, Any]:
    from sacrebleu.metrics import BLEU, CHRF

    return {"bleu": BLEU(force=True, tokenize=tokenizer), "chrf": CHRF()}


def text_counts(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> list[Counts]:
    """Word edits are counted to the closest reference. Like exact match, they split at white space and mind case."""
    from rapidfuzz.distance import Levenshtein

    rows: list[Counts] = []
    for row, (prediction, texts) in enumerate(zip(predictions, references, strict=True), 1):
        if isinstance(texts, str) or len(texts) == 0:
            raise ValueError(f"Row {row} needs a list of one or more references, not {texts!r}.")
        # Among equally close references the longest counts, so that their order does not matter.
        edits, negated = min((Levenshtein.distance(prediction.split(), t.split()), -len(t.split())) for t in texts)
        words = {("words", "edited"): edits, ("words", "all"): -negated}
        rows.append(Counter({**words, ("rows", "right"): int(edits == 0), ("rows", "all"): 1}))
    by_position = list(zip_longest(*references))  # sacrebleu wants one list per reference position; None is a gap
    tokenizer = bleu_tokenizer(text for texts in references for text in texts)
    for counts, texts in zip(rows, references, strict=True):
        counts.update([("tokenizer", tokenizer), ("references", len(texts))])
    for name, metric in _metrics(tokenizer).items() if rows else ():
        # The statistics that sacrebleu's own significance tests resample.
        for counts, numbers in zip(rows, metric._extract_corpus_statistics(predictions, by_position), strict=True):
            counts.update({(name, index): number for index, number in enumerate(numbers)})
    return rows


def _bleu_signature(counts: Counts) -> str:
    """sacrebleu's, which says what another BLEU must share to be comparable."""
    _, tokenizer = max((number, key[1]) for key, number in counts.items() if key[0] == "tokenizer")
    sizes = [key[1] for key, number in counts.items() if key[0] == "references" and number]
    metric = copy.copy(_metrics(tokenizer)["bleu"])
    metric.num_refs = sizes[0] if len(sizes) == 1 else -1
    return str(metric.get_signature())


def text_summary(counts: Counts) -> Scores:
    """Corpus `bleu` and `chrf` from 0 to 100; `edit_rate`, the edits over the references' words; `exact_match`."""
    scores: Scores = {
        name: float(metric._compute_score_from_stats([counts[key] for key in sorted(counts) if key[0] == name]).score)
        for name, metric in _metrics().items()
    }
    return scores | {
        "edit_rate": counts["words", "edited"] / max(counts["words", "all"], 1),
        "exact_match": counts["rows", "right"] / counts["rows", "all"],
        "bleu_signature": _bleu_signature(counts),
    }
