"""The span pipeline on a PyTorch model."""

import numpy as np

from ..words.torch_pipeline import TorchWordPipeline
from .pipeline import SpanFinder


class SpanPipeline(SpanFinder, TorchWordPipeline):
    __doc__ = SpanFinder.__doc__

    def span_scores(self, input_ids: np.ndarray, attention_mask: np.ndarray, word_mask: np.ndarray) -> np.ndarray:
        return self.logits(input_ids=input_ids, attention_mask=attention_mask, word_mask=word_mask)

    def rules(self) -> np.ndarray:
        return self.model.rules().numpy(force=True)
