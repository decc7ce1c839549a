"""What taggers and span models share in `predict`, `evaluate`, `calibrate` and `audit`."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from ...formats.corpus import Corpus
from ...formats.readers.inputs import token_inputs
from ...formats.schemes import Span
from ...formats.text.resplitting import MISSED
from ...formats.text.words import Words
from ...messages import unknown
from ..analysis.calibration import Calibration
from ..analysis.errors.base import Analysis, lines_of
from ..analysis.errors.spans import THRESHOLDS, span_errors
from ..analysis.errors.suspects import Dispute, disputes
from ..analysis.evidence import Evidence
from ..inference.predictor import EXAMINED, Option, Predictor, Record


class SpanPredictor(Predictor):
    """Its pipeline is a `ChoosesSpans`."""

    options = Predictor.options | {
        "threshold": Option("show", float | bool, "choose spans by their scores: lower finds more; off for the best"),
    }
    ignored: Collection[str] = ()  # types that are left out on both sides
    types: set[str]  # those of the model

    def reader_options(self) -> dict[str, Any]:
        """Gold texts are split into words as the model's inputs are."""
        saved = getattr(self.config, "structured", None) or {}
        if saved.get("format_version") == 1:  # no export is, so torch may be imported
            saved = self.task.auto_class.heads[0].upgraded(saved)
        splitting = self.given.get("word_splitting") or saved.get("word_splitting") or "treebank"
        return self.task.reader_options({"scheme": self.scheme, "word_splitting": splitting})

    def _check_ignored(self, gold_types: Collection[str] = ()) -> None:
        known = self.types.union(gold_types)
        for name in set(self.ignored) - known:
            raise unknown("type in ignore_labels", name, sorted(known))

    def read_inputs(self, file: Path) -> Iterable[Corpus]:
        return token_inputs(file, **self.options_for("input"))

    def encode(self, pipe: Any, row: Record) -> Any:
        text = Words(row["text"], row["offsets"]) if "offsets" in row else row.get("text", row["tokens"])
        return pipe.preprocess(text, is_split_into_words=not isinstance(text, str), **self.reading(row))

    def reading(self, row: Record) -> dict[str, Any]:
        """Further arguments of the pipeline's `preprocess`."""
        return self.options_for("list")

    def records(self, pipe: Any, corpus: Corpus, file: Path) -> Iterator[tuple[int, Record]]:
        pipe.check_threshold(self.given.get("threshold"), self.given.get("top_k"))
        return super().records(pipe, corpus, file)

    def gold_spans(self, row: Record) -> list[Span]:
        """Of a row from `read_gold`."""
        scheme = "plain" if self.scheme == "plain" else "IOB2"
        return [span for span in self.task.spans_of(row[self.task.gold_key], scheme) if span.label not in self.ignored]

    def _found(self, pipe: Any, output: Any, row: Record, threshold: float | None) -> dict[Span, float]:
        return {} if output[1] is None else pipe.chosen_spans(output[1], len(row["tokens"]), threshold, self.ignored)

    def evidence(self, pipe: Any, output: Any, row: Record, least_threshold: float = 0.0) -> Evidence:
        likely = {}
        if output[1] is not None and not pipe.why_no_threshold:
            floor = Calibration.of(pipe.model).floor(least_threshold)
            likely = {span: p for span, p in output[1].likely_spans(floor).items() if span.label not in self.ignored}
        found = self._found(pipe, output, row, self.given.get("threshold"))
        return Evidence(row["tokens"], self.gold_spans(row), found, likely, pipe.best_set)

    def evidence_as_scored(self, pipe: Any, output: Any, row: Record) -> Evidence:
        """A gold span that the model's words cannot express counts as missed: it lies before the row."""
        evidence = self.evidence(pipe, output, row)
        if not (missed := row.get(MISSED)):
            return evidence
        lost = [Span(label, -1, 0) for label in missed["labels"] if label not in self.ignored]
        return evidence._replace(gold=self.gold_spans({self.task.gold_key: missed["gold"]}) + lost)

    def disputes(self, pipe: Any, output: Any, row: Record) -> list[Dispute]:
        """Spans of a type that the model lacks are not judged, and neither is a prediction that overlaps one."""
        gold, found = self.gold_spans(row), self._found(pipe, output, row, False)
        foreign = {word for span in gold if span.label not in self.types for word in range(span.start, span.end)}
        if foreign and self.scheme == "plain":
            gold = [mine if mine.start not in foreign else its for mine, its in zip(gold, found, strict=True)]
        elif foreign:
            gold = [span for span in gold if span.label in self.types]
            found = {span: p for span, p in found.items() if foreign.isdisjoint(range(span.start, span.end))}
        return [] if output[1] is None else disputes(output[1], gold, found)

    def examined_for_errors(self, pipe: Any, output: Any, row: Record) -> Evidence:
        return self.evidence(pipe, output, row, THRESHOLDS[0])

    def mentions_in(self, file: Path) -> set[tuple[str, ...]]:
        """The file is read with the options of the gold one, but for its `target_file`."""
        options = self.options_for("input", "gold") | self.reader_options()
        options.pop("target_file", None)
        corpus = self.task.read_file(file, target_path=None, **options)
        corpus = self.task.as_predicted(corpus, options["split_as"], file)
        return {tuple(row["tokens"][start:end]) for row in corpus.rows for _, start, end in self.gold_spans(row)}

    def errors(self, pipe: Any, records: list[Record], corpus: Corpus, seen: Any) -> Analysis:
        rows = [record[EXAMINED] for record in records]
        return span_errors(lines_of(corpus), rows, Calibration.of(pipe.model), seen, self.scheme == "plain")
