"""The span pipeline on an export."""

from functools import cached_property

import numpy as np

from ...models.window_plan import read_in_windows
from ..export.runtime import ExportedPipeline
from .pipeline import SpanFinder


class ExportedSpanFinder(SpanFinder, ExportedPipeline):
    __doc__ = SpanFinder.__doc__

    def span_scores(self, input_ids: np.ndarray, attention_mask: np.ndarray, word_mask: np.ndarray) -> np.ndarray:
        rows = [ids[mask > 0] for ids, mask in zip(input_ids, attention_mask, strict=True)]
        tokens, lengths = read_in_windows(self.token_scores, rows, self.model.window, self.pad_id), word_mask.sum(1)
        features = np.zeros((len(rows), lengths.max(), tokens[0].shape[1]), np.float32)
        for packed, states, is_word in zip(features, tokens, word_mask, strict=True):
            packed[: is_word.sum()] = states[np.flatnonzero(is_word)]
        widths = np.arange(self.grammar.width(features.shape[1]))
        return self.model.scores("spans", features=features, lengths=lengths, widths=widths)

    def rules(self) -> np.ndarray:
        return self._rules

    @cached_property
    def _rules(self) -> np.ndarray:
        return self.recorded("rules")
