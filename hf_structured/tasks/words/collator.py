"""What the collators of words share: a row is read in the model's own words, and between its neighbours."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeVar

from torch import Tensor
from torch.utils.data import IterableDataset
from transformers import PreTrainedTokenizerBase

from ...formats.corpus import Row
from ...formats.schemes import UNKNOWN
from ...formats.text.resplitting import MISSED, SPLIT_BY, UNSPLIT, by_character, split_anew
from ...models.head import Head
from ...models.words import WordEncoder
from ..collator import ANSWERS, Collator
from .documents import AFTER, BEFORE, DOCUMENT, encoded_between, with_neighbours
from .open_types import ANNOTATED
from .task import report_missed, whole_gold

WORD_COLUMNS = (ANNOTATED, DOCUMENT, BEFORE, AFTER, UNSPLIT, SPLIT_BY, MISSED)

T = TypeVar("T")


class Guess(NamedTuple):
    """What a model makes of one row, given its annotation. Each is indexed by part: a token, or a span."""

    best: Tensor  # the labels of the best output, with -100 where there is no part
    is_sure: Tensor
    allowed: Tensor  # and then by label: those that agree with the annotation
    logits: Tensor  # likewise


class WordCollator(Collator):
    """Rows with `tokens`. A row with `annotated_types` leaves the other types open."""

    gold_key: ClassVar[str]

    def __init__(self, model: Head, tokenizer: PreTrainedTokenizerBase | None) -> None:
        super().__init__(model, tokenizer)
        self.word_position = model.options["word_position"]
        self.word_splitting = model.options["word_splitting"]
        self.context_words = model.options["context_words"]

    def gold_features(self, row: Row, word_mask: list[int]) -> Row:
        """The row's gold as the head takes it: `labels`, and what is allowed where they are partial."""
        raise NotImplementedError

    def pseudo_labelled(self, row: Row, guess: Guess) -> Row:
        """The row with the labels of the guess where that is sure, and open elsewhere."""
        raise NotImplementedError

    @cached_property
    def words(self) -> WordEncoder:
        return WordEncoder(self.tokenizer, self.word_position)

    def in_own_words(self, row: Row) -> Row:
        is_raw = row.get(UNSPLIT) is not None and self.is_text(row)
        return split_anew(row, self.word_splitting, self.traits.labels) if is_raw else row

    def in_context(self, rows: Sequence[Row]) -> Sequence[Row]:
        if not self.context_words or rows is None or isinstance(rows, IterableDataset):
            return rows
        return with_neighbours((self.in_own_words(rows[index]) for index in range(len(rows))), self.context_words)

    def encode(self, row: Row) -> Row:
        features = encoded_between(self.words, row.get(BEFORE) or (), row["tokens"], row.get(AFTER) or ())
        return features | self.gold_features(row, features["word_mask"]) if self.gold_key in row else features

    def features(self, row: Row) -> Row:
        row = self.in_own_words(row)
        features = super().features(row)
        if row.get(MISSED) and UNKNOWN not in row[MISSED]["gold"]:
            features[ANSWERS] = whole_gold(row, None)
        return features

    def training_rows(self, row: Row) -> list[Row]:
        """Raw Chinese, Japanese or Thai is read by character, so a row of such words is also learnt that way."""
        is_words = "input_ids" not in row and isinstance(row.get("tokens"), list | tuple) and row.get(UNSPLIT) is None
        finer = by_character(row, self.word_splitting, self.traits.labels) if is_words else None
        return [row] if finer is None else [row, finer]

    def _numbered(self, rows: Iterable[Row], read: Callable[[Row], T]) -> Iterator[tuple[int, T]]:
        """`read` gets each row in the model's words. A row of text without gold is refused."""

        def read_checked(row: Row) -> tuple[Row, T]:
            row = self.in_own_words(row)
            if self.is_text(row) and self.gold_key not in row:
                raise ValueError(f"'tokens' needs its {self.gold_key!r}; the row has {list(row)}")
            return row, read(row)

        places: list[str] = []
        for number, (row, result) in super()._numbered(rows, read_checked):
            if row.get(MISSED):
                places += [f"row {number}"] * len(row[MISSED]["labels"])
            yield number, result
        report_missed(places)
