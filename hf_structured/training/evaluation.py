"""Task scores for decoded outputs."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import torch
from accelerate.utils import gather_object, recursively_apply, send_to_device
from torch import Tensor
from transformers.trainer_pt_utils import find_batch_size
from transformers.trainer_utils import EvalLoopOutput

from ..formats.references import References
from ..models.head import Batch
from ..objectives.base import Likelihood
from ..spaces.outputs import to_lists
from ..tasks.base import Answer
from ..tasks.collator import ANSWERS
from ..tasks.counts import Scores, figures
from .data.batches import REAL_ROWS
from .part import TrainerPart

if TYPE_CHECKING:
    from .trainer import StructuredTrainer

logger = logging.getLogger(__name__)


class Result(NamedTuple):
    """One evaluated row."""

    loss: float
    tokens: int
    predicted: list[int]
    gold: list[int]
    answer: Answer  # the gold as the row gave it, if the batch holds that


@torch.no_grad()
def evaluate_batch(
    trainer: StructuredTrainer, model: torch.nn.Module, inputs: Batch, decode: bool, **settings: object
) -> tuple[Tensor | None, list[Result]]:
    """The decoded outputs, and a result for each row that has labels."""
    args = trainer.args
    inputs = {key: value for key, value in inputs.items() if key != REAL_ROWS}
    answers = inputs.pop(ANSWERS, inputs.pop("references", None))
    inputs = send_to_device(inputs, args.device)
    labels = inputs.get("labels")
    settings = {"num_beams": args.generation_num_beams, "max_new_tokens": args.generation_max_length} | settings
    if labels is None and "allowed_tags" in inputs:  # with labels, they are part of the gold
        settings["allowed_tags"] = inputs.pop("allowed_tags")
    decoding = {key: value for key, value in settings.items() if key in trainer.head.decoding_options}
    asked = {"objective": None if labels is None else Likelihood(), "decoding": decoding if decode else None}
    with trainer.compute_loss_context_manager():
        output = model(**inputs, **asked, return_dict=True)
    if labels is None:
        return output.decoded, []
    rows, counts = len(labels), trainer.head.count_gold(inputs)
    predicted = [[]] * rows if output.decoded is None else to_lists(output.decoded.reshape(rows, -1))
    columns = (output.losses.tolist(), counts.tolist(), predicted, to_lists(labels.reshape(rows, -1)))
    return output.decoded, [Result(*row) for row in zip(*columns, answers or [None] * rows, strict=True)]


def mean_loss(results: list[Result]) -> float:
    """For each gold token."""
    return sum(row.loss for row in results) / max(1, sum(row.tokens for row in results))


def _add_scores(metrics: dict[str, float], scores: dict[str, float], prefix: str) -> None:
    """What the user's `compute_metrics` gave stays."""
    for name, value in scores.items():
        own = metrics.setdefault(f"{prefix}_{name}", value)
        if name == "accuracy" and not (math.isclose(own, value) or math.isclose(own, 100 * value)):
            logger.warning(
                f"compute_metrics gives an accuracy of {own}, and the decoded outputs have {value}. It receives those "
                "outputs, not logits, so it needs no argmax."
            )


class Evaluation(TrainerPart):
    """Collects the results of a pass over a data set from all ranks, and scores them."""

    def reset(self) -> None:
        self.results: list[Result] = []
        self.streamed_rows = 0
        self.label_scores: dict[str, dict[str, Scores]] = {}  # of the latest passes, by their metrics' prefix

    @contextmanager
    def running(self) -> Iterator[None]:
        self.results, self.streamed_rows = [], 0
        # A data loader draws a seed, and training must not depend on when it was evaluated.
        with torch.random.fork_rng(devices=[]):
            yield

    def gather(self, batch: Batch, results: list[Result]) -> None:
        accelerator = self.trainer.accelerator
        if REAL_ROWS not in batch:
            self.results += accelerator.gather_for_metrics(results, use_gather_object=True)
            return
        self.results += gather_object(results[: batch[REAL_ROWS]])  # a stream, whose repeats Accelerate cannot find
        real = torch.tensor(gather_object([row < batch[REAL_ROWS] for row in range(find_batch_size(batch))]))
        self.streamed_rows += int(real.sum())
        self.trainer.gather_function = lambda data: recursively_apply(lambda x: x[real], accelerator.gather(data))

    def _task_scores(self, results: list[Result], prefix: str) -> dict[str, float]:
        task, head, tokenizer = self.trainer.task, self.trainer.head, self.trainer.text_tokenizer
        predicted = [task.answer(head, tokenizer, row.predicted) for row in results]
        gold = [
            row.answer
            if row.answer or isinstance(row.answer, References)
            else task.gold_answer(head, tokenizer, row.gold, row.predicted)
            for row in results
        ]
        scores = task.score(predicted, gold, head.traits.scheme)
        self.label_scores[prefix] = scores.get("labels", {})
        meaningless = task.needs_tokenizer if tokenizer is None else ()
        return {name: value for name, value in figures(scores).items() if name not in meaningless}

    def scored(self, output: EvalLoopOutput, prefix: str) -> EvalLoopOutput:
        """The stock loop's `output`, with the loss and the task's scores among its metrics."""
        results, self.results = self.results, []
        if results:
            has_gold = self.trainer.reward is None or any(row.tokens for row in results)
            scores = {"loss": mean_loss(results)} if has_gold else {}
            if not self.args.prediction_loss_only:
                scores |= self._task_scores(results, prefix)
            _add_scores(output.metrics, scores, prefix)
            self.trainer.collapse.check(results, "the validation data", prefix)
        return output._replace(num_samples=self.streamed_rows or output.num_samples)
