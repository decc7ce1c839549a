"""Task scores for decoded outputs."""

from typing import Any, NamedTuple

from torch import Tensor

from ..spaces.outputs import to_lists
from ..tasks import task_of
from ..tasks.scores import figures


class Result(NamedTuple):
    """One evaluated row."""

    loss: float
    tokens: int
    predicted: list[int]
    gold: list[int]
    answer: Any  # the gold as the row gave it, if the batch holds that


def batch_results(output: Any, counts: Tensor, labels: Tensor, answers: list[Any] | None) -> list[Result]:
    rows = len(labels)
    predicted = [[]] * rows if output.decoded is None else to_lists(output.decoded.reshape(rows, -1))
    columns = (output.losses.tolist(), counts.tolist(), predicted, to_lists(labels.reshape(rows, -1)))
    return [Result(*row) for row in zip(*columns, answers or [None] * rows, strict=True)]


def mean_loss(results: list[Result]) -> float:
    """For each gold token."""
    return sum(row.loss for row in results) / max(1, sum(row.tokens for row in results))


def task_scores(model: Any, tokenizer: Any, results: list[Result]) -> dict[str, float]:
    task = task_of(model)
    predicted = [task.answer(model, tokenizer, row.predicted) for row in results]
    gold = [row.answer or task.gold_answer(model, tokenizer, row.gold, row.predicted) for row in results]
    scores = figures(task.score(predicted, gold, model.traits.scheme))
    return {name: value for name, value in scores.items() if tokenizer is not None or name not in task.needs_tokenizer}
