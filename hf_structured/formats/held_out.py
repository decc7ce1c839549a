"""Moved."""

from .splits import hold_out

__all__ = ["hold_out"]
