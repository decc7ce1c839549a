"""The base of the trainer's parts, each of which does one of its jobs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from transformers import TrainerCallback, TrainerControl, TrainerState

if TYPE_CHECKING:
    from .arguments import StructuredTrainingArguments
    from .trainer import StructuredTrainer


class TrainerPart(TrainerCallback):
    """The trainer calls its methods, and its hooks too if it is added as a callback."""

    def __init__(self, trainer: StructuredTrainer) -> None:
        self.trainer = trainer
        self.reset()

    def reset(self) -> None:
        """Set up what the part keeps, as it is before any run."""

    @property
    def args(self) -> StructuredTrainingArguments:
        return self.trainer.args

    @property
    def state(self) -> TrainerState:
        """Each run gets a new one."""
        return self.trainer.state

    @property
    def control(self) -> TrainerControl:
        return self.trainer.control
