"""The span pipeline on a PyTorch model."""

import numpy as np
import torch

from ..pipeline import BatchedPipeline
from .pipeline import SpanFinder


class SpanPipeline(SpanFinder, BatchedPipeline):
    __doc__ = SpanFinder.__doc__

    @property
    def pad_id(self) -> int:
        return self.collator.pad_id

    def span_scores(self, input_ids: np.ndarray, attention_mask: np.ndarray, word_mask: np.ndarray) -> np.ndarray:
        ids, mask, words = (torch.from_numpy(array).to(self.device) for array in (input_ids, attention_mask, word_mask))
        return self.model(input_ids=ids, attention_mask=mask, word_mask=words, return_dict=True).logits.numpy(
            force=True
        )

    def rules(self) -> np.ndarray:
        return self.model.rules().numpy(force=True)
