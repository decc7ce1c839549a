"""Nested entities and trees, with character offsets and exact probabilities. It needs no torch."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...formats.schemes import Span
from ...formats.text.words import Words, input_words
from ...formats.trees import penn_text, top_text
from ...messages import check_count
from ...models.window_plan import padded
from ...models.words import WordEncoder
from ..analysis.calibration import Calibration
from ..inference.batching import Batching, Encoded
from ..words.thresholds import ChoosesSpans
from .grammar import MAX_SCORES, TREE, Grammar, grammar_of
from .posterior import SpanPosterior, best_set

MAX_TOP_K = 1000
MAX_LISTED_CELLS = 20_000_000  # top_k times the spans of one text

Entry = dict[str, Any]
Output = tuple[Words, SpanPosterior | None]


class SpanFinder(ChoosesSpans, Batching):
    """The best set of spans over the words of a whole text.

    A text gives a list of `entity_group`, `score`, `word`, `start` and `end`, outer spans first. A span's score is the
    probability of that type on exactly those words. A model of trees gives the list as `entities`, beside the
    bracketed `tree`, its probability as `score` and, for intents and slots, TOP's brackets as `top`.

    Args:
        is_split_into_words: A text is a list of words; offsets count in those words joined by `delimiter`.
        ignore_labels: Types to leave out of the entities.
        top_k: Gives a list of the best outputs, each with its `score` and `entities`.
        threshold: Gives the legal set of spans whose scores exceed it by most; False switches off the model's own.
    """

    reading_options = ("is_split_into_words", "delimiter", "top_k")
    writing_options = ("ignore_labels", "top_k", "threshold")

    # What differs between a PyTorch model and an export. `self.model` has `options` and `labels`.

    pad_id: Any

    def span_scores(self, input_ids: np.ndarray, attention_mask: np.ndarray, word_mask: np.ndarray) -> np.ndarray:
        """Float32 `[batch, at least the most words, at least their width, labels]`."""
        raise NotImplementedError

    def rules(self) -> np.ndarray:
        """`[labels, labels]`."""
        raise NotImplementedError

    @property
    def grammar(self) -> Grammar:
        return grammar_of(self.model.labels, self.model.options)

    @cached_property
    def encoder(self) -> WordEncoder:
        return WordEncoder(self.tokenizer, self.model.options["word_position"])

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        if isinstance(options.get("ignore_labels"), str):
            options["ignore_labels"] = [options["ignore_labels"]]
        if options.get("top_k") is not None:
            check_count("top_k", options["top_k"])
        if (options.get("top_k") or 1) > MAX_TOP_K:
            raise ValueError(f"top_k may be at most {MAX_TOP_K}, not {options['top_k']}")
        self.check_threshold(options.get("threshold"), options.get("top_k"))
        return super()._sanitize_parameters(**options)

    @property
    def why_no_threshold(self) -> str | None:
        return (
            "its answer is a whole tree, with no span to add or leave out" if self.grammar.structure == TREE else None
        )

    def best_set(self, gains: Mapping[Span, float], length: int) -> list[Span]:
        return best_set(gains, length, self.grammar) if gains else []

    def _is_one_input(self, inputs: Any, is_split_into_words: bool = False, **reading: Any) -> bool:
        is_words = isinstance(inputs, list | tuple) and (not inputs or isinstance(inputs[0], str))
        return (is_split_into_words and is_words) or super()._is_one_input(inputs)

    def preprocess(
        self, text: Any, is_split_into_words: bool = False, delimiter: str | None = None, top_k: int | None = None
    ) -> Encoded:
        words = input_words(text, self.model.options.get("word_splitting"), is_split_into_words, delimiter)
        if (top_k or 1) * len(words.offsets) * self.grammar.width(len(words.offsets)) > MAX_LISTED_CELLS:
            raise ValueError(f"top_k times the text's spans may be at most {MAX_LISTED_CELLS:,}. Lower top_k.")
        return Encoded(words, self.encoder(words.tokens) if words.offsets else None)

    def outputs(
        self, rows: Sequence[Encoded], batch_size: int | None = None, **decoding: Any
    ) -> Iterator[tuple[int, Any]]:
        """A text whose chart would make a whole batch too large is read alone."""
        size = self._rows_at_once(batch_size)
        is_large = [size * self.grammar.size(len(row.source.offsets)) > MAX_SCORES for row in rows]
        for alone in (True, False):
            some = [index for index, large in enumerate(is_large) if large == alone]
            found = super().outputs([rows[index] for index in some], 1 if alone else size, **decoding)
            yield from ((some[at], output) for at, output in found)

    def _forward(self, rows: Sequence[Encoded]) -> list[SpanPosterior]:
        features = [row.features or {} for row in rows]
        word_mask = padded([row["word_mask"] for row in features], 0)[0]
        scores = self.span_scores(*padded([row["input_ids"] for row in features], self.pad_id), word_mask)
        grammar, rules = self.grammar, self.rules()
        for index, row in enumerate(rows if grammar.structure != TREE else ()):  # a tree must cover the text
            for first in row.source.paragraph_starts:
                for width in range(1, scores.shape[2]):
                    scores[index, max(first - width, 0) : first, width, 1:] = -np.inf
        return [
            SpanPosterior(row[:words, : grammar.width(words)], rules, grammar)
            for row, words in zip(scores, word_mask.sum(1).tolist(), strict=True)
        ]

    def postprocess(
        self,
        output: Output,
        ignore_labels: Collection[str] | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> Any:
        ignored, posterior = ignore_labels or (), output[1]
        if top_k is not None:
            best = [([], 0.0)] if posterior is None else posterior.best(top_k)
            return [self.result(output, spans, ignored, score) for spans, score in best]
        spans, score = self.answer(output, ignored, threshold)
        result = self.result(output, spans, ignored, score)
        return result if self.grammar.structure == TREE else result["entities"]

    def answer(self, output: Output, ignored: Collection[str], threshold: float | None) -> tuple[list[Span], float]:
        """The best output and its score or, where a threshold is in force, the set that it chooses."""
        words, posterior = output
        if posterior is None or self.threshold_in_force(threshold) is None:
            return ([], 0.0) if posterior is None else posterior.best()[0]
        return list(self.chosen_spans(posterior, len(words.offsets), threshold, ignored)), -np.inf

    def result(self, output: Output, spans: list[Span], ignored: Collection[str], score: float) -> Entry:
        """One output as the user gets it."""
        (words, posterior), grammar = output, self.grammar
        chances = {} if posterior is None else Calibration.of(self.model).scores(posterior.span_probabilities(spans))
        result: Entry = {}
        if grammar.structure == TREE:
            result["tree"] = penn_text(words.tokens, spans, tagged=not grammar.is_top)
            result |= {"top": top_text(words.tokens, spans)} if grammar.is_top else {}
        entities = [_entity(words, span, chances[span]) for span in spans if span.label not in ignored]
        return result | {"score": 1.0 if posterior is None else posterior.probability(score), "entities": entities}


def _entity(words: Words, span: Span, score: float) -> Entry:
    start, end = words.offsets[span.start][0], words.offsets[span.end - 1][1]
    return {"entity_group": span.label, "score": score, "word": words.text[start:end], "start": start, "end": end}
