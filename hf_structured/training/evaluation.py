"""Task scores for decoded outputs."""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import recursively_apply, send_to_device
from torch import Tensor

from ..formats.references import References
from ..objectives.base import Likelihood
from ..spaces.outputs import PAD, to_lists
from ..tasks import Task
from ..tasks.collator import ANSWERS
from ..tasks.scores import Scores, figures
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


def task_scores(
    task: Task, model: Any, tokenizer: Any, results: list[Result]
) -> tuple[dict[str, float], dict[str, Scores]]:
    """The scores, and those of each label."""
    predicted = [task.answer(model, tokenizer, row.predicted) for row in results]
    gold = [
        row.answer
        if row.answer or isinstance(row.answer, References)
        else task.gold_answer(model, tokenizer, row.gold, row.predicted)
        for row in results
    ]
    scores = task.score(predicted, gold, model.traits.scheme)
    idle = task.needs_tokenizer if tokenizer is None else ()
    return {name: value for name, value in figures(scores).items() if name not in idle}, scores.get("labels", {})


def with_decodable_text(compute_metrics: Callable[..., Any], pad_id: int) -> Callable[..., Any]:
    """A tokenizer fails on -100. A function that fails is called again, with the pad token there in its predictions.

    The first call has -100, since other functions compare with `label_ids`, which are padded so.
    """

    def padded(ids: Any) -> Any:
        return ids + (ids == PAD) * (pad_id - PAD)

    def compute(found: Any, **settings: Any) -> Any:
        try:
            return compute_metrics(found, **settings)
        except (OverflowError, IndexError, KeyError, ValueError):  # by the kind of tokenizer
            is_array = lambda data: isinstance(data, np.ndarray | Tensor)  # noqa: E731
            found.predictions = recursively_apply(padded, found.predictions, test_type=is_array)
            found.elements = (found.predictions, *found.elements[1:])
        return compute_metrics(found, **settings)

    return compute


def add_scores(metrics: dict[str, Any], scores: dict[str, float], prefix: str) -> None:
    """What the user's `compute_metrics` gave stays."""
    for name, value in scores.items():
        own = metrics.setdefault(f"{prefix}_{name}", value)
        if name == "accuracy" and not (math.isclose(own, value) or math.isclose(own, 100 * value)):
            logger.warning(
                f"compute_metrics gives an accuracy of {own}, and the decoded outputs have {value}. It receives those "
                "outputs, not logits, so it needs no argmax."
            )
