"""Costs that compare an output with reference texts."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from ..formats.references import bleu_tokenizer
from ..messages import unknown
from ..spaces.context import Context, Traits
from .costs import Cost, require_zero_on_gold

if TYPE_CHECKING:
    from sacrebleu.metrics.base import Metric


def _text(ids: list[int], context: Context) -> str:
    if context.labels:
        return " ".join(context.labels[i] for i in ids)
    return context.require_tokenizer().decode(ids, skip_special_tokens=True)


@dataclass(frozen=True, kw_only=True)
class ReferenceCost(Cost):
    """A cost on decoded text, against the gold and the row's further references."""

    @property
    def reads_text(self) -> bool:
        return True

    def against(self, text: str, references: list[str]) -> float:
        raise NotImplementedError

    def check(self, traits: Traits) -> None:
        if self.reads_text and not traits.text:
            raise ValueError(
                f"{type(self).__name__} compares texts, but a {traits.name} outputs labels. "
                "Use Hamming, CostMatrix, ZeroOne or SpanF1."
            )

    def measure_row(self, outputs: list[list[int]], gold: list[int], row: int, context: Context) -> list[float]:
        # The gold is decoded too: a tokenizer may not give back the text it read, and the gold must cost nothing.
        references = [_text(gold, context), *(context.references[row] if context.references else ())]
        texts = [_text(output, context) for output in outputs]
        return [0.0 if text in references else self.against(text, references) for text in texts]


@dataclass(frozen=True)
class EditDistance(ReferenceCost):
    """Levenshtein (1966) distance to the closest reference, counted in the model's tokens, in words or in characters.

    >>> hs.EditDistance("character").against("kitten", ["sitting"])
    3
    """

    unit: str = "token"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unit not in ("token", "word", "character"):
            raise ValueError(f"EditDistance: unit must be 'token', 'word' or 'character', not {self.unit!r}")

    @property
    def reads_text(self) -> bool:
        return self.unit != "token"

    def against(self, text: str, references: list[str]) -> float:
        if self.unit == "character":
            return _closest(text, references)
        return _closest(text.split(), [reference.split() for reference in references])

    def measure_row(self, outputs: list[list[int]], gold: list[int], row: int, context: Context) -> list[float]:
        if self.reads_text:
            return super().measure_row(outputs, gold, row, context)
        references = [gold, *context.reference_ids(row)]
        return [_closest(output, references) for output in outputs]


def _closest(output: Sequence[Hashable], references: Sequence[Sequence[Hashable]]) -> float:
    from rapidfuzz.distance import Levenshtein

    return min(Levenshtein.distance(output, reference) for reference in references)


@cache
def _sentence_metric(name: str, tokenize: str | None = None) -> "Metric":
    import sacrebleu

    if name == "chrf":
        return sacrebleu.CHRF()
    if tokenize not in sacrebleu.BLEU.TOKENIZERS:
        raise unknown("tokenizer of BLEU:", tokenize, sacrebleu.BLEU.TOKENIZERS)
    return sacrebleu.BLEU(smooth_method="add-k", effective_order=True, tokenize=tokenize)


@dataclass(frozen=True)
class BLEU(ReferenceCost):
    """1 - sentence BLEU (Papineni et al. 2002), in [0, 1], with add-one smoothing (Lin and Och 2004).

    `tokenize` names a tokenizer of sacrebleu's. By default the script of each row's references chooses it.

    >>> round(hs.BLEU().against("a b c d", ["a b c d e"]), 4)  # only the brevity penalty: 1 - exp(-1/4)
    0.2212
    """

    tokenize: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokenize is not None:
            _sentence_metric("bleu", self.tokenize)

    def against(self, text: str, references: list[str]) -> float:
        metric = _sentence_metric("bleu", self.tokenize or bleu_tokenizer(references))
        return max(0.0, 1 - metric.sentence_score(text, references).score / 100)


@dataclass(frozen=True)
class ChrF(ReferenceCost):
    """1 - sentence chrF, the F-score of character n-grams (Popović 2015), in [0, 1].

    >>> hs.ChrF().against("cat", ["dog"]), hs.ChrF().against("cat", ["dog", "cat"])
    (1.0, 0.0)
    """

    def against(self, text: str, references: list[str]) -> float:
        return max(0.0, 1 - _sentence_metric("chrf").sentence_score(text, references).score / 100)


@dataclass(frozen=True)
class TextCost(ReferenceCost):
    """The least `function(text, reference)` over the references. A tagger's text is its tags, joined by spaces.

    >>> hs.TextCost(lambda text, reference: abs(len(text) - len(reference))).against("cat", ["horse", "goat"])
    1
    """

    function: Callable[[str, str], float]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise ValueError(f"TextCost needs a function (text, reference) -> float, not {self.function!r}")

    def check(self, traits: Traits) -> None:
        if not traits.labels:
            super().check(traits)

    def measure_row(self, outputs: list[list[int]], gold: list[int], row: int, context: Context) -> list[float]:
        if row == 0:
            require_zero_on_gold(self.function, _text(gold, context))
        return super().measure_row(outputs, gold, row, context)

    def against(self, text: str, references: list[str]) -> float:
        return min(self.function(text, reference) for reference in references)
