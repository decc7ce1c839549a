"""The span pipeline on a PyTorch model."""

from ..pipeline import BatchedPipeline
from .pipeline import SpanFinder


class SpanPipeline(SpanFinder, BatchedPipeline):
    __doc__ = SpanFinder.__doc__
