"""Task scores for decoded outputs."""

import math
from collections.abc import Callable
from typing import NamedTuple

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


class Result(NamedTuple):
    """One evaluated row."""

    loss: float
    tokens: int
    predicted: list[int]
    gold: list[int]
    answer: Answer  # the gold as the row gave it, if the batch holds that


def mean_loss(results: list[Result]) -> float:
    """For each gold token."""
    return sum(row.loss for row in results) / max(1, sum(row.tokens for row in results))


class Evaluation(TrainerPart):
    """Collects the results of a pass over a data set from all ranks, and scores them."""

    def reset(self) -> None:
        self.results: list[Result] = []
        self.streamed_rows = 0
        self.label_scores: dict[str, dict[str, Scores]] = {}  # of the latest passes, by their metrics' prefix

    @torch.no_grad()
    def of_batch(
        self, model: torch.nn.Module, inputs: Batch, decode: bool, **settings: object
    ) -> tuple[Tensor | None, list[Result]]:
        """The decoded outputs, and a result for each row that has labels."""
        args = self.args
        inputs = {key: value for key, value in inputs.items() if key != REAL_ROWS}
        answers = inputs.pop(ANSWERS, inputs.pop("references", None))
        inputs = send_to_device(inputs, args.device)
        labels = inputs.get("labels")
        settings = {"num_beams": args.generation_num_beams, "max_new_tokens": args.generation_max_length} | settings
        if labels is None and "allowed_tags" in inputs:  # with labels, they are part of the gold
            settings["allowed_tags"] = inputs.pop("allowed_tags")
        decoding = {key: value for key, value in settings.items() if key in self.trainer.head.decoding_options}
        asked = {"objective": None if labels is None else Likelihood(), "decoding": decoding if decode else None}
        with self.trainer.compute_loss_context_manager():
            output = model(**inputs, **asked, return_dict=True)
        if labels is None:
            return output.decoded, []
        rows, counts = len(labels), self.trainer.head.count_gold(inputs)
        predicted = [[]] * rows if output.decoded is None else to_lists(output.decoded.reshape(rows, -1))
        columns = (output.losses.tolist(), counts.tolist(), predicted, to_lists(labels.reshape(rows, -1)))
        return output.decoded, [Result(*row) for row in zip(*columns, answers or [None] * rows, strict=True)]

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

    def scored(self, loop: Callable[[], EvalLoopOutput], prefix: str) -> EvalLoopOutput:
        """The output of the stock `loop`, with the loss and the task's scores among its metrics."""
        self.results, self.streamed_rows = [], 0
        # A data loader draws a seed, and training must not depend on when it was evaluated.
        with torch.random.fork_rng(devices=[]):
            output = loop()
        results, self.results = self.results, []
        has_gold = self.trainer.reward is None or any(row.tokens for row in results)
        scores = {"loss": mean_loss(results)} if results and has_gold else {}
        if results and not self.args.prediction_loss_only:
            scores |= self._task_scores(results, prefix)
        for name, value in scores.items():
            own = output.metrics.setdefault(f"{prefix}_{name}", value)  # what the user's `compute_metrics` gave stays
            if name == "accuracy" and not (math.isclose(own, value) or math.isclose(own, 100 * value)):
                self.tell(
                    f"compute_metrics gives an accuracy of {own}, and the decoded outputs have {value}. It receives "
                    "those outputs, not logits, so it needs no argmax."
                )
        self.trainer.collapse.check(results, "the validation data", prefix)
        return output._replace(num_samples=self.streamed_rows or output.num_samples)
