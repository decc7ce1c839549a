"""What the tasks that label words share, with their part in `predict`, `evaluate`, `calibrate` and `audit`.

Raw text is split by the model's rule, and the gold is held to that.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...formats.corpus import Corpus, Row
from ...formats.readers.inputs import token_inputs
from ...formats.schemes import Span, write_tags
from ...formats.text.conventions import word_splitting
from ...formats.text.resplitting import MISSED, UNSPLIT, split_anew
from ...formats.text.word_breaks import Convention
from ...formats.text.words import Words, join_words, split_text
from ...formats.trees import as_records
from ...messages import check_known, first_few, logger
from ...models.words import WordEncoder, word_position
from ..analysis.calibration import Calibration, Evidence, SpanPosterior
from ..analysis.errors import THRESHOLDS, Analysis, Mentions, lines_of, span_errors
from ..analysis.findings import input_fit
from ..analysis.suspects import Dispute, disputes
from ..base import Answer, Report, Task
from ..counts import Counts, check_sizes
from ..inference import EXAMINED, Option, Predictor, Record
from .documents import CONTEXT_WORDS, has_neighbours, measure_rows, pieces, with_neighbours
from .open_types import ANNOTATED

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase

    from ...models.head import Head, Options
    from .pipeline import EncodedText, WordPipeline

    Pipe = WordPipeline[SpanPosterior]
    Output = tuple[Words, SpanPosterior | None]

_SURVEYED_ROWS = 200_000
SENTENCE_SIZE = {"sentences": 1, "most_sentences": 1, "most_words": 100}


@dataclass(frozen=True)
class Gold:
    """A gold answer that is not scored as it stands."""

    answer: Answer
    types: frozenset[str] | None = None  # it is whole for only these, and so is scored on them alone
    missed: tuple[str, ...] = ()  # the types of the further gold spans that the row's words cannot express


def whole_gold(row: Row, answer: Answer) -> Answer:
    """What a row's answer is scored against."""
    types = None if row.get(ANNOTATED) is None else frozenset(row[ANNOTATED])
    if missed := row.get(MISSED):
        return Gold(missed["gold"], types, tuple(kind for kind in missed["labels"] if types is None or kind in types))
    return answer if types is None else Gold(answer, types)


def report_missed(places: Sequence[str]) -> None:
    """`places` has one entry for each span."""
    if places:
        logger.warning(
            "Spans that start or end inside one of the model's words: %d, which count as missed (%s). "
            "If that is no slip, train with word_splitting set to characters.",
            len(places),
            first_few(list(dict.fromkeys(places))),
        )


def _known_splitting(model: str | None, options: Options) -> Convention:
    from ...models.locating import HUB_OPTIONS, saved_config

    if options.get("word_splitting") is not None or model is None:
        return options.get("word_splitting")
    config = saved_config(model, {key: options[key] for key in HUB_OPTIONS if key in options})
    return (getattr(config, "structured", None) or {}).get("word_splitting")


class WordTask(Task):
    input_key = "tokens"
    marks_spans = True

    def reader_options(self, model_options: Options) -> Options:
        return {"split_as": model_options["word_splitting"]} if model_options.get("word_splitting") else {}

    def as_model_reads(self, splits: dict[str, Corpus], model: str | None, options: Options) -> dict[str, Corpus]:
        if "train" not in splits or not any(UNSPLIT in row for corpus in splits.values() for row in corpus.rows):
            return splits
        rule = word_splitting(splits["train"].rows, _known_splitting(model, options))
        return {
            name: replace(corpus, rows=[split_anew(row, rule) for row in corpus.rows])
            for name, corpus in splits.items()
        }

    def split_like(self, rows: Iterable[Row], gold: list[Row], model: str | None, options: Options) -> Iterator[Row]:
        """Unlabelled rows in words like the `gold` rows', cut where longer than any of these, each with its `text`."""
        rule, size = word_splitting(gold, _known_splitting(model, options)), measure_rows(gold) or SENTENCE_SIZE
        for row in rows:
            is_raw = "text" in row and "offsets" not in row
            words = split_text(row["text"], rule) if is_raw else join_words(row["tokens"])
            tokens, weight = words.tokens, {"weight": row["weight"]} if "weight" in row else {}
            for start, end in pieces(words, size, is_row=True) if tokens else ():
                text = words.text[words.offsets[start][0] : words.offsets[end - 1][1]]
                yield {"tokens": tokens[start:end], "text": text, **weight}

    def marked_row(self, words: list[str], spans: list[Span]) -> Row:
        gold = write_tags(spans, len(words), "IOB2") if self.gold_key == "tags" else as_records(spans)
        return {"tokens": words, self.gold_key: gold}

    def record_conventions(self, model: Head, tokenizer: PreTrainedTokenizerBase, rows: Iterable[Row]) -> None:
        options, first = model.options, list(islice(rows, _SURVEYED_ROWS))
        options["word_position"] = word_position(tokenizer, first, options["word_position"])
        options["word_splitting"] = rule = word_splitting(first, options["word_splitting"], model.labels)
        options["row_size"] = measure_rows(split_anew(row, rule, model.labels) for row in first) or options["row_size"]
        if options["context_words"] is None and has_neighbours(first):
            options["context_words"] = CONTEXT_WORDS

    def check_fit(self, corpus: Corpus, model: Head, tokenizer: PreTrainedTokenizerBase) -> Report:
        rows, encoder = [row["tokens"] for row in corpus.rows], WordEncoder(tokenizer)
        lengths = [len(encoder(words)["input_ids"]) for words in rows]
        return input_fit(corpus, rows, tokenizer, lengths, model.window, "which are read in overlapping windows")

    def as_predicted(self, corpus: Corpus, convention: Convention, file: Path) -> Corpus:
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

    def only_types(self, answer: Answer, types: Collection[str]) -> Answer:
        raise NotImplementedError

    def scored_rows(self, predicted: Sequence[Answer], gold: Sequence[Answer | None], scheme: str) -> list[Counts]:
        check_sizes(predicted, gold)
        found, wanted = [], []
        for answer, one in zip(predicted, gold, strict=True):
            one = one if isinstance(one, Gold) else Gold(one)
            found.append(answer if one.types is None else self.only_types(answer, one.types))
            wanted.append(one.answer if one.types is None else self.only_types(one.answer, one.types))
        rows = super().scored_rows(found, wanted, scheme)
        for counts, one in zip(rows, (one for one in gold if one is not None), strict=True):
            for label in one.missed if isinstance(one, Gold) else ():
                counts["wanted", label] += 1
                del counts["rows", "right"]
        return rows


class WordPredictor(Predictor):
    """Its pipeline is a `WordPipeline`."""

    options = Predictor.options | {
        "threshold": Option("decode", float | bool, "choose spans by their scores: lower finds more; off: the best"),
        "token_column": Option("input", int | str, "the words or the text, by name or counted from 1"),
        "tag_column": Option("gold", int | str, "the tags or the character spans"),
        "sentence_column": Option("input", int | str, "the sentence ids, where each row is a word"),
        "tag_names": Option("gold", list[str] | dict | str, "numbered tags' names, as in O,B-PER,I-PER, or a file"),
        "offsets": Option("gold", str, "what spans count: characters, utf-16 or words"),
        "span_ends": Option("gold", str, "excluded or included: whether a span's end is part of it"),
        "span_fields": Option("gold", dict, "the names of a span's fields, as in '{start: from, end: to}'"),
        "gaps": Option("gold", str, "split or fill: how to read a span with a gap in it"),
        "word_splitting": Option("load", str, "treebank, punctuation, spaces or characters (default: as in training)"),
        "window": Option("load", int, "tokens that the backbone reads at once"),
        "split_sentences": Option("decode", bool, "read sentence by sentence (default: as the training rows were)"),
        "ignore_labels": Option("decode", list[str], "entity types that count as O, as in MISC,DATE"),
        "top_k": Option("list", int, "also list this many best taggings (JSON only)"),
    }
    task: WordTask
    types: set[str]  # those of the model

    def __init__(self, task: WordTask, config: PreTrainedConfig, given: Options) -> None:
        super().__init__(task, config, given)
        self.labels = [str(config.id2label[index]) for index in range(len(config.id2label))]
        self.saved = getattr(config, "structured", None) or {}
        self.ignored = given.get("ignore_labels", [])  # types that are left out on both sides

    def drop_ignored(self, corpus: Corpus, file: Path) -> set[str]:
        """Take the ignored types out of the gold rows. Returns all the types that they had."""
        raise NotImplementedError

    def answer_fields(self, pipe: Any, output: Any, row: Record) -> Record:
        """What a record holds of the model's one answer."""
        raise NotImplementedError

    def reader_options(self) -> Options:
        """Gold texts are split into words as the model's inputs are."""
        saved = self.saved
        if saved.get("format_version") == 1:  # no export is, so torch may be imported
            saved = self.task.auto_class.heads[0].upgraded(saved)
        splitting = self.given.get("word_splitting") or saved.get("word_splitting") or "treebank"
        return self.task.reader_options({"scheme": self.scheme, "word_splitting": splitting})

    def check_options(self) -> None:
        check_known("type in ignore_labels", self.ignored, sorted(self.types))

    def read_inputs(self, file: Path) -> Iterable[Corpus]:
        self.check_options()
        return token_inputs(file, **self.options_for("input"))

    def read_gold(self, file: Path, **options: object) -> Corpus:
        corpus = super().read_gold(file, **options, **self.reader_options())
        found = self.drop_ignored(corpus, file)
        check_known("type in ignore_labels", self.ignored, sorted(self.types | found))
        self.check_labels(file, found - {"O", *self.ignored}, self.types)
        return self.task.as_predicted(corpus, self.reader_options()["split_as"], file)

    def records(self, pipe: Pipe, corpus: Corpus, file: Path) -> Iterator[tuple[int, Record]]:
        if count := pipe.model.options.get("context_words"):
            corpus = replace(corpus, rows=with_neighbours(corpus.rows, count))
        return super().records(pipe, corpus, file)

    def encode(self, pipe: Pipe, row: Record) -> EncodedText:
        text = Words(row["text"], row["offsets"]) if "offsets" in row else row["text" if "text" in row else "tokens"]
        return pipe.preprocess(text, is_split_into_words=not isinstance(text, str), row=row, **pipe._preprocess_params)

    def record(self, pipe: Pipe, output: Output, row: Record) -> Record:
        words = output[0]
        record = {"text": words.text, "tokens": words.tokens, **self.answer_fields(pipe, output, row)}
        if top_k := self.options_for("list"):
            record["top_k"] = pipe.postprocess(output, ignore_labels=self.ignored, **top_k)
        return record

    def gold_spans(self, row: Record) -> list[Span]:
        """Of a row from `read_gold`."""
        scheme = "plain" if self.scheme == "plain" else "IOB2"
        return [span for span in self.task.spans_of(row[self.task.gold_key], scheme) if span.label not in self.ignored]

    def _found(self, pipe: Pipe, output: Output, row: Record, threshold: float | None) -> dict[Span, float]:
        return {} if output[1] is None else pipe.chosen_spans(output[1], len(row["tokens"]), threshold, self.ignored)

    def evidence(self, pipe: Pipe, output: Output, row: Record, least_threshold: float = 0.0) -> Evidence:
        """A gold span that the model's words cannot express counts as missed: it lies before the row."""
        likely = {}
        if output[1] is not None and not pipe.why_no_threshold:
            floor = Calibration.of(pipe.model).floor(least_threshold)
            likely = {span: p for span, p in output[1].likely_spans(floor).items() if span.label not in self.ignored}
        lost = [Span(label, -1, 0) for label in (row.get(MISSED) or {}).get("labels", ()) if label not in self.ignored]
        found = self._found(pipe, output, row, self.given.get("threshold"))
        return Evidence(row["tokens"], self.gold_spans(row) + lost, found, likely, pipe.best_set)

    def disputes(self, pipe: Pipe, output: Output, row: Record) -> list[Dispute]:
        """Spans of a type that the model lacks are not judged, and neither is a prediction that overlaps one."""
        gold, found = self.gold_spans(row), self._found(pipe, output, row, False)
        foreign = {word for span in gold if span.label not in self.types for word in range(span.start, span.end)}
        if foreign and self.scheme == "plain":
            gold = [mine if mine.start not in foreign else its for mine, its in zip(gold, found, strict=True)]
        elif foreign:
            gold = [span for span in gold if span.label in self.types]
            found = {span: p for span, p in found.items() if foreign.isdisjoint(range(span.start, span.end))}
        return [] if output[1] is None else disputes(output[1], gold, found)

    def examined_for_errors(self, pipe: Pipe, output: Output, row: Record) -> Evidence:
        return self.evidence(pipe, output, row, THRESHOLDS[0])

    def mentions_in(self, file: Path) -> Mentions:
        """The file is read with the options of the gold one, but for its `target_file`."""
        reading = self.reader_options()
        corpus = self.task.as_predicted(super().read_gold(file, target_file=None, **reading), reading["split_as"], file)
        return {tuple(row["tokens"][start:end]) for row in corpus.rows for _, start, end in self.gold_spans(row)}

    def errors(self, pipe: Pipe, records: list[Record], corpus: Corpus, seen: Mentions | None) -> Analysis:
        rows = [record[EXAMINED] for record in records]
        return span_errors(lines_of(corpus), rows, Calibration.of(pipe.model), seen, self.scheme == "plain")
