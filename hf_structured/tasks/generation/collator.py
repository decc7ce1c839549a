"""What the generators' collators share: rows with several references, and rows with none."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...spaces.context import Traits
from ...spaces.outputs import PAD
from ..collator import Collator, Row


class GeneratorCollator(Collator):
    """The gold is a row's `target`, or else its first reference."""

    gold_columns: str  # as a message names them
    limit: int  # of a row's tokens

    def training_rows(self, row: Row) -> list[Row]:
        """Train on every reference, not only a row's first."""
        references = None if "labels" in row or "input_ids" in row or row.get("target") else row.get("references")
        if not isinstance(references, list | tuple) or len(references) < 2:
            return [row]
        return [{**row, "target": target} for target in references]

    def features(self, row: Row) -> dict[str, Any]:
        if self.has_reward and not self.is_text(row):
            raise ValueError("A reward reads the row's text and columns, and this row is tokenized. Give it as text.")
        features = super().features(row)
        for key in ("input_ids", "labels"):
            if len(features.get(key, ())) > self.limit:
                raise ValueError(f"The {key} hold {len(features[key]):,} tokens, and the limit is {self.limit:,}.")
        return features

    def _with_gold(self, row: Row) -> dict[str, Any]:
        features = self.features(row)
        if "labels" not in features:
            raise ValueError(
                f"There is no {self.gold_columns} or 'labels'; the row has {list(row)}. Only a reward needs none."
            )
        return features

    def _remark(self, rows: Iterator[tuple[int, dict[str, Any]]]) -> None:
        """Read all the numbered features, and report the rows that were altered."""
        raise NotImplementedError

    def survey(self, rows: Iterable[Row]) -> Traits:
        lacking, sizes = [], [0]

        def read(row: Row) -> dict[str, Any]:
            features = self._with_gold(row)
            lacking.append("references" in features and not features["references"])
            sizes.append(int((np.asarray(features["labels"]) != PAD).sum()))
            return features

        self._remark(iter(self._numbered(rows, read)))
        return replace(self.traits, without_gold=sum(lacking) / max(len(lacking), 1), longest_gold=max(sizes))
