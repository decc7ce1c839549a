"""Entities and tags, with character offsets and exact probabilities. A PyTorch model and an export share all of it."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ...formats.schemes import Span
from ...formats.text.words import Words, input_words
from ...messages import check_count, unknown
from ...models.window_plan import read_in_windows
from ...models.words import WordEncoder
from ...spaces.chain.recursions import Moves
from ..analysis.calibration import Calibration
from ..inference.batching import Batching, Encoded
from ..words.documents import Row, encoded_pieces, pieces, read_pieces, sentences
from ..words.thresholds import ChoosesSpans, best_flat
from .limits import check_tags
from .posterior import Posterior, merging_types

MAX_TOP_K = 1000
MAX_LISTED_TAGS = 10_000_000  # top_k times the words of one text
# Code for the stock pipeline names one of the last four to get entities. A word has one tag here, so they are alike.
STRATEGIES = ("none", "simple", "first", "average", "max")

Entry = dict[str, Any]


class Tagger(ChoosesSpans, Batching):
    """Constrained Viterbi over the words of a whole text.

    A text gives a list of `entity_group`, `score`, `word`, `start` and `end`: one for each entity or, where the tags
    mark no spans, for each word. An entity's score is the probability of exactly that span and type.

    Args:
        is_split_into_words: A text is a list of words; offsets count in those words joined by `delimiter`,
            by default a space, or nothing in Chinese.
        split_sentences: Whether the backbone reads a text in pieces. By default it does if the text is longer than
            the training rows were. The pieces' scores are joined, so a text always has one chain.
        aggregation_strategy: "none" gives every word, with its tag as `entity`, its `index` and the tag's marginal.
        ignore_labels: Types or tags to leave out.
        top_k: Gives the best taggings as a list of `score`, the whole tagging's probability, and `entities`.
        threshold: Gives the legal set of spans whose scores exceed it by most; False switches off the model's own.
    """

    reading_options = ("is_split_into_words", "delimiter", "top_k", "split_sentences")
    writing_options = ("aggregation_strategy", "ignore_labels", "top_k", "threshold")

    # What differs between a PyTorch model and an export. `self.model` has `options`, `labels`, `scheme` and `window`.

    pad_id: Any

    def token_scores(self, input_ids: np.ndarray, attention_mask: np.ndarray) -> np.ndarray:
        """The emissions of every token, float32 `[batch, length, tags]`, for rows that fit the window."""
        raise NotImplementedError

    def moves(self) -> Moves:
        """The CRF's scores, with the scheme's constraints in them."""
        raise NotImplementedError

    @cached_property
    def encoder(self) -> WordEncoder:
        return WordEncoder(self.tokenizer, self.model.options["word_position"])

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        if options.get("aggregation_strategy") not in (None, *STRATEGIES):
            raise unknown("aggregation_strategy", options["aggregation_strategy"], STRATEGIES)
        if isinstance(options.get("ignore_labels"), str):
            options["ignore_labels"] = [options["ignore_labels"]]
        if options.get("top_k") is not None:
            check_count("top_k", options["top_k"])
        if (options.get("top_k") or 1) > MAX_TOP_K:
            raise ValueError(f"top_k may be at most {MAX_TOP_K}, not {options['top_k']}")
        if not isinstance(options.get("split_sentences"), bool | None):
            raise ValueError(f"split_sentences must be True, False or None, not {options['split_sentences']!r}")
        self.check_threshold(options.get("threshold"), options.get("top_k"))
        return super()._sanitize_parameters(**options)

    @property
    def why_no_threshold(self) -> str | None:
        if self.model.scheme == "plain" or "O" not in self.model.labels:
            return "its tags give every word a label, so there is no span to add or to leave out"
        return None

    def best_set(self, gains: Mapping[Span, float], length: int) -> list[Span]:
        return best_flat(gains, self._merging_types)

    @cached_property
    def _merging_types(self) -> frozenset[str]:
        return merging_types(self.model.labels, self.model.scheme)

    def _is_one_input(self, inputs: Any, is_split_into_words: bool = False, **reading: Any) -> bool:
        is_words = (
            is_split_into_words and isinstance(inputs, list | tuple) and (not inputs or isinstance(inputs[0], str))
        )
        return is_words or super()._is_one_input(inputs)

    def preprocess(
        self,
        text: Any,
        is_split_into_words: bool = False,
        delimiter: str | None = None,
        top_k: int | None = None,
        split_sentences: bool | None = None,
        row: Row | None = None,
    ) -> Encoded:
        """`row` is the text's row in a file, which may hold its neighbours."""
        words = input_words(text, self.model.options.get("word_splitting"), is_split_into_words, delimiter)
        check_tags(len(self.model.labels), len(words.offsets))
        if (top_k or 1) * len(words.offsets) > MAX_LISTED_TAGS:
            raise ValueError(f"top_k times the text's words may be at most {MAX_LISTED_TAGS:,}. Lower top_k.")
        if not words.offsets:
            return Encoded(words, None)
        # Words in their text and in no file's row, such as those of a spaCy Doc, may be a whole document.
        is_row = is_split_into_words and (row is not None or not isinstance(text, Words))
        size, row = self.model.options.get("row_size"), row or {}
        if split_sentences:
            ranges = sentences(words)
        elif split_sentences is None and size:
            ranges = pieces(words, size, is_row=is_row or "tags" in row)
        else:
            ranges = [(0, len(words.offsets))]
        reach = self.model.options.get("context_words") or 0
        return Encoded(words, encoded_pieces(self.encoder, words.tokens, ranges, reach, row))

    def _forward(self, rows: Sequence[Encoded]) -> list[Posterior]:
        features = [row.features or {} for row in rows]
        scores = read_pieces(
            lambda ids: read_in_windows(self.token_scores, ids, self.model.window, self.pad_id), features
        )
        chain = self.moves(), self.model.labels, self.model.scheme
        return [
            Posterior(
                _closed_at_paragraphs(emissions[np.flatnonzero(found["word_mask"])], row.source, chain[0]), *chain
            )
            for emissions, found, row in zip(scores, features, rows, strict=True)
        ]

    def postprocess(
        self,
        output: tuple[Words, Posterior | None],
        aggregation_strategy: str | None = None,
        ignore_labels: Collection[str] | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> list[Entry]:
        words, posterior = output
        if posterior is None:
            return []
        paths, calibration = posterior.best_paths(top_k or 1), Calibration.of(self.model)
        if top_k is None and self.threshold_in_force(threshold) is not None:
            chosen = self.chosen_spans(posterior, len(words.offsets), threshold, ignore_labels or ())
            paths = posterior.path_of(chosen)[None]
        if aggregation_strategy == "none":
            key, taggings = "entity", [_tags(words, posterior, path, calibration) for path in paths]
        else:
            key, taggings = "entity_group", [_entities(words, calibration.scores(s)) for s in posterior.spans_of(paths)]
        taggings = [[entry for entry in entries if entry[key] not in (ignore_labels or ())] for entries in taggings]
        if top_k is None:
            return taggings[0]
        scores = map(posterior.path_probability, paths)
        return [{"score": score, "entities": entries} for score, entries in zip(scores, taggings, strict=True)]


def _closed_at_paragraphs(emissions: np.ndarray, words: Words, moves: Moves) -> np.ndarray:
    """A paragraph opens and ends with a tag that may open or end a text."""
    for first in words.paragraph_starts:
        emissions[first, np.isneginf(moves.start)] = emissions[first - 1, np.isneginf(moves.end)] = -np.inf
    return emissions


def _place(words: Words, first: int, stop: int) -> Entry:
    start, end = words.offsets[first][0], words.offsets[stop - 1][1]
    return {"word": words.text[start:end], "start": start, "end": end}


def _tags(words: Words, posterior: Posterior, path: np.ndarray, calibration: Calibration) -> list[Entry]:
    names, scores = [posterior.labels[tag] for tag in path.tolist()], posterior.tag_probabilities(path)
    if posterior.scheme == "plain":  # otherwise it was fitted to spans, and says nothing of words
        scores = list(map(calibration.score, names, scores))
    return [
        {"entity": name, "score": score, "index": index, **_place(words, index, index + 1)}
        for index, (name, score) in enumerate(zip(names, scores, strict=True))
    ]


def _entities(words: Words, scores: dict[Span, float]) -> list[Entry]:
    """IO and IOB1 have no tag that must open a span, so there a span is cut at each paragraph."""
    cuts = words.paragraph_starts
    return [
        {"entity_group": label, "score": score, **_place(words, *part)}
        for (label, start, end), score in scores.items()
        for part in pairwise([start, *cuts[bisect_right(cuts, start) : bisect_left(cuts, end)], end])
    ]
