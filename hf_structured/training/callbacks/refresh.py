"""Carry the lists of `Beam(refresh_every=…)` from step to step, between ranks, and through a checkpoint."""

from pathlib import Path

import torch
from accelerate.utils import gather_object

from ...models.head import Batch
from ...objectives.kept_lists import KeptLists
from ..part import TrainerPart

FILE = "candidates.pt"


class Refresh(TrainerPart):
    """Every rank holds all the lists, since a row goes to another rank in each epoch."""

    def reset(self) -> None:
        self.kept = KeptLists()
        self.batch: Batch = {}  # the step's, before any word is masked: a list is kept under its true source

    def save(self, checkpoint: Path) -> None:
        if self.kept.lists:
            torch.save(self.kept.lists, checkpoint / FILE)

    def on_train_begin(self, *_: object, **__: object) -> None:
        self.reset()
        checkpoint = self.trainer.output.resumed_from
        if checkpoint is not None and (checkpoint / FILE).exists():
            self.kept = KeptLists(torch.load(checkpoint / FILE, weights_only=True))

    def on_step_end(self, *_: object, **__: object) -> None:
        self.kept.end_step(self.state.global_step, gather_object)

    def on_train_end(self, *_: object, **__: object) -> None:
        self.reset()
