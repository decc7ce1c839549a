"""Nested entities and trees, with character offsets and exact probabilities. It needs no torch."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter

import numpy as np

from ...formats.corpus import Record, Row
from ...formats.kinds.parquet import ENTITY
from ...formats.schemes import Span
from ...formats.text.words import Words
from ...formats.trees import penn_text, top_text
from ..analysis.calibration import Calibration
from ..inference import Encoded
from ..words.pipeline import EncodedText, WordPipeline, place
from .grammar import MAX_SCORES, TREE, Grammar, grammar_of
from .posterior import ChartPosterior, best_set

MAX_LISTED_CELLS = 20_000_000  # top_k times the spans of one text

Output = tuple[Words, ChartPosterior | None]


class SpanFinder(WordPipeline[ChartPosterior]):
    """The best set of spans over the words of a whole text.

    A text gives a list of `entity_group`, `score`, `word`, `start` and `end`, outer spans first. A span's score is the
    probability of that type on exactly those words. A model of trees gives the list as `entities`, beside the
    bracketed `tree`, its probability as `score` and, for intents and slots, TOP's brackets as `top`.

    Args:
        is_split_into_words: A text is a list of words; offsets count in those words joined by `delimiter`.
        split_sentences: Whether a text is read in pieces, each with spans of its own. By default it is if it is longer
            than the training rows were; but a model of trees gives one tree for each text.
        ignore_labels: Types to leave out of the entities.
        top_k: Gives a list of the best outputs, each with its `score` and `entities`.
        threshold: Gives the legal set of spans whose scores exceed it by most; False switches off the model's own.
    """

    # On an export. The PyTorch pipeline overrides these two.

    def span_scores(self, pieces: list[Row]) -> np.ndarray:
        """Float32 `[pieces, at least the most words, at least their width, labels]`."""
        rows = super().piece_scores(pieces)
        lengths = np.array([len(row) for row in rows])
        features = np.stack([np.pad(row, [(0, lengths.max() - len(row)), (0, 0)]) for row in rows])
        widths = np.arange(self.grammar.width(features.shape[1]))
        return self.model.scores("spans", features=features, lengths=lengths, widths=widths)

    def rules(self) -> np.ndarray:
        """`[labels, labels]`."""
        return self.model.tables["rules"]

    @property
    def grammar(self) -> Grammar:
        return grammar_of(self.model.labels, self.model.options)

    @property
    def row_size(self) -> Mapping[str, int] | None:
        return None if self.grammar.structure == TREE else super().row_size

    @property
    def why_no_threshold(self) -> str | None:
        is_tree = self.grammar.structure == TREE
        return "its answer is a whole tree, with no span to add or leave out" if is_tree else None

    def best_set(self, gains: Mapping[Span, float], length: int) -> list[Span]:
        return best_set(gains, length, self.grammar) if gains else []

    def check_size(self, text: EncodedText, top_k: int) -> None:
        words = len(text.source.offsets)
        if top_k * words * self.grammar.width(words, text.longest_piece) > MAX_LISTED_CELLS:
            raise ValueError(f"top_k times the text's spans may be at most {MAX_LISTED_CELLS:,}. Lower top_k.")

    def is_read_alone(self, row: Encoded, batch_size: int) -> bool:
        """Its chart would make a whole batch too large."""
        assert isinstance(row, EncodedText)
        return batch_size * self.grammar.size(len(row.source.offsets), row.longest_piece) > MAX_SCORES

    def piece_scores(self, pieces: list[Row]) -> list[np.ndarray]:
        grammar, lengths = self.grammar, [sum(piece["word_mask"]) for piece in pieces]
        return [scores[:n, : grammar.width(n)] for scores, n in zip(self.span_scores(pieces), lengths, strict=True)]

    def posteriors(self, texts: Sequence[EncodedText], scores: list[list[np.ndarray]]) -> list[ChartPosterior]:
        grammar, rules = self.grammar, self.rules()
        if grammar.structure != TREE:  # which must cover its words
            for text, parts in zip(texts, scores, strict=True):
                _close_at_paragraphs(text, parts)
        return [ChartPosterior(parts, rules, grammar) for parts in scores]

    def postprocess(
        self,
        output: Output,
        ignore_labels: Collection[str] | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> Record | list[Record]:
        ignored, posterior = ignore_labels or (), output[1]
        if top_k is not None:
            best = [([], 0.0)] if posterior is None else posterior.best(top_k)
            return [self.result(output, spans, ignored, score) for spans, score in best]
        spans, score = self.answer(output, ignored, threshold)
        result = self.result(output, spans, ignored, score)
        return result if self.grammar.structure == TREE else result["entities"]

    def sample_answer(self, options: Record) -> object:
        result = {"score": 0.0, "entities": [ENTITY]}
        if is_tree := self.grammar.structure == TREE:
            result = dict.fromkeys(["tree", "top"] if self.grammar.is_top else ["tree"], "") | result
        return [result] if options.get("top_k") else result if is_tree else [ENTITY]

    def answer(self, output: Output, ignored: Collection[str], threshold: float | None) -> tuple[list[Span], float]:
        """The best output and its score or, where a threshold is in force, the set that it chooses."""
        words, posterior = output
        if posterior is None or self.threshold_in_force(threshold) is None:
            return ([], 0.0) if posterior is None else posterior.best()[0]
        return list(self.chosen_spans(posterior, len(words.offsets), threshold, ignored)), -np.inf

    def result(self, output: Output, spans: list[Span], ignored: Collection[str], score: float) -> Record:
        """One output as the user gets it."""
        (words, posterior), grammar = output, self.grammar
        chances = {} if posterior is None else Calibration.of(self.model).scores(posterior.span_probabilities(spans))
        result: Record = {}
        if grammar.structure == TREE:
            result["tree"] = penn_text(words.tokens, spans, tagged=not grammar.is_top)
            result |= {"top": top_text(words.tokens, spans)} if grammar.is_top else {}
        entities = [
            {"entity_group": span.label, "score": chances[span], **place(words, span.start, span.end)}
            for span in spans
            if span.label not in ignored
        ]
        probability = 1.0 if posterior is None else float(np.exp(min(score - posterior.log_partition, 0)))
        return result | {"score": probability, "entities": entities}


def _close_at_paragraphs(text: EncodedText, parts: list[np.ndarray]) -> None:
    """Forbid the spans that reach into a paragraph from before it."""
    for word in text.source.paragraph_starts:
        piece = bisect_right(text.ranges, word, key=itemgetter(0)) - 1
        scores, first = parts[piece], word - text.ranges[piece][0]
        for width in range(1, scores.shape[1]):
            scores[max(first - width, 0) : first, width, 1:] = -np.inf
