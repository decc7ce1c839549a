"""Words with their spans, as batches."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from ...formats.nested import ORIGIN
from ...formats.schemes import Span
from ...formats.trees import checked_spans
from ...messages import first_few
from ...models.words import WordEncoder
from ...spaces.context import Traits
from ..collator import ANSWERS, Collator, Row
from .grammar import Fit
from .losses import report_losses
from .scores import gold_of


class SpanCollator(Collator):
    """Rows with `tokens` and `spans`, each `{start, end, label}` in words, and for evalb perhaps `pos`."""

    columns = ("tokens", "spans", "pos")

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self.grammar, self.word_position = model.grammar, model.options["word_position"]

    @cached_property
    def words(self) -> WordEncoder:
        return WordEncoder(self.tokenizer, self.word_position)

    def _spans(self, row: Row) -> list[Span]:
        spans, words = checked_spans(row["spans"], len(row["tokens"])), len(row["tokens"])
        for kind in {span.label for span in spans} - self.grammar.types:
            if kind == self.grammar.labels[0]:
                raise ValueError(f"{kind!r} is label 0, which means no span. Begin id2label with another, such as 'O'.")
            raise ValueError(f"The type {kind!r} is not among the model's: {first_few(sorted(self.grammar.types))}")
        if words and self.grammar.is_rooted(words) and not any(span.end - span.start == words for span in spans):
            raise ValueError("A tree needs a span over the whole sentence. For entities, set structure to nested.")
        return spans

    def _fit(self, row: Row) -> Fit:
        if isinstance(row["tokens"], str):
            raise ValueError("'tokens' must be a list of words")
        self.grammar.width(len(row["tokens"]))
        return self.grammar.fit(self._spans(row) if "spans" in row else (), len(row["tokens"]))

    def encode(self, row: Row) -> dict[str, Any]:
        fit, words = self._fit(row), len(row["tokens"])
        features: dict[str, Any] = self.words(row["tokens"])
        if "spans" in row:
            lacks_root = self.grammar.is_rooted(words) and (0, words) not in fit.labels  # and so has no loss
            features["labels"] = [] if lacks_root else self.grammar.listed(fit.labels, words)
            features[ANSWERS] = gold_of(row)
        return features

    def _inspect(self, row: Row) -> tuple[Fit, str | None]:
        if not self.is_text(row):
            return Fit({}, []), None
        if "spans" not in row:
            raise ValueError(f"'tokens' needs its 'spans'; the row has {list(row)}")
        try:
            return self._fit(row), row.get(ORIGIN)
        except ValueError as error:
            raise ValueError(f"{row[ORIGIN]}: {error}" if ORIGIN in row else error) from None

    def survey(self, rows: Iterable[Row]) -> Traits:
        found = self._numbered(rows, self._inspect)
        report_losses((fit, origin or f"row {number}") for number, (fit, origin) in found)
        return self.traits
