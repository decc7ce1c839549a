"""The rows of `unlabeled_file`, with what a `gazetteer` matches in them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from ahocorasick_rs import AhoCorasick
from transformers import PreTrainedConfig

from ...formats.corpus import Corpus, Row, composed
from ...formats.gazetteer import Gazetteer
from ...formats.io.spool import SpooledRows
from ...formats.registry import listed
from ...formats.schemes import Span
from ...formats.trees import as_records
from ...tasks.base import Report
from ...tasks.words.documents import sentence_starts
from ...tasks.words.open_types import ALTERNATIVES, ANNOTATED
from ...tasks.words.task import WordTask
from ..recipes.recipe import Recipe, with_weights

SHOWN = 20  # of the commonest matches
LEAST_SOUGHT = 15  # letters of a held-out sentence that is looked for inside other sentences: a shorter one is anywhere


def _sentences(text: str) -> list[Row]:
    return [{"tokens": [text[start:end]]} for start, end in pairwise([*sentence_starts(text), len(text)])]


class Unlabeled:
    """The file is read once, piece by piece, and its `rows` are kept on disk."""

    def __init__(self, recipe: Recipe, splits: dict[str, Corpus]) -> None:
        self.recipe, self.task, sources = recipe, recipe.task, recipe.sources
        self.words = self.held_out = 0
        self.matches: Counter[tuple[str, str]] = Counter()  # by name and type
        rows = self._read(splits) if sources.unlabeled_file else iter(())
        if sources.gazetteer:
            names = Gazetteer(sources.located(sources.gazetteer), recipe.reader_options.get("encoding", "utf-8"))
            rows = (row | self._matched(row["tokens"], names.matches(row["tokens"])) for row in rows)
        self.rows = SpooledRows(rows)
        if sources.unlabeled_file and not self.rows:
            raise ValueError("unlabeled_file has no text that is not also validation or test data")
        if sources.gazetteer and not self.matches:
            raise ValueError(
                "No name of the gazetteer stands in unlabeled_file. A name matches whole words, in the same case. "
                "If the columns were mixed up, head the types' column with the word type."
            )

    def _file_rows(self) -> Iterator[Row]:
        """The columns that the recipe names are those of the labelled files, and hold here for files of their kind."""
        task, sources, options = self.task, self.recipe.sources, self.recipe.reader_options
        file, labelled = sources.located(sources.unlabeled_file), sources.train_file or sources.validation_file
        kinds = {one.suffix for one in listed(sources.located(labelled) if labelled else file)} - {".txt"}
        known = task.predictor.options if all(one.suffix in kinds for one in listed(file)) else ["encoding"]
        given = {name: value for name, value in options.items() if name in known}
        for piece in task.predictor(task, PreTrainedConfig(), given).read_inputs(file):
            for row, fields in zip(with_weights(piece, file).rows, piece.fields, strict=True):
                yield row | {"text_pair": fields["text_pair"]} if "text_pair" in fields else row

    def _key(self, row: Row) -> str:
        """Corpora of words write quotes in ways of their own. Elsewhere, a mark may be all that tells inputs apart."""
        text = composed("".join([*self.task.words(row), row.get("text_pair") or ""])).casefold()
        return re.sub(r"\W+" if self.task.marks_spans else r"\s+", "", text)

    def _read(self, splits: dict[str, Corpus]) -> Iterator[Row]:
        """Without held-out rows; and where words are labelled, without any row that holds one of their sentences."""
        recipe, task, rows = self.recipe, self.task, self._file_rows()
        if recipe.sources.max_eval_samples:  # the rows that this run does not score are held out all the same
            splits = replace(recipe, sources=replace(recipe.sources, max_eval_samples=None)).load_splits()
        held, parts = [row for name, corpus in splits.items() if name != "train" for row in corpus.rows], []
        if isinstance(task, WordTask):
            gold = [row for corpus in splits.values() for row in corpus.rows]
            rows = task.split_like(rows, gold, recipe.model_name_or_path, recipe.model_options)
            parts = [part for row in held for part in _sentences(" ".join(row["tokens"]))]
        keys = {*map(self._key, held + parts)} - {""}
        sought = AhoCorasick([key for key in keys if parts and len(key) >= LEAST_SOUGHT])
        for row in rows:
            text = row.pop("text") if isinstance(task, WordTask) else ""
            own = [*map(self._key, [row, *_sentences(text)] if parts else [row])]
            if not keys.isdisjoint(own) or sought.find_matches_as_indexes(own[0]):
                self.held_out += 1
            elif words := task.words(row):
                self.words += len(words)
                yield row

    def _matched(self, words: list[str], matches: list[list[Span]]) -> Row:
        self.matches.update((" ".join(words[start:end]), kind) for spans in matches for kind, start, end in spans)
        row: Row = self.task.marked_row(words, [spans[0] for spans in matches]) | {ANNOTATED: []}
        return row | {ALTERNATIVES: as_records(span for spans in matches for span in spans[1:])}

    def report(self) -> Report:
        by_type = Counter[str]()
        for (_, kind), count in self.matches.items():
            by_type[kind] += count
        commonest = [{"name": name, "type": kind, "count": n} for (name, kind), n in self.matches.most_common(SHOWN)]
        sizes = {"rows": len(self.rows), "words": self.words, "held_out": self.held_out}
        return sizes | ({"matches": dict(by_type.most_common()), "commonest": commonest} if by_type else {})
