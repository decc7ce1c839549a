"""The tagging pipeline on an export."""

from functools import cached_property

from ..exported import ExportedPipeline
from .pipeline import Tagger
from .recursions import Moves


class ExportedTagger(Tagger, ExportedPipeline):
    __doc__ = Tagger.__doc__

    token_scores = ExportedPipeline.token_scores

    def moves(self) -> Moves:
        return self._moves

    @cached_property
    def _moves(self) -> Moves:
        return Moves(*map(self.recorded, ("transitions", "start", "end")))
