"""Labelled texts as batches."""

from functools import cached_property

from ...formats.corpus import Row
from ...formats.text.words import checked_text
from ..collator import Collator

ENCODING = {"return_special_tokens_mask": True, "verbose": False}
"""The tokenizer's options: a text of any length is kept whole, with the markers that part a pair."""


class TextCollator(Collator):
    """Rows with `text`, perhaps a `text_pair`, and `label`, a name or the model's id."""

    columns = ("text", "text_pair", "label")

    @cached_property
    def ids(self) -> dict[str, int]:
        return {label: index for index, label in reversed([*enumerate(self.traits.labels)])}

    def features(self, row: Row) -> Row:
        features = super().features(row)
        if "label" in row:
            label, labels = row["label"], self.traits.labels
            if label not in (self.ids if isinstance(label, str) else range(len(labels))):
                raise ValueError(f"The label {label!r} is not among the model's: {list(labels)}")
            features["labels"] = self.ids[label] if isinstance(label, str) else int(label)
        return features

    def encode(self, row: Row) -> Row:
        pair = row.get("text_pair") or None
        return dict(self.tokenizer(checked_text(row["text"]), pair and checked_text(pair), **ENCODING))

    def check(self, row: Row) -> None:
        if "labels" not in self.features(row):
            raise ValueError(f"There is no 'label'; the row has {list(row)}")
