"""Rows of text, or rows that are already tokenized, as padded batches for each head."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ..formats.corpus import Row
from ..formats.warnings import errors_at
from ..models.head import Batch, Head, require_layout
from ..spaces.context import Traits
from ..spaces.outputs import PAD

T = TypeVar("T")
ANSWERS = "answers"
"""A batch's entry for the rows' gold answers, where `labels` cannot hold them whole. The model never gets it."""
WEIGHT = "weight"
"""A row's column, and a batch's entry, by which its loss is multiplied."""
TEACHER_SCORES = "teacher_scores"
"""A row's entry for a teacher's scores of the model's labels: by word, by start and width of a span, or alone."""
_LISTED = ("references", ANSWERS)


def checked_weight(value: object) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= (weight := float(value)) < math.inf:  # type: ignore[arg-type]
            return weight
    raise ValueError(f"The {WEIGHT} multiplies the row's loss, and must be one number of at least 0, not {value!r}")


def filled(rows: list[Row], neutral: Row) -> list[Row]:
    """An entry that only some rows have gets its neutral value in the others."""
    needed = {key: value for key, value in neutral.items() if any(key in row for row in rows)}
    return [needed | row for row in rows]


class Collator:
    """Pads on the right. It holds no model, so that data-loader workers can take a copy."""

    columns: ClassVar[tuple[str, ...]]  # what a row of text may hold; the first one it must
    has_reward = False  # then a row of text needs no gold, and keeps all its columns for the reward to read
    batch_size = 1  # of the data under survey, where a limit depends on it
    most_rows = sys.maxsize  # in a batch, as the surveys have found

    def __init__(self, model: Head, tokenizer: PreTrainedTokenizerBase | None) -> None:
        self.tokenizer: PreTrainedTokenizerBase = tokenizer  # `is_text` refuses what would need a missing one
        self.traits = model.traits
        self.layout_inputs = model.layout_inputs
        pad_ids = (getattr(source, "pad_token_id", None) for source in (tokenizer, model.config))
        self.pad_id = next((pad_id for pad_id in pad_ids if pad_id is not None), 0)

    def encode(self, row: Row) -> Row:
        """A row of text as the model's inputs, unpadded."""
        raise NotImplementedError

    def survey(self, rows: Iterable[Row]) -> Traits:
        """Read a whole data set before training: refuse bad rows, report altered ones, say what its gold is like."""
        for _ in self._numbered(rows, self.features):
            pass
        return self.traits

    def training_rows(self, row: Row) -> list[Row]:
        """The rows that one row of the data trains as."""
        return [row]

    def in_context(self, rows: Any) -> Any:
        """A data set whose rows need their neighbours, with these written into each row; any other as it is."""
        return rows

    def is_text(self, row: Row) -> bool:
        if any(key in row for key in ("input_ids", "inputs_embeds", "input_features")):
            require_layout(self.layout_inputs, row)
            return False
        require_layout(self.layout_inputs)
        if self.columns[0] not in row:
            raise ValueError(f"A row needs the column {self.columns[0]!r}, or 'input_ids'; it has {list(row)}")
        if self.tokenizer is None:
            raise ValueError("Rows of text need the tokenizer: give it to the trainer as processing_class")
        return True

    def _numbered(self, rows: Iterable[Row], read: Callable[[Row], T]) -> Iterator[tuple[int, T]]:
        for number, row in enumerate(rows):
            with errors_at(f"Row {number}"):
                result = read(row)
            yield number, result

    def features(self, row: Row) -> Row:
        weight = {} if row.get(WEIGHT) is None else {WEIGHT: checked_weight(row[WEIGHT])}
        if self.is_text(row):
            return self.encode(row) | weight
        return {k: v for k, v in row.items() if k not in (*self.columns, WEIGHT) or k == "references"} | weight

    def __call__(self, rows: Sequence[Row]) -> Batch:
        return self.pad([self.features(row) for row in rows])

    def pad(self, rows: list[Row]) -> Batch:
        batch: Batch = {}
        rows = filled(rows, {WEIGHT: 1.0, ANSWERS: None, "references": ()})
        for key in sorted(rows[0], key=lambda key: key in _LISTED):  # batch sizes are read from the first entry
            values = [row[key] for row in rows]
            batch[key] = values if key in _LISTED else self._stack(key, values)
        if "input_ids" in batch and "attention_mask" not in batch:
            batch["attention_mask"] = self._stack("attention_mask", [[1] * len(row["input_ids"]) for row in rows])
        return batch

    def _stack(self, key: str, values: list[object]) -> Tensor:
        tensors = [torch.as_tensor(value, dtype=torch.long if key == "labels" else None) for value in values]
        if tensors[0].dim() == 0:
            return torch.stack(tensors)
        fill = PAD if key == "labels" else self.pad_id if key.endswith("input_ids") else 0
        dtype = next((tensor.dtype for tensor in tensors if len(tensor)), torch.long)
        return torch.nn.utils.rnn.pad_sequence([t.to(dtype) for t in tensors], batch_first=True, padding_value=fill)
