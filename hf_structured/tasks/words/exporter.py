"""What taggers and span models share in `export`."""

import numpy as np
from torch import Tensor

from ...formats.corpus import Record
from ..export.exporter import Exporter, word_record

INPUT_NOTES = """\
The graph takes `input_ids`, `attention_mask` and `word_mask`, all int64 `[batch, length]`. `word_mask` is 1 at one
token of each word. Pad a batch with `pad_token_id`, and with 0 in both masks. A row longer than `window` is read in
overlapping windows. These values, and any named below, are in `config.json`, under `export`."""


class WordExporter(Exporter):
    def scores(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model.read_tokens(input_ids=input_ids, attention_mask=attention_mask).logits

    def read(self, scores: np.ndarray, batch: dict[str, np.ndarray]) -> np.ndarray:
        return scores[batch["attention_mask"] > 0]

    def record(self) -> Record:
        return word_record(self.model, self.tokenizer)
