"""Fit the one-pass head's slots to the training data."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from ....formats.corpus import Row
from ....messages import first_few
from ....spaces.outputs import PAD

if TYPE_CHECKING:
    from ....models.head import Head
    from ...collator import Collator

logger = logging.getLogger(__name__)

LEAST_COPIED = 0.4  # of the target tokens; below that, slots tied to the source help little
Count = TypeVar("Count", int, Tensor)


def slots_needed(source_length: Count, target_length: Count) -> Count:
    """The least number of slots for each source token that holds the target."""
    return -(-target_length // source_length)


def remedy(needed: int) -> str:
    return (
        f"A new one-pass head with slots_per_token={needed} fits them all, and so does decoder='autoregressive'. "
        "Or set skip_long_targets to train without them."
    )


def pair_of(features: Row) -> tuple[list[int], list[int]]:
    """A row's source and target tokens, without padding."""
    tokens = torch.as_tensor(features.get("input_ids", []))
    source = tokens[torch.as_tensor(features.get("attention_mask", [1] * len(tokens))).bool()].tolist()
    if not source:
        raise ValueError("There are no source tokens, which the one-pass head needs. Use decoder='autoregressive'.")
    return source, [token for token in torch.as_tensor(features.get("labels", [])).tolist() if token != PAD]


def _numbered_pairs(collator: Collator, rows: Sequence[Row]) -> Iterator[tuple[int, list[int], list[int]]]:
    for number, row in enumerate(rows):
        with suppress(ValueError):  # the survey reports it, with the row's number
            for part in collator.training_rows(row):
                yield number, *pair_of(collator.features(part))


def fit_slots(model: Head, collator: Collator, rows: Sequence[Row]) -> None:
    """Give the model the slots that every target needs, or refuse the rows."""
    from rapidfuzz.distance import LCSseq

    needs = [0] * len(rows)
    copied = written = 0
    for number, source, target in _numbered_pairs(collator, rows):
        needs[number] = max(needs[number], slots_needed(len(source), len(target)))
        # The last token is the end marker, which any pair shares.
        copied += LCSseq.similarity(source[:-1], target[:-1])
        written += len(target[:-1])
    unfit = [number for number, need in enumerate(needs) if need > model.most_slots]
    if unfit and (len(unfit) == len(rows) or not model.options["skip_long_targets"]):
        raise ValueError(
            f"In the training data, {len(unfit)} of {len(rows)} targets do not fit slots_per_token={model.most_slots} "
            f"(rows {first_few(unfit, 5)}). {remedy(max(needs))}"
        )
    if not unfit:
        model.grow_slots(max(needs))
    if copied < LEAST_COPIED * written:
        logger.warning(
            "Only %.0f%% of the target tokens can be copied from their source, and the one-pass head is for "
            "outputs that stay close to their input. Use decoder='autoregressive' for this task.",
            100 * copied / written,
        )
