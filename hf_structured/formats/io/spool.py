"""Moved."""

from .files import spooled

__all__ = ["spooled"]
