"""`hf_structured.evaluate`."""

from pathlib import Path
from typing import Any

from .prediction import checked, input_path, open_predictor, run


def evaluate(model: str | Path, file: str | Path, **options: Any) -> dict[str, Any]:
    """A model's scores on a file with answers, the number of `rows` and, if it has `labels`, the scores of each.

    The options are the flags of `hf-structured evaluate`.
    """
    given, path = checked(options, without="list"), input_path(file)
    predictor = open_predictor(model, given)
    corpus = predictor.read_gold(path)
    if all(answer is None for answer in predictor.task.gold_answers(corpus)):
        raise ValueError(f"There is nothing to score: every row of {file} is only partly labelled.")
    predicted = [record[predictor.answer_key] for record in run(predictor, model, corpus, path)]
    return predictor.task.score(predicted, predictor.task.gold_answers(corpus), predictor.scheme)
