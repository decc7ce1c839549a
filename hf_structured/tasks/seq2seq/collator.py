"""Sources and their references as batches."""

import logging
from collections.abc import Iterable
from typing import Any

from ...messages import first_few
from ...spaces.context import Traits
from ..collator import Collator, Row
from .encoded import NO_LIMIT, position_limit, token_ids
from .one_pass.fit import SlotFit

logger = logging.getLogger(__name__)


class PairCollator(Collator):
    """Rows with `source`, and `target`, `references` or both. The gold is `target`, or else the first reference."""

    columns = ("source", "target", "references")

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, tokenizer)
        self.prefix, self.max_source_length = model.options["source_prefix"], model.options["max_source_length"]
        self.limit = position_limit(model.config)
        self.end_tokens = token_ids(model, "eos")
        self.slots_per_token = model.slots_per_token

    def encode(self, row: Row) -> dict[str, Any]:
        if not isinstance(row["source"], str):
            raise ValueError(f"'source' must be a text, not {row['source']!r}")
        cut = {"truncation": True, "max_length": self.max_source_length} if self.max_source_length else {}
        source = self.tokenizer(self.prefix + row["source"], verbose=False, **cut)["input_ids"]
        if len(source) > self.limit:
            raise ValueError(
                f"The source has {len(source)} tokens, and the model reads {self.limit}. "
                "Split it, or set max_source_length to cut it."
            )
        features = {"input_ids": source, "attention_mask": [1] * len(source)}
        if "target" in row or "references" in row:
            references = row.get("references") or [row.get("target")]
            if isinstance(references, str) or not all(isinstance(text, str) for text in references):
                raise ValueError("'target' must be a text and 'references' a list of texts")
            target = row.get("target") or references[0]
            references = references if target in references else [target, *references]
            labels = self.tokenizer(text_target=target, verbose=False)["input_ids"]
            if len(labels) > self.limit:
                raise ValueError(f"The target has {len(labels)} tokens, and the model writes at most {self.limit}")
            features |= {"labels": labels, "references": list(references)}
        return features

    def training_rows(self, row: Row) -> list[Row]:
        """Train on every reference, not only a source's first."""
        references = row.get("references") if "source" in row and "target" not in row and "labels" not in row else None
        if not isinstance(references, list | tuple) or len(references) < 2:
            return [row]
        return [{**row, "target": target} for target in references]

    def _with_gold(self, row: Row) -> dict[str, Any]:
        features = self.features(row)
        if "labels" not in features:
            raise ValueError(f"There is no 'target', 'references' or 'labels'; the row has {list(row)}")
        last = [int(label) for label in features["labels"][-2:]]
        if len(last) == 2 and last[1] == self.pad_id and last[0] in (self.pad_id, *self.end_tokens):
            raise ValueError("The labels are padded with the pad token, which would count as gold. Pad with -100.")
        return features

    def survey(self, rows: Iterable[Row]) -> Traits:
        full, lossy = [], []
        fit = SlotFit(self.slots_per_token) if self.slots_per_token else None
        for number, features in self._numbered(rows, self._with_gold):
            if fit:
                fit.add(number, features)
            if len(features.get("input_ids", ())) >= (self.max_source_length or NO_LIMIT):
                full.append(number)
            if "references" in features and getattr(self.tokenizer, "unk_token_id", None) in features["labels"]:
                lossy.append(number)
        if full:
            logger.warning(
                "%d sources reach max_source_length and are cut there (rows %s).", len(full), first_few(full)
            )
        if lossy:
            logger.warning(
                "%d targets hold text that the tokenizer cannot write (rows %s).", len(lossy), first_few(lossy)
            )
        if fit:
            fit.report()
        return self.traits
