"""Labelled texts as batches."""

import logging
from collections.abc import Iterable
from typing import Any

from ...messages import first_few
from ...spaces.context import Traits
from ..collator import Collator, Row

logger = logging.getLogger(__name__)


class TextCollator(Collator):
    """Rows with `text` and `label`, a name or the model's id. A text is cut at the model's window."""

    columns = ("text", "label")

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self.window = model.window

    def features(self, row: Row) -> dict[str, Any]:
        features = super().features(row)
        if "label" in row:
            label, labels = row["label"], self.traits.labels
            if label not in (labels if isinstance(label, str) else range(len(labels))):
                raise ValueError(f"The label {label!r} is not among the model's: {list(labels)}")
            features["labels"] = labels.index(label) if isinstance(label, str) else int(label)
        return features

    def encode(self, row: Row) -> dict[str, Any]:
        return dict(self.tokenizer(row["text"], truncation=True, max_length=self.window))

    def _length(self, row: Row) -> int:
        features = self.features(row)
        if "labels" not in features:
            raise ValueError(f"There is no 'label'; the row has {list(row)}")
        return len(features.get("input_ids", ()))

    def survey(self, rows: Iterable[Row]) -> Traits:
        full = [number for number, length in self._numbered(rows, self._length) if length >= self.window]
        if full:
            logger.warning("%d texts reach the model's window and are cut there (rows %s).", len(full), first_few(full))
        return self.traits
