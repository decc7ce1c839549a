"""Partial labels for rows that are annotated for only some types, and what the model is held to on the others."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...formats.trees import as_records
from ...messages import unknown
from .. import collator_for
from ..inference.predictor import DEFAULT_BATCH_SIZE, Record
from ..words.open_types import ANNOTATED, SURE
from .grammar import Grammar

OPEN = "open_spans"
"""A row's entry for the only extents, each a start and an end, on which the other types are open."""


def allowed_labels(grammar: Grammar, labels: Mapping[tuple[int, int], int], row: Mapping[str, Any]) -> np.ndarray:
    """`[words, width, labels]`: on each extent, the labels that agree with the row's in its annotated types."""
    words, annotated = len(row["tokens"]), row.get(ANNOTATED)
    output = np.zeros((words, grammar.width(words)), np.int64)
    for (start, end), label in labels.items():
        output[start, end - start - 1] = label
    allowed = np.eye(len(grammar.labels), dtype=bool)[output]
    if annotated is None:
        return allowed
    for name in set([annotated] if isinstance(annotated, str) else annotated) - grammar.types:
        raise unknown(f"type in {ANNOTATED}:", name, sorted(grammar.types))
    parts = [frozenset(kind for kind in chain if kind in annotated) for chain in grammar.chains]
    numbers = np.array([*map(parts.index, parts)])
    agreeing = numbers[output][..., None] == numbers
    if (extents := row.get(OPEN)) is None:  # a span of another type that the row marks stays as it is
        is_whole = np.array([len(part) < len(set(chain)) for part, chain in zip(parts, grammar.chains, strict=True)])
        return np.where(is_whole[output][..., None], allowed, agreeing)
    for start, end in extents:
        allowed[start, end - start - 1] = agreeing[start, end - start - 1]
    return allowed


@torch.no_grad()
def pseudo_label_open_types(model: Any, tokenizer: Any, rows: list[Record]) -> list[Record]:
    """The rows with the model's best spans, given the annotation. Those that it is not sure of stay open."""
    collator, held = collator_for(model, tokenizer), list(rows)
    collator.survey(rows)  # it names the spans that the model cannot hold, which the rows will then lack
    order = sorted(range(len(rows)), key=lambda index: len(rows[index]["tokens"]))
    for first in range(0, len(order), DEFAULT_BATCH_SIZE):
        some = order[first : first + DEFAULT_BATCH_SIZE]
        batch = {k: v.to(model.device) for k, v in collator([rows[i] for i in some]).items() if torch.is_tensor(v)}
        _, allowed = batch.pop("labels"), batch.pop("allowed_spans")
        given = model.chart(model(**batch, return_dict=True).logits, batch["word_mask"].sum(1)).restricted(allowed)
        best = given.argmax()
        is_open = (given.marginals().gather(3, best.clamp(min=0)[..., None])[..., 0] < SURE) & (best >= 0)
        for index, output, cells in zip(some, best.cpu().numpy(), is_open, strict=True):
            if (output < 0).all():
                raise ValueError(f"Row {index}: no tree of the model's labels holds the annotated spans")
            extents = [(start, start + extra + 1) for start, extra in cells.nonzero().tolist()]
            held[index] = rows[index] | {"spans": as_records(model.grammar.spans(output)), OPEN: extents}
    return held
