"""The trainings inside `compare` and `audit`, which evaluate, save and push nothing of their own accord."""

import statistics
from dataclasses import replace
from pathlib import Path
from typing import cast

import torch

from ..formats.corpus import Corpus, Row
from ..models.by_length import map_by_length
from ..spaces.outputs import to_lists
from ..tasks.base import Answer
from ..training.callbacks.progress import Progress
from ..training.trainer import StructuredTrainer
from .recipes.recipe import Recipe
from .train import build_trainer

_UNATTENDED = {
    **dict.fromkeys(("save_strategy", "eval_strategy"), "no"),
    **dict.fromkeys(("load_best_model_at_end", "push_to_hub", "eval_on_start"), False),
    # The one evaluation has to return all its outputs, and leave the weights as they are.
    **dict.fromkeys(("prediction_loss_only", "batch_eval_metrics", "bf16_full_eval", "fp16_full_eval"), False),
    "eval_do_concat_batches": True,
    "predict_with_generate": False,
    "early_stopping_patience": None,
}


class Trial(StructuredTrainer):
    is_branch = True

    @classmethod
    def of(cls, recipe: Recipe, splits: dict[str, Corpus], folder: Path | str, **options: object) -> "Trial":
        options = recipe.training_options | _UNATTENDED | {"output_dir": str(folder), **options}
        trial = cast(Trial, build_trainer(replace(recipe, training_options=options), splits, cls))
        trial.eval_dataset = None  # its rows have been checked, and only the end is scored
        if trial.args.world_size > 1:
            raise ValueError("compare and audit run in one process. On several devices, give each its own seeds.")
        return trial

    def finish(self, checkpoint: Path | None = None) -> float:
        """Train, from the start or from a checkpoint. Returns the seconds of a step."""
        progress = Progress(self)
        with progress.shown_under(None):
            self.train(str(checkpoint) if checkpoint else None)
        return statistics.fmean(progress.seconds[1:] or progress.seconds or [0])  # the first may compile

    def answers(self, rows: list[Row]) -> list[Answer]:
        def decode(ordered: list[Row]) -> list[list[int]]:
            return to_lists(torch.as_tensor(self.predict(ordered).predictions).reshape(len(rows), -1))

        read = self.reading.in_context(rows)  # before the rows part from their neighbours
        outputs = map_by_length(decode, read, [len(str(row)) for row in rows])
        return [self.task.answer(self.head, self.text_tokenizer, ids) for ids in outputs]
