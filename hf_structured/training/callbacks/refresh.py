"""Carry the lists of `Beam(refresh_every=…)` from step to step, between ranks, and through a checkpoint."""

from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import TrainerCallback

from ...objectives.kept_lists import BatchLists, KeptLists

FILE = "candidates.pt"


class Refresh(TrainerCallback):
    """Every rank holds all the lists, since a row goes to another rank in each epoch."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.kept = trainer, KeptLists()
        self.batch: dict[str, Any] = {}  # the step's, before any word is masked: a list is kept under its true source

    def lists_for(self, inputs: dict[str, Any], real: int | None) -> BatchLists | None:
        if not self.trainer.is_in_train:
            return None
        return BatchLists(self.kept, self.trainer.state.global_step, self.batch or inputs, real)

    def save(self, checkpoint: Path) -> None:
        if self.kept.lists:
            torch.save(self.kept.lists, checkpoint / FILE)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        checkpoint = self.trainer.output.resumed_from
        is_saved = checkpoint is not None and (checkpoint / FILE).exists()
        self.kept = KeptLists(torch.load(checkpoint / FILE, weights_only=True) if is_saved else None)

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.kept.end_step(state.global_step, gather_object)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.kept, self.batch = KeptLists(), {}
