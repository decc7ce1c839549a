"""Train one branch of a comparison, and decode the rows that it is scored on."""

import statistics
import time
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from ..spaces.context import Traits
from ..spaces.outputs import to_lists
from ..tasks import task_of
from .callbacks.progress import remove_stock_progress, steps_bar
from .trainer import StructuredTrainer


class _StopAtSwitch(TrainerCallback):
    def __init__(self, step: int) -> None:
        self.step = step

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_save = control.should_training_stop = state.global_step >= self.step


class _StepTimer(TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.began = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(time.perf_counter() - self.began)


class _Bar(TrainerCallback):
    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.bar = steps_bar(args, state)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.bar.update()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()


class BranchTrainer(StructuredTrainer):
    """Trains one half of a run. Trainers that read the same rows in the same way share their `surveys`."""

    is_branch = True

    def __init__(self, *args: Any, surveys: dict[str, Traits], **kwargs: Any) -> None:
        self._surveys = surveys
        super().__init__(*args, **kwargs)
        remove_stock_progress(self)
        self.add_callback(_Bar())

    def survey(self, name: str, dataset: Any) -> Traits:
        if name not in self._surveys:
            self._surveys[name] = super().survey(name, dataset)
        return self._surveys[name]

    def warm_up(self, steps: int) -> None:
        """Train to the switch, and leave a checkpoint there."""
        self.add_callback(_StopAtSwitch(steps))
        self.train()

    def finish(self, checkpoint: Path | None) -> float:
        """Train from the switch to the end. Returns the seconds of a step."""
        self.add_callback(timer := _StepTimer())
        self.train(checkpoint and str(checkpoint))
        return statistics.fmean(timer.seconds[1:] or timer.seconds or [0])  # the first may compile

    def decoded(self, rows: list[dict[str, Any]], split: str, for_card: bool) -> list[Any]:
        """Each row's answer. With `for_card`, their scores are kept."""
        order = sorted(range(len(rows)), key=lambda index: len(str(rows[index])))  # like lengths need little padding
        read = self.in_context(rows)  # before the rows part from their neighbours
        output = self.predict([read[index] for index in order], metric_key_prefix=split)
        if for_card:
            self.publisher.file_scores(self.publisher.weights_key(), rows, output.metrics, split)
        found = dict(zip(order, to_lists(torch.as_tensor(output.predictions).reshape(len(rows), -1)), strict=True))
        outputs = [found[index] for index in range(len(rows))]
        return [task_of(self.head).answer(self.head, self.text_tokenizer, ids) for ids in outputs]
