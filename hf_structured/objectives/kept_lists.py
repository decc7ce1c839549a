"""The candidate lists that `Beam(refresh_every=…)` keeps from step to step.

They belong to a run, not to the objective: the trainer holds a `KeptLists`, and each batch's context a view of it.
"""

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from ..spaces.outputs import to_lists

Outputs = list[list[int]]


class _Found(NamedTuple):
    key: str
    gold: list[int]
    until: int  # the first step at which it is too old
    outputs: Outputs


class KeptLists:
    """A list can be used from the step after its search, on every rank, so a step's split changes nothing."""

    def __init__(self, lists: Mapping[str, tuple[int, Outputs]] | None = None) -> None:
        self.lists = dict(lists or {})  # key: (until, outputs). Plain values, as a checkpoint holds them
        self.found: list[_Found] | None = None  # in this step; None if no search has asked

    def end_step(self, next_step: int, gather: Callable[[list[_Found]], list[_Found]] = list) -> None:
        """Keep what all ranks have found, and drop what is too old. `gather` joins the ranks' lists."""
        if self.found is None:
            return
        # A step may search one source with several golds. Sorted, the same list wins wherever it was found.
        for found in sorted(gather(self.found)):
            self.lists.pop(found.key, None)
            self.lists[found.key] = found.until, found.outputs
        self.found = None
        # The oldest come first.
        for key in list(takewhile(lambda key: self.lists[key][0] <= next_step, self.lists)):
            del self.lists[key]


class BatchLists:
    """`KeptLists` as one batch sees them. Its rows after the first `real` are repeats, and leave nothing behind."""

    def __init__(self, kept: KeptLists, step: int, inputs: Mapping[str, Tensor], real: int | None = None) -> None:
        self.kept, self.step, self.inputs, self.real = kept, step, inputs, real

    @cached_property
    def _sources(self) -> list[bytes]:
        """Each row's inputs without padding, so that a row is known in any batch."""
        mask = self.inputs.get("attention_mask")
        rows = [b""] * len(self.inputs["labels"])
        for name, values in sorted(self.inputs.items()):
            if not isinstance(values, Tensor) or name == "labels" or name.startswith("decoder_"):
                continue
            for row, value in enumerate(values.detach().cpu()):
                if mask is not None and values.shape[:2] == mask.shape:
                    value = value[mask[row].cpu().bool()]
                rows[row] += hashlib.sha256(value.contiguous().flatten().view(torch.uint8).numpy()).digest()
        return rows

    def keys(self, searches: list[str]) -> list[str]:
        """A key for each row, from its source and from a text that tells its search from others."""
        pairs = zip(self._sources, searches, strict=True)
        return [hashlib.sha256(source + search.encode()).hexdigest()[:32] for source, search in pairs]

    def get(self, key: str) -> Outputs | None:
        until, outputs = self.kept.lists.get(key, (0, None))
        return outputs if self.step < until else None

    def keep(self, keys: list[str], gold: Tensor, lists: list[Outputs | None], steps: int) -> None:
        """Keep each row's list, unless it is None, for `steps` steps counting this one."""
        rows = list(zip(keys, to_lists(gold), lists, strict=True))[: self.real]
        found = [_Found(key, truth, self.step + steps, outputs) for key, truth, outputs in rows if outputs is not None]
        self.kept.found = [*(self.kept.found or ()), *found]
