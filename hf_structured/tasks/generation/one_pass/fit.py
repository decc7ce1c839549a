"""Whether a data set's pairs suit the one-pass head."""

import logging
from collections.abc import Mapping
from typing import Any

import torch

from ....messages import first_few
from ....spaces.outputs import PAD

logger = logging.getLogger(__name__)

LEAST_COPIED = 0.4  # of the target tokens; below that, slots tied to the source help little
_OTHER_HEAD = "decoder='autoregressive'"


def slots_needed(source_length: Any, target_length: Any) -> Any:
    """The least number of slots for each source token that holds the target; of numbers or of tensors."""
    return -(-target_length // source_length)


def remedy(needed: int) -> str:
    return f"slots_per_token={needed} fits them all, and so does {_OTHER_HEAD}."


class SlotFit:
    """Counts the targets that are too long for their slots, and the target tokens that can be copied."""

    def __init__(self, per_token: int) -> None:
        self.per_token = per_token
        self.needs: dict[int, int] = {}
        self.copied = self.written = 0

    def add(self, number: int, features: Mapping[str, Any]) -> None:
        from rapidfuzz.distance import LCSseq

        tokens = torch.as_tensor(features.get("input_ids", []))
        source = tokens[torch.as_tensor(features.get("attention_mask", [1] * len(tokens))).bool()].tolist()
        if not source:
            raise ValueError(f"Row {number} has no source tokens, which the one-pass head needs. Use {_OTHER_HEAD}.")
        target = [token for token in torch.as_tensor(features["labels"]).tolist() if token != PAD]
        self.needs[number] = slots_needed(len(source), len(target))
        # The last token is the end marker, which any pair shares.
        self.copied += LCSseq.similarity(source[:-1], target[:-1])
        self.written += len(target[:-1])

    def report(self) -> None:
        if unfit := [number for number, need in self.needs.items() if need > self.per_token]:
            problem = (
                f"{len(unfit)} of {len(self.needs)} targets do not fit slots_per_token={self.per_token} "
                f"(rows {first_few(unfit, 5)})"
            )
            advice = remedy(max(self.needs.values()))
            if len(unfit) == len(self.needs):
                raise ValueError(f"{problem}. {advice}")
            logger.warning("%s. They have no loss, but are decoded and scored. %s", problem, advice)
        if self.copied < LEAST_COPIED * self.written:
            logger.warning(
                "Only %.0f%% of the target tokens can be copied from their source, and the one-pass head is for "
                "outputs that stay close to their input. Use %s for this task.",
                100 * self.copied / self.written,
                _OTHER_HEAD,
            )
