"""Tagged words as batches."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...formats.schemes import is_open
from ...formats.text.words import check_size
from ...messages import first_few
from ...models.words import labels_inner_pieces
from ...spaces.context import Traits
from ...spaces.outputs import PAD
from ..collator import ANSWERS, Row
from ..words.collator import RAW_COLUMNS, WordCollator
from ..words.documents import AFTER, BEFORE, DOCUMENT, encoded_between, with_neighbours
from ..words.open_types import ANNOTATED, SomeTypes
from .limits import check_tags
from .tag_ids import TagEncoder

logger = logging.getLogger(__name__)

TEACHER_LOGITS = "teacher_logits"  # a row's `[words, tags]` logits that training stays near


class TaggingCollator(WordCollator):
    """Rows with `tokens` and `tags`. Tags are names in any scheme, or the model's ids.

    A row with `annotated_types` leaves the other types open.
    """

    columns = ("tokens", "tags", ANNOTATED, TEACHER_LOGITS, DOCUMENT, BEFORE, AFTER, *RAW_COLUMNS)

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self.tags = TagEncoder(self.traits.labels, self.traits.scheme)
        self.context_words = model.options["context_words"]

    def training_rows(self, row: Row) -> list[Row]:
        return [row] if row.get(TEACHER_LOGITS) is not None else super().training_rows(row)  # those belong to its words

    def in_context(self, rows: Any) -> Any:
        if not self.context_words or rows is None or isinstance(rows, torch.utils.data.IterableDataset):
            return rows
        return with_neighbours(self.all_in_own_words(rows), self.context_words)

    def _gold(self, row: Row) -> tuple[list[list[int]], bool]:
        if isinstance(row["tokens"], str) or len(row["tokens"]) != len(row["tags"]):
            raise ValueError("'tokens' and 'tags' must be lists of the same length")
        check_size(words=len(row["tokens"]))
        check_tags(len(self.tags.labels), len(row["tokens"]))
        choices, repaired = self.tags(row["tags"])
        return (choices if row.get(ANNOTATED) is None else self.tags.opened(choices, row[ANNOTATED])), repaired

    def encode(self, row: Row) -> dict[str, Any]:
        features: dict[str, Any] = encoded_between(
            self.words, row.get(BEFORE) or (), row["tokens"], row.get(AFTER) or ()
        )
        if "tags" not in row:
            return features
        choices, _ = self._gold(row)
        if self.traits.scheme == "IO":  # it merges entities that touch, which the scores must not
            features[ANSWERS] = None if any(len(ids) > 1 for ids in choices) else [*map(self.tags.name, row["tags"])]
        if row.get(ANNOTATED) is not None and not any(map(is_open, names := [*map(self.tags.name, row["tags"])])):
            features[ANSWERS] = SomeTypes(names, frozenset(row[ANNOTATED]))
        positions = [position for position, is_word in enumerate(features["word_mask"]) if is_word]
        if row.get(TEACHER_LOGITS) is not None:
            features[TEACHER_LOGITS] = self._nothing_held(features)
            features[TEACHER_LOGITS][positions] = torch.as_tensor(row[TEACHER_LOGITS])
        features["labels"] = [PAD] * len(features["word_mask"])
        for position, ids in zip(positions, choices, strict=True):
            if len(ids) == 1:
                features["labels"][position] = ids[0]
            else:
                features.setdefault("allowed_tags", self._no_limits(features))[position] = False
                features["allowed_tags"][position, ids] = True
        return features

    def _no_limits(self, features: dict[str, Any]) -> Tensor:
        return torch.ones(len(features["input_ids"]), self.traits.size, dtype=torch.bool)

    def _nothing_held(self, features: dict[str, Any]) -> Tensor:
        return torch.full((len(features["input_ids"]), self.traits.size), torch.nan)

    def pad(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        if any(TEACHER_LOGITS in row for row in rows):
            rows = [row if TEACHER_LOGITS in row else row | {TEACHER_LOGITS: self._nothing_held(row)} for row in rows]
        if any("allowed_tags" in row for row in rows):
            rows = [{"allowed_tags": self._no_limits(row), **row} for row in rows]
        if any(ANSWERS in row for row in rows):
            rows = [{ANSWERS: None, **row} for row in rows]
        return super().pad(rows)

    def _inspect(self, row: Row) -> tuple[bool, bool]:
        """Whether the row's gold is partial, and whether it needs repair."""
        if self.is_text(row):
            if "tags" not in row:
                raise ValueError(f"'tokens' needs its 'tags'; the row has {list(row)}")
            choices, repaired = self._gold(row)
            return any(len(ids) > 1 for ids in choices), repaired
        if labels_inner_pieces(self.tokenizer, row):
            raise ValueError(
                "It has labels on the inner pieces of words, so an entity would count several times. Label only each "
                "word's first piece and give the others -100. If each labelled piece is a word, say so in word_mask."
            )
        if "labels" not in row:
            return True, False
        labels = torch.as_tensor(row["labels"]).tolist()
        if any(is_word and label == PAD for is_word, label in zip(row.get("word_mask", ()), labels, strict=False)):
            return True, False
        return False, self.tags([label for label in labels if label != PAD])[1]

    def survey(self, rows: Iterable[Row]) -> Traits:
        found = dict(self._numbered(rows, self._inspect))
        if broken := [number for number, (_, repaired) in found.items() if repaired]:
            logger.warning(
                "%d rows have gold tags that break the scheme, repaired by the conlleval rule (rows %s).",
                len(broken),
                first_few(broken),
            )
        return replace(self.traits, partial=any(partial for partial, _ in found.values()))
