"""A span model in `predict` and `evaluate`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...formats.corpus import Corpus
from ...formats.io.files import STANDARD_INPUT
from ...formats.readers.nested import ORIGIN, read_parses
from ...formats.registry import ANNOTATION_FORMATS
from ...formats.schemes import CHART
from ...formats.trees import as_records
from ..analysis.calibration import Calibration
from ..inference.predictor import Option, Record
from ..words.predictor import SpanPredictor
from .grammar import TREE, grammar_of, report_losses
from .span_metrics import spans_of

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

    from ...models.head import Options
    from ..words.task import WordTask
    from .pipeline import Output, SpanFinder

_LEAST_DOUBT = 1e-4  # a span that is less probable does not lower a row's certainty


class ChartPredictor(SpanPredictor):
    options = SpanPredictor.options | {
        "intents": Option("gold", str, "the column of intents, or their file beside aligned ones"),
        "max_width": Option("load", int, "the most words in a span, in place of the model's"),
    }
    formats = ("jsonl", "json", "ptb", "top", "levels", *ANNOTATION_FORMATS)
    scheme = CHART
    answer_key = "spans"

    def __init__(self, task: WordTask, config: PreTrainedConfig, given: Options) -> None:
        super().__init__(task, config, given)
        self.grammar = grammar_of(self.labels, self.saved | self.options_for("load"))
        self.types = self.grammar.types

    def read_words(self, file: Path) -> Iterable[Corpus]:
        """A file with parses gives their words, unless `token_column` names others."""
        options = self.options_for("input")
        is_plain = options.keys() - {"format", "encoding"} or file == STANDARD_INPUT or file.is_fifo()
        if is_plain or (parsed := read_parses(file, **options)) is None:
            return super().read_words(file)
        return [replace(parsed, rows=[{"tokens": row["tokens"]} for row in parsed.rows])]

    def drop_ignored(self, corpus: Corpus, file: Path) -> set[str]:
        found = {span["label"] for row in corpus.rows for span in row["spans"]}
        for row in corpus.rows:
            row["spans"] = [span for span in row["spans"] if span["label"] not in self.ignored]
        return found

    def read_gold(self, file: Path, **options: object) -> Corpus:
        corpus = super().read_gold(file, **options)
        report_losses((self.grammar.fit(spans_of(row), len(row["tokens"])), row[ORIGIN]) for row in corpus.rows)
        return corpus

    def certainty(self, pipe: SpanFinder, output: Output, row: Record) -> float:
        """The score of the least certain decision: to give a span, or to leave one out."""
        if (posterior := output[1]) is None:
            return 1.0
        given = posterior.span_probabilities(pipe.answer(output, self.ignored, self.given.get("threshold"))[0])
        scores = Calibration.of(pipe.model).scores(posterior.likely_spans(_LEAST_DOUBT) | given)
        decisions = (s if span in given else 1 - s for span, s in scores.items() if span.label not in self.ignored)
        return min(decisions, default=1.0)

    def answer_fields(self, pipe: SpanFinder, output: Output, row: Record) -> Record:
        spans, score = pipe.answer(output, self.ignored, self.given.get("threshold"))
        record: Record = {"spans": as_records(span for span in spans if span.label not in self.ignored)}
        if "spans" not in row:  # scoring needs no probabilities
            result = pipe.result(output, spans, self.ignored, score)
            record |= result if self.grammar.structure == TREE else {"entities": result["entities"]}
        return record
