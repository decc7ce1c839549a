"""Sources and their references as batches."""

import logging
from collections.abc import Iterator
from typing import Any

from ...formats.references import References
from ...messages import first_few
from ...spaces.outputs import PAD
from ..collator import Row
from ..generators.batch import NO_LIMIT, position_limit, token_ids
from ..generators.collator import GeneratorCollator
from ..generators.rows import columns_of, reference_texts
from .one_pass.fit import SlotFit

logger = logging.getLogger(__name__)


class PairCollator(GeneratorCollator):
    """Rows with `source`, and `target`, `references` or both."""

    columns = ("source", "target", "references")
    gold_columns = "'target', 'references'"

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
        references = References(reference_texts(row), row["source"], columns_of(row))
        if references:
            labels = self.tokenizer(text_target=row.get("target") or references[0], verbose=False)["input_ids"]
            if len(labels) > self.limit:
                raise ValueError(f"The target has {len(labels)} tokens, and the model writes at most {self.limit}")
            return features | {"labels": labels, "references": references}
        if self.has_reward and self.slots_per_token:
            raise ValueError("The one-pass decoder needs a reference for each row. Use decoder='autoregressive'.")
        return features | ({"labels": [PAD], "references": references} if self.has_reward else {})

    def _with_gold(self, row: Row) -> dict[str, Any]:
        features = super()._with_gold(row)
        last = [int(label) for label in features["labels"][-2:]]
        if len(last) == 2 and last[1] == self.pad_id and last[0] in (self.pad_id, *self.end_tokens):
            raise ValueError("The labels are padded with the pad token, which would count as gold. Pad with -100.")
        return features

    def _remark(self, rows: Iterator[tuple[int, dict[str, Any]]]) -> None:
        full, lossy = [], []
        fit = SlotFit(self.slots_per_token) if self.slots_per_token else None
        for number, features in rows:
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
