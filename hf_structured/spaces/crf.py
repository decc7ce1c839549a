"""Where format 1 pickles of a user's own model look for `CRF`."""

from .chain.crf import CRF

__all__ = ["CRF"]
