"""What the collators of words share: a row that holds its raw text is read in the model's own words."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from ...formats.schemes import UNKNOWN
from ...formats.text.resplitting import MISSED, SPLIT_BY, UNSPLIT, by_character, split_anew
from ...models.words import WordEncoder
from ..collator import ANSWERS, Collator, Row
from .task import report_missed, whole_gold

RAW_COLUMNS = (UNSPLIT, SPLIT_BY, MISSED)


class WordCollator(Collator):
    batch_size = 1  # of the data under survey

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self.word_position, self.word_splitting = model.options["word_position"], model.options["word_splitting"]

    @cached_property
    def words(self) -> WordEncoder:
        return WordEncoder(self.tokenizer, self.word_position)

    def in_own_words(self, row: Row) -> Row:
        is_raw = row.get(UNSPLIT) is not None and self.is_text(row)
        return split_anew(row, self.word_splitting, self.traits.labels) if is_raw else row

    def all_in_own_words(self, rows: Any) -> Iterable[Row]:
        return (self.in_own_words(rows[index]) for index in range(len(rows)))

    def features(self, row: Row) -> dict[str, Any]:
        features = super().features(row := self.in_own_words(row))
        if row.get(MISSED) and UNKNOWN not in row[MISSED]["gold"]:
            features[ANSWERS] = whole_gold(row, None)
        return features

    def training_rows(self, row: Row) -> list[Row]:
        """Raw Chinese, Japanese or Thai is read by character, so a row of such words is also learnt that way."""
        is_words = "input_ids" not in row and isinstance(row.get("tokens"), list | tuple) and row.get(UNSPLIT) is None
        finer = by_character(row, self.word_splitting, self.traits.labels) if is_words else None
        return [row] if finer is None else [row, finer]

    def _numbered(self, rows: Iterable[Row], read: Any) -> Iterable[tuple[int, Any]]:
        places = list[str]()
        for number, (row, result) in super()._numbered(rows, lambda row: (new := self.in_own_words(row), read(new))):
            places += [f"row {number}"] * len(row[MISSED]["labels"] if row.get(MISSED) else ())
            yield number, result
        report_missed(places)
