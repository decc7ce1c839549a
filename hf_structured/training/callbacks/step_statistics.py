"""What the steps add up on all ranks: the objective's figures for the log, and the loss that must stay finite."""

import math

import torch
from torch import Tensor

from ..part import TrainerPart


class StepStatistics(TrainerPart):
    def reset(self) -> None:
        self.step_loss = torch.zeros(())
        self.sums: dict[str, Tensor] = {}  # each figure's total and its number of rows, since the last log

    def add_statistics(self, statistics: dict[str, Tensor], real: slice) -> None:
        for name, values in statistics.items():
            total = torch.stack([values[real].sum(), values.new_tensor(len(values[real]))])
            self.sums[name] = self.sums.get(name, 0) + total

    def pop_means(self) -> dict[str, float]:
        reduce = self.trainer.accelerator.reduce
        sums = {name: reduce(self.sums.pop(name), "sum").tolist() for name in sorted(self.sums)}
        return {name: total / max(rows, 1) for name, (total, rows) in sums.items()}

    def check_update(self, norm: Tensor) -> None:
        """Stop before an update that would ruin the weights."""
        accelerator = self.trainer.accelerator
        step = self.state.global_step + 1
        broken = "loss" if not accelerator.reduce(self.step_loss, "sum").isfinite() else None
        # With fp16, an overflow is routine: the scaler skips that update and lowers its scale.
        if not broken and accelerator.scaler is None and not math.isfinite(norm.item()):
            broken = "gradient"
        if broken:
            raise FloatingPointError(
                f"The {broken} is not finite at step {step}. Training stopped before that update, and saved "
                "checkpoints are untouched. Try a lower learning rate, or bf16 in place of fp16."
            )
