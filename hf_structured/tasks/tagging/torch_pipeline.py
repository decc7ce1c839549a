"""The tagging pipeline on a PyTorch model."""

import numpy as np

from ...spaces.chain.recursions import Moves
from ..words.torch_pipeline import TorchWordPipeline
from .pipeline import Tagger


class TaggingPipeline(Tagger, TorchWordPipeline):
    __doc__ = Tagger.__doc__

    def token_scores(self, input_ids: np.ndarray, attention_mask: np.ndarray) -> np.ndarray:
        return self.logits(input_ids=input_ids, attention_mask=attention_mask)

    def moves(self) -> Moves:
        return self.model.moves()
