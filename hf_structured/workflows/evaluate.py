"""`hf_structured.evaluate`."""

from pathlib import Path

from ..formats.corpus import uncollected
from ..formats.io.staging import replacing
from ..tasks.counts import Scores
from .saved_model import SavedModel, check_output, checked, input_path


def evaluate(
    model: str | Path,
    file: str | Path,
    *,
    report: str | Path | None = None,
    errors: bool = False,
    train_file: str | Path | None = None,
    **options: object,
) -> Scores:
    """A model's scores on a file with answers, the number of `rows` and, if it has `labels`, the scores of each.

    Args:
        report: An HTML file to write, with the errors. It implies `errors`, and so does `train_file`.
        errors: Also return the report's counts, such as `errors` by kind and the `confusion` matrix.
        train_file: What the model trained on, to score the `mentions` that it has seen apart from the others.
        options: The other flags of `hf-structured evaluate`.
    """
    given, path = checked(options), input_path(file)
    train_path = None if train_file is None else input_path(train_file)
    if report is not None:
        report = check_output(report, model=model, file=path, train_file=train_path, **given)
        if report.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"The report is a web page: end its name with .html, not {report.name}")
    saved = SavedModel(model, given)
    predictor, corpus = saved.predictor, saved.read_gold(path)
    seen = None if train_path is None else predictor.mentions_in(train_path)
    errors = errors or report is not None or seen is not None
    records = saved.records(corpus, path, predictor.examined_for_errors if errors else None)
    predicted = [record[predictor.answer_key] for record in records]
    scores = saved.task.score(predicted, saved.task.gold_answers(corpus), predictor.scheme)
    if not errors:
        return scores
    with uncollected():
        analysis = predictor.errors(saved.pipe, records, corpus, seen)
    if report is not None:
        from .report.render import report_page  # an export is scored without Jinja

        name = Path(model).resolve().name if Path(model).exists() else str(model)  # the page is shared; paths are not
        with replacing(report) as draft:
            draft.write_text(report_page(name, path.name, scores, analysis), encoding="utf-8", errors="replace")
    return scores | analysis.counts
