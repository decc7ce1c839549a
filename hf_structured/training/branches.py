"""Train one branch of a comparison, and decode the rows that it is scored on."""

import statistics
from pathlib import Path
from typing import Any

import torch

from ..formats.corpus import Row
from ..models.by_length import map_by_length
from ..spaces.context import Traits
from ..spaces.outputs import to_lists
from ..tasks import task_of
from ..tasks.base import Answer
from .callbacks.progress import StepsBar
from .trainer import StructuredTrainer


class BranchTrainer(StructuredTrainer):
    """Trains one half of a run. Trainers that read the same rows in the same way share their `surveys`."""

    is_branch = True

    def __init__(self, *args: Any, surveys: dict[str, Traits], **kwargs: Any) -> None:
        self._surveys = surveys
        super().__init__(*args, **kwargs)

    def survey(self, name: str, dataset: object) -> Traits:
        if name not in self._surveys:
            self._surveys[name] = super().survey(name, dataset)
        return self._surveys[name]

    def warm_up(self) -> None:
        """Train to the switch, and leave a checkpoint there."""
        self.switch.ends_run = True
        self.finish(None)

    def finish(self, checkpoint: Path | None) -> float:
        """Train on from the checkpoint at the switch, if there is one. Returns the seconds of a step."""
        bar = StepsBar(self)
        with bar.shown():
            self.train(str(checkpoint) if checkpoint else None)
        return statistics.fmean(bar.seconds[1:] or bar.seconds or [0])  # the first may compile

    def decoded(self, rows: list[Row], split: str, for_card: bool) -> list[Answer]:
        """Each row's answer. With `for_card`, their scores are kept."""

        def decode(ordered: list[Row]) -> list[list[int]]:
            output = self.predict(ordered, metric_key_prefix=split)
            if for_card:
                self.publisher.file_scores(self.publisher.weights_key(), rows, output.metrics, split)
            return to_lists(torch.as_tensor(output.predictions).reshape(len(rows), -1))

        read = self.reading.in_context(rows)  # before the rows part from their neighbours
        outputs = map_by_length(decode, read, [len(str(row)) for row in rows])
        return [task_of(self.head).answer(self.head, self.text_tokenizer, ids) for ids in outputs]
