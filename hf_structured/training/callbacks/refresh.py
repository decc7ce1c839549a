"""Carry the lists of `Beam(refresh_every=…)` from step to step, between ranks, and through a checkpoint."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import torch
from accelerate.utils import gather_object

from ...objectives.kept_lists import BatchLists, KeptLists
from ..part import TrainerPart

if TYPE_CHECKING:
    from ...models.head import Batch
    from ..trainer import StructuredTrainer

FILE = "candidates.pt"


class Refresh(TrainerPart):
    """Every rank holds all the lists, since a row goes to another rank in each epoch."""

    def __init__(self, trainer: StructuredTrainer) -> None:
        super().__init__(trainer)
        self.kept = KeptLists()
        self.batch: Batch = {}  # the step's, before any word is masked: a list is kept under its true source

    def lists_for(self, inputs: Batch, real: int | None) -> BatchLists | None:
        if not self.trainer.is_in_train:
            return None
        return BatchLists(self.kept, self.state.global_step, self.batch or inputs, real)

    def save(self, checkpoint: Path) -> None:
        if self.kept.lists:
            torch.save(self.kept.lists, checkpoint / FILE)

    def on_train_begin(self, *_: object, **__: object) -> None:
        checkpoint = self.trainer.output.resumed_from
        self.kept = KeptLists()
        if checkpoint is not None and (checkpoint / FILE).exists():
            self.kept = KeptLists(torch.load(checkpoint / FILE, weights_only=True))

    def on_step_end(self, *_: object, **__: object) -> None:
        self.kept.end_step(self.state.global_step, gather_object)

    def on_train_end(self, *_: object, **__: object) -> None:
        self.kept, self.batch = KeptLists(), {}
