"""The tagging pipeline on a PyTorch model."""

from typing import Any

import numpy as np
import torch

from ...spaces.chain.recursions import Moves
from ..pipeline import BatchedPipeline
from .pipeline import Tagger


class TaggingPipeline(Tagger, BatchedPipeline):
    __doc__ = Tagger.__doc__

    @property
    def pad_id(self) -> int:
        return self.collator.pad_id

    def token_scores(self, input_ids: np.ndarray, attention_mask: np.ndarray) -> np.ndarray:
        ids, mask = (torch.from_numpy(array).to(self.device) for array in (input_ids, attention_mask))
        return self.model(input_ids=ids, attention_mask=mask, return_dict=True).logits.float().numpy(force=True)

    def moves(self) -> Moves:
        return moves_of(self.model)


def moves_of(model: Any) -> Moves:
    no_words = model.crf.start.new_empty(0, 0, len(model.labels))
    chain = model.chain(no_words, no_words[..., 0])
    return Moves(*(scores.numpy(force=True) for scores in (chain.transitions, chain.start, chain.end)))
