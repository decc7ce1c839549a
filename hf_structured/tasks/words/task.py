"""What the tasks that label words share: raw text is split by the model's rule, and the gold is held to that."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...formats.corpus import Corpus
from ...formats.text.conventions import word_splitting
from ...formats.text.resplitting import MISSED, UNSPLIT, Row, split_anew
from ...formats.text.word_breaks import Convention
from ...messages import first_few
from ..base import Answer, Task
from ..counts import Counts
from .open_types import ANNOTATED, SomeTypes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WithMissed:
    """A gold answer, and the types of the further gold spans that the row's words cannot express."""

    answer: Answer
    labels: tuple[str, ...]


def whole_gold(row: Row, answer: Answer) -> Answer:
    """What a row's answer is scored against."""
    types, missed = row.get(ANNOTATED), row.get(MISSED)
    answer = missed["gold"] if missed else answer
    answer = answer if types is None else SomeTypes(answer, frozenset(types))
    if not missed:
        return answer
    return WithMissed(answer, tuple(label for label in missed["labels"] if types is None or label in types))


def report_missed(places: Sequence[str]) -> None:
    """`places` has one entry for each span."""
    if places:
        logger.warning(
            "Spans that start or end inside one of the model's words: %d, which count as missed (%s). "
            "If that is no slip, train with word_splitting set to characters.",
            len(places),
            first_few(list(dict.fromkeys(places))),
        )


class WordTask(Task):
    input_key, marks_spans = "tokens", True

    def reader_options(self, model_options: dict[str, Any]) -> dict[str, Any]:
        return {"split_as": model_options["word_splitting"]} if model_options.get("word_splitting") else {}

    def as_model_reads(self, splits: dict[str, Corpus], model: Any, options: dict[str, Any]) -> dict[str, Corpus]:
        if "train" not in splits or not any(UNSPLIT in row for corpus in splits.values() for row in corpus.rows):
            return splits
        from ...models.auto import HUB_OPTIONS
        from ..loading import saved_config

        known = options.get("word_splitting")
        if known is None and model is not None:
            config = saved_config(model, {key: options[key] for key in HUB_OPTIONS if key in options})
            known = (getattr(config, "structured", None) or {}).get("word_splitting")
        rule = word_splitting(splits["train"].rows, known)
        return {
            name: replace(corpus, rows=[split_anew(row, rule) for row in corpus.rows])
            for name, corpus in splits.items()
        }

    def as_predicted(self, corpus: Corpus, convention: Convention, file: Any) -> Corpus:
        """For `evaluate`: the raw texts in the words that `predict` finds, with only the gold that is in reach."""
        rows, places = [], list[str]()
        for index, given in enumerate(corpus.rows):
            row = split_anew(given, convention)
            if missed := row.get(MISSED):
                row[self.gold_key] = missed["gold"]
                places += [corpus.place(index, file)] * len(missed["labels"])
            rows.append(row)
        report_missed(places)
        return replace(corpus, rows=rows)

    def scored_rows(self, predicted: Sequence[Answer], gold: Sequence[Answer | None], scheme: str) -> list[Counts]:
        tallies = super().scored_rows(predicted, [g.answer if isinstance(g, WithMissed) else g for g in gold], scheme)
        for tally, answer in zip(tallies, (answer for answer in gold if answer is not None), strict=True):
            for label in answer.labels if isinstance(answer, WithMissed) else ():
                tally["wanted", label] += 1
                del tally["rows", "right"]
        return tallies
