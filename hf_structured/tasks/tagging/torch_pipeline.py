"""The tagging pipeline on a PyTorch model."""

from ..pipeline import BatchedPipeline
from .pipeline import Tagger


class TaggingPipeline(Tagger, BatchedPipeline):
    __doc__ = Tagger.__doc__
