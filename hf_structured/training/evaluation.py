"""Task scores for decoded outputs."""

import logging
import math
from typing import Any, NamedTuple

import torch
from accelerate.utils import send_to_device
from torch import Tensor

from ..objectives.base import Likelihood
from ..spaces.outputs import to_lists
from ..tasks import task_of
from ..tasks.collator import ANSWERS
from ..tasks.scores import figures
from .batches import REAL_ROWS

logger = logging.getLogger(__name__)


class Result(NamedTuple):
    """One evaluated row."""

    loss: float
    tokens: int
    predicted: list[int]
    gold: list[int]
    answer: Any  # the gold as the row gave it, if the batch holds that


@torch.no_grad()
def evaluate_batch(
    trainer: Any, model: Any, inputs: dict[str, Any], decode: bool, **settings: Any
) -> tuple[Tensor | None, list[Result]]:
    """The decoded outputs, and a result for each row that has labels."""
    args, inputs = trainer.args, {key: value for key, value in inputs.items() if key != REAL_ROWS}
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


def task_scores(model: Any, tokenizer: Any, results: list[Result]) -> dict[str, float]:
    task = task_of(model)
    predicted = [task.answer(model, tokenizer, row.predicted) for row in results]
    gold = [row.answer or task.gold_answer(model, tokenizer, row.gold, row.predicted) for row in results]
    scores = figures(task.score(predicted, gold, model.traits.scheme))
    return {name: value for name, value in scores.items() if tokenizer is not None or name not in task.needs_tokenizer}


def add_scores(metrics: dict[str, Any], scores: dict[str, float], prefix: str) -> None:
    """What the user's `compute_metrics` gave stays."""
    for name, value in scores.items():
        own = metrics.setdefault(f"{prefix}_{name}", value)
        if name == "accuracy" and not (math.isclose(own, value) or math.isclose(own, 100 * value)):
            logger.warning(
                f"compute_metrics gives an accuracy of {own}, and the decoded outputs have {value}. It receives those "
                "outputs, not logits, so it needs no argmax."
            )
