"""Moved."""

from .pairs import read_prompts

__all__ = ["read_prompts"]
