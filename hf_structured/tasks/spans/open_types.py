"""Partial labels for rows that are annotated for only some types."""

from collections.abc import Mapping

import numpy as np

from ...formats.corpus import Row
from ...messages import check_known
from ..words.open_types import ANNOTATED
from .grammar import Grammar

OPEN = "open_spans"
"""A row's entry for the only extents, each a start and an end, on which the other types are open."""


def allowed_labels(grammar: Grammar, labels: Mapping[tuple[int, int], int], row: Row) -> np.ndarray:
    """`[words, width, labels]`: on each extent, the labels that agree with the row's in its annotated types."""
    words, annotated = len(row["tokens"]), row.get(ANNOTATED)
    output = grammar.output(labels, words)
    allowed = np.eye(len(grammar.labels), dtype=bool)[output]
    if annotated is None:
        return allowed
    check_known(
        f"type in {ANNOTATED}:", [annotated] if isinstance(annotated, str) else annotated, sorted(grammar.types)
    )
    parts = [frozenset(kind for kind in chain if kind in annotated) for chain in grammar.chains]
    numbers = np.array([*map(parts.index, parts)])
    agreeing = numbers[output][..., None] == numbers
    if (extents := row.get(OPEN)) is None:  # a span of another type that the row marks stays as it is
        is_whole = np.array([len(part) < len(set(chain)) for part, chain in zip(parts, grammar.chains, strict=True)])
        return np.where(is_whole[output][..., None], allowed, agreeing)
    for start, end in extents:
        allowed[start, end - start - 1] = agreeing[start, end - start - 1]
    return allowed
