"""A tagger in `predict` and `evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ...formats.corpus import Corpus
from ...formats.registry import ANNOTATION_FORMATS
from ...formats.schemes import resolve_scheme, split_tag
from ..inference.predictor import Option, Record
from ..words.predictor import SpanPredictor

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

    from ...formats.text.words import Words
    from ...models.head import Options
    from ..words.task import WordTask
    from .pipeline import Tagger
    from .posterior import Posterior


class TaggingPredictor(SpanPredictor):
    options = SpanPredictor.options | {
        "overlaps": Option("gold", str, "longest: of two spans that overlap, keep the longer"),
        "partial_labels": Option("gold", bool, "leave rows with ? or A|B out of the scores"),
        "scheme": Option("load", str, "the model's scheme, if its labels do not tell"),
    }
    formats = ("jsonl", "json", "csv", "tsv", "conll", *ANNOTATION_FORMATS)
    answer_key = "tags"

    def __init__(self, task: WordTask, config: PreTrainedConfig, given: Options) -> None:
        super().__init__(task, config, given)
        self.scheme = resolve_scheme(self.labels, given.get("scheme") or self.saved.get("scheme"))
        self.types = set(map(self._type_of, self.labels))

    def _type_of(self, tag: str) -> str:
        """An entity's type, `O` outside one, or the label itself where there are no spans."""
        prefix, kind = split_tag(tag)
        return tag if self.scheme == "plain" else "O" if prefix == "O" else kind

    def _without_ignored(self, tags: list[str]) -> list[str]:
        return ["O" if self._type_of(tag) in self.ignored else tag for tag in tags] if self.ignored else tags

    def drop_ignored(self, corpus: Corpus, file: Path) -> set[str]:
        if corpus.scheme == "plain" and self.scheme != "plain":
            raise ValueError(
                f"The model finds {self.scheme} spans, but the tags in {file} mark none. Check tag_column."
            )
        whole = [row for row, gold in zip(corpus.rows, self.task.gold_answers(corpus), strict=True) if gold]
        found = set(map(self._type_of, {tag for row in whole for tag in row["tags"]}))
        for row in whole:
            row["tags"] = self._without_ignored(row["tags"])
        return found

    def answer_fields(self, pipe: Tagger, output: tuple[Words, Posterior | None], row: Record) -> Record:
        threshold = self.given.get("threshold")
        # Under a threshold, an ignored type must not take the place of another. As a tag, its name matches no word.
        types = () if self.scheme == "plain" else set(self.ignored) - {"O"}
        words = pipe.postprocess(output, aggregation_strategy="none", ignore_labels=types, threshold=threshold)
        record = {
            "tags": self._without_ignored([word["entity"] for word in words]),
            "tag_scores": [word["score"] for word in words],
        }
        if "tags" not in row:  # scoring needs no more than the tags
            record["entities"] = pipe.postprocess(output, ignore_labels=self.ignored, threshold=threshold)
        return record
