"""A tagger in `predict` and `evaluate`."""

import copy
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...formats.corpus import Corpus
from ...formats.registry import ANNOTATION_FORMATS
from ...formats.schemes import resolve_scheme, split_tag
from ..inference.predictor import Option, Record
from ..words.documents import with_neighbours
from ..words.predictor import SpanPredictor


class TaggingPredictor(SpanPredictor):
    options = SpanPredictor.options | {
        "token_column": Option("input", int | str, "the words or the text, by name or counted from 1"),
        "tag_column": Option("gold", int | str, "the tags or the character spans"),
        "sentence_column": Option("input", int | str, "the sentence ids, where each row is a word"),
        "tag_names": Option(
            "gold", list[str] | dict | str, "the names of numbered tags, as in O,B-PER,I-PER, or a file"
        ),
        "overlaps": Option("gold", str, "longest: of two spans that overlap, keep the longer"),
        "offsets": Option("gold", str, "what spans count: characters, utf-16 or words"),
        "partial_labels": Option("gold", bool, "leave rows with ? or A|B out of the scores"),
        "scheme": Option("load", str, "the model's scheme, if its labels do not tell"),
        "word_splitting": Option("load", str, "treebank, punctuation, spaces or characters (default: as in training)"),
        "window": Option("load", int, "tokens that the backbone reads at once"),
        "split_sentences": Option("show", bool, "read sentence by sentence (default: as the training rows were)"),
        "ignore_labels": Option("show", list[str], "entity types that count as O, as in MISC,DATE"),
        "top_k": Option("list", int, "also list this many best taggings (JSON only)"),
    }
    formats = ("jsonl", "json", "csv", "tsv", "conll", *ANNOTATION_FORMATS)
    answer_key = "tags"

    def __init__(self, task: Any, config: Any, given: dict[str, Any]) -> None:
        super().__init__(task, config, given)
        labels, saved = [str(label) for label in config.id2label.values()], getattr(config, "structured", None) or {}
        self.scheme = resolve_scheme(labels, given.get("scheme") or saved.get("scheme"))
        self.types, self.ignored = set(map(self._type_of, labels)), given.get("ignore_labels", [])

    def _type_of(self, tag: str) -> str:
        """An entity's type, `O` outside one, or the label itself where there are no spans."""
        prefix, kind = split_tag(tag)
        return tag if self.scheme == "plain" else "O" if prefix == "O" else kind

    def _without_ignored(self, tags: list[str]) -> list[str]:
        return ["O" if self._type_of(tag) in self.ignored else tag for tag in tags] if self.ignored else tags

    def read_inputs(self, file: Path) -> Iterable[Corpus]:
        self._check_ignored()
        return super().read_inputs(file)

    def read_gold(self, file: Path, **options: Any) -> Corpus:
        corpus = super().read_gold(file, **options, **self.reader_options())
        if corpus.scheme == "plain" and self.scheme != "plain":
            raise ValueError(
                f"The model finds {self.scheme} spans, but the tags in {file} mark none. Check tag_column."
            )
        whole = [row for row, gold in zip(corpus.rows, self.task.gold_answers(corpus), strict=True) if gold]
        found = set(map(self._type_of, {tag for row in whole for tag in row["tags"]}))
        self._check_ignored(found)
        self.check_labels(file, found - {"O", *self.ignored}, self.types)
        for row in whole:
            row["tags"] = self._without_ignored(row["tags"])
        return self.task.as_predicted(corpus, self.reader_options()["split_as"], file)

    def records(self, pipe: Any, corpus: Corpus, file: Path) -> Iterator[tuple[int, Record]]:
        if count := pipe.model.options.get("context_words"):
            corpus = copy.copy(corpus)
            corpus.rows = with_neighbours(corpus.rows, count)
        return super().records(pipe, corpus, file)

    def reading(self, row: Record) -> dict[str, Any]:
        return super().reading(row) | {"split_sentences": self.given.get("split_sentences"), "row": row}

    def record(self, pipe: Any, output: Any, row: Record) -> Record:
        threshold = self.given.get("threshold")
        # Under a threshold, an ignored type must not take the place of another. As a tag, its name matches no word.
        types = () if self.scheme == "plain" else set(self.ignored) - {"O"}
        words = pipe.postprocess(output, aggregation_strategy="none", ignore_labels=types, threshold=threshold)
        record = {
            "text": output[0].text,
            "tokens": [word["word"] for word in words],
            "tags": self._without_ignored([word["entity"] for word in words]),
            "tag_scores": [word["score"] for word in words],
        }
        if "tags" not in row:  # scoring needs no more than the tags
            record["entities"] = pipe.postprocess(output, ignore_labels=self.ignored, threshold=threshold)
        if top_k := self.options_for("list"):
            record["top_k"] = pipe.postprocess(output, ignore_labels=self.ignored, **top_k)
        return record
