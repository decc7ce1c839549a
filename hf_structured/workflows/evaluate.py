"""`hf_structured.evaluate`."""

from pathlib import Path
from typing import Any

from ..formats.io.staging import replacing
from .report.page import report_page
from .saved_model import check_output, checked, input_path, load_pipeline, open_predictor, run, whole_rows


def evaluate(
    model: str | Path,
    file: str | Path,
    *,
    report: str | Path | None = None,
    errors: bool = False,
    train_file: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A model's scores on a file with answers, the number of `rows` and, if it has `labels`, the scores of each.

    Args:
        report: An HTML file to write, with the errors. It implies `errors`, and so does `train_file`.
        errors: Also return the report's counts, such as `errors` by kind and the `confusion` matrix.
        train_file: What the model trained on, to score the `mentions` that it has seen apart from the others.
        options: The other flags of `hf-structured evaluate`.
    """
    given, path = checked(options, without="list"), input_path(file)
    train_path = None if train_file is None else input_path(train_file)
    if report is not None:
        report = check_output(report, model=model, file=path, train_file=train_path, **given)
        if report.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"The report is a web page: end its name with .html, not {report.name}")
    predictor = open_predictor(model, given)
    task, corpus = predictor.task, whole_rows(predictor.task, predictor.read_gold(path), path)
    seen = None if train_path is None else predictor.mentions_in(train_path)
    if errors := errors or report is not None or seen is not None:
        predictor.examine = predictor.examined_for_errors
    pipe = load_pipeline(predictor, model)
    records = run(predictor, model, corpus, path, pipe)
    predicted = [record[predictor.answer_key] for record in records]
    scores = task.score(predicted, task.gold_answers(corpus), predictor.scheme)
    if not errors:
        return scores
    analysis = predictor.errors(pipe, records, corpus, seen)
    if report is not None:
        name = Path(model).resolve().name if Path(model).exists() else str(model)  # the page is shared; paths are not
        with replacing(report) as draft:
            draft.write_text(report_page(name, path.name, scores, analysis), encoding="utf-8", errors="replace")
    return scores | analysis.counts
