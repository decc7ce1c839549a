"""What the generators' collators share: rows with several references, and rows with none."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ...formats.corpus import Row
from ...messages import first_few, logger
from ...models.head import Head
from ...spaces.context import Traits
from ...spaces.outputs import PAD
from ..collator import Collator
from .batch import STATED_LIMITS, position_limit
from .task import reference_texts


class GeneratorCollator(Collator):
    """The gold is a row's `target`, or else its first reference."""

    gold_columns: str  # as a message names them

    def __init__(self, model: Head, tokenizer: PreTrainedTokenizerBase | None, config: PreTrainedConfig) -> None:
        """`config` is that of the part of the model that reads the input."""
        super().__init__(model, tokenizer)
        self.limit = position_limit(config)
        is_stated = any(getattr(config, name, None) for name in STATED_LIMITS)
        self.advice = "" if is_stated else " max_positions raises this limit."  # the end of a refusal

    def training_rows(self, row: Row) -> list[Row]:
        """Train on every reference, not only a row's first."""
        references = None if "labels" in row or "input_ids" in row or row.get("target") else row.get("references")
        if not isinstance(references, list | tuple) or len(references) < 2:
            return [row]
        return [{**row, "target": target} for target in references]

    def features(self, row: Row) -> Row:
        if self.has_reward and not self.is_text(row):
            raise ValueError("A reward reads the row's text and columns, and this row is tokenized. Give it as text.")
        features = super().features(row)
        if not self.is_text(row) and (texts := reference_texts({"references": features.pop("references", None)})):
            features["references"] = texts
        for key in ("input_ids", "labels"):
            if len(features.get(key, ())) > self.limit:
                raise ValueError(f"The {key} hold {len(features[key]):,} tokens, and the limit is {self.limit:,}.")
        return features

    def _with_gold(self, row: Row) -> Row:
        features = self.features(row)
        if "labels" not in features:
            raise ValueError(
                f"There is no {self.gold_columns} or 'labels'; the row has {list(row)}. Only a reward needs none."
            )
        return features

    def _alterations(self, features: Row) -> Iterator[str]:
        """What the row has lost on its way to these features, as it is said of several rows."""
        raise NotImplementedError

    def survey(self, rows: Iterable[Row]) -> Traits:
        altered = defaultdict(list)
        without_gold, sizes = 0, []
        for number, features in self._numbered(rows, self._with_gold):
            without_gold += "references" in features and not features["references"]
            sizes.append(int((np.asarray(features["labels"]) != PAD).sum()))
            for alteration in self._alterations(features):
                altered[alteration].append(number)
        for alteration, numbers in altered.items():
            logger.warning("%d %s (rows %s).", len(numbers), alteration, first_few(numbers))
        return replace(self.traits, without_gold=without_gold / max(len(sizes), 1), longest_gold=max(sizes, default=0))
