"""The tagging pipeline on an export."""

from functools import cached_property

from ...spaces.chain.recursions import Moves
from ..export.runtime import ExportedPipeline
from .pipeline import Tagger


class ExportedTagger(Tagger, ExportedPipeline):
    __doc__ = Tagger.__doc__

    token_scores = ExportedPipeline.token_scores

    def moves(self) -> Moves:
        return self._moves

    @cached_property
    def _moves(self) -> Moves:
        return Moves(*map(self.recorded, ("transitions", "start", "end")))
