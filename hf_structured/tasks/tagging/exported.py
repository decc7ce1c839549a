"""The tagging pipeline on an export."""

from functools import cached_property

import numpy as np

from ..exported import ExportedPipeline
from .pipeline import Tagger
from .recursions import Moves


class ExportedTagger(Tagger, ExportedPipeline):
    __doc__ = Tagger.__doc__

    def token_scores(self, input_ids: np.ndarray, attention_mask: np.ndarray) -> np.ndarray:
        return self.model.scores(input_ids=input_ids, attention_mask=attention_mask)

    def moves(self) -> Moves:
        return self._moves

    @cached_property
    def _moves(self) -> Moves:
        # JSON has no infinity, so what is forbidden is null.
        tables = (np.array(self.model.record[name], np.float64) for name in ("transitions", "start", "end"))
        return Moves(*(np.nan_to_num(scores, nan=-np.inf) for scores in tables))
