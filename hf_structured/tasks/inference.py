"""Running a saved model: a task's `Predictor` takes a file's rows through a pipeline's batches to records.

It needs no torch.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ..formats.corpus import Corpus, Record, Row
from ..formats.readers.inputs import source_inputs
from ..formats.references import References
from ..formats.warnings import errors_at
from ..messages import check_count, check_known, first_few, logger
from ..models.by_length import batches_by_length
from .analysis.errors import Analysis, Mentions, lines_of, text_errors

if TYPE_CHECKING:
    from datasets import Features
    from transformers import Pipeline, PreTrainedConfig, PreTrainedTokenizerBase

    from ..models.head import Options
    from .base import Task

DEFAULT_BATCH_SIZE = 16
EXAMINED = "examined"
Examine = Callable[..., object]
"""(pipe, output, row) -> what a workflow wants to find in the row's record, under `EXAMINED`."""
TOKENS_PER_ROW = 512  # batches of longer rows hold fewer of them
BATCHES_AHEAD = 8  # how far a stream is read ahead, to sort it


def features_of(answer: object) -> Features:
    """Those of a column `prediction` of such answers."""
    import pyarrow
    from datasets import Features

    return Features.from_arrow_schema(pyarrow.table({"prediction": [answer]}).schema)


class Option(NamedTuple):
    """An argument of `predict` and `evaluate`, and their flag. An `int` is a count, and so at least 1."""

    use: str  # "input" or "gold": the reader's; "load", "decode" or "list": the pipeline's; "show"
    type: object
    help: str


class Predictor:
    """Knows only the config at first, so that a mistake in the options or the file is found before the weights load."""

    options: ClassVar[dict[str, Option]] = {
        "task": Option("show", str, "needed only if the checkpoint does not tell"),
        "tokenizer": Option("load", Any, "a Hub name or a folder, if the model has none"),
        "revision": Option("load", str, "a branch, tag or commit on the Hub"),
        "device": Option("load", Any, "such as cpu or cuda:1 (default: an accelerator if there is one)"),
        "batch_size": Option("load", int, f"inputs at once (default: {DEFAULT_BATCH_SIZE})"),
        "quiet": Option("show", bool, "show no progress bar"),
        "input_format": Option("input", str, "the file's format, if its content and ending do not tell"),
        "encoding": Option("input", str, "the file's text encoding (default: utf-8)"),
        "target_file": Option("gold", str, "the answers, in a file that is aligned line by line"),
    }
    formats: ClassVar[tuple[str, ...]] = ("jsonl", "json", "csv", "tsv", "txt")  # every task also has Parquet
    answer_key: ClassVar[str] = "prediction"  # of a record
    scheme = "plain"
    examine: Examine | None = None
    certainty: Any = None  # the `examine` for `uncertain_first`, where a record does not show all the model's doubts
    examined_for_errors: Any = None  # the `examine` that `errors` needs

    def __init__(self, task: Task, config: PreTrainedConfig, given: Options) -> None:
        self.task, self.config, self.given = task, config, given

    @classmethod
    def of_uses(cls, given: Options, *uses: str) -> Options:
        """The `given` options that have one of these uses, under the names that the reader or pipeline has for them."""
        found = {name: value for name, value in given.items() if cls.options[name].use in uses}
        return {"format" if name == "input_format" else name: value for name, value in found.items()}

    def options_for(self, *uses: str) -> Options:
        return self.of_uses(self.given, *uses)

    def read_inputs(self, file: Path) -> Iterable[Corpus]:
        """The rows, in pieces. `file` may also be a folder, a pattern, or "-" for standard input."""
        options, key = self.options_for("input"), self.task.input_key
        return source_inputs(file, source_column=options.pop(f"{key}_column", None), key=key, **options)

    def read_gold(self, file: Path, **options: Any) -> Corpus:
        """The rows, with their answers as they should be scored."""
        options = self.options_for("input", "gold") | options
        return self.task.read_file(file, target_path=options.pop("target_file", None), **options)

    def check_labels(self, file: Path, found: set[str], known: set[str]) -> None:
        missing = first_few(sorted(found - known))
        if found and not found & known:
            raise ValueError(
                f"The model knows none of the labels in {file} ({missing}). It has {first_few(sorted(known))}."
            )
        if missing:
            logger.warning("The model cannot predict %s, so these count as missed.", missing)

    def records(self, pipe: Pipeline, corpus: Corpus, file: Path) -> Iterator[tuple[int, Record]]:
        """Each row's index and record, in any order, from a pipeline with `Batching`."""
        encoded = []
        for index, row in enumerate(corpus.rows):
            with errors_at(corpus.place(index, file)):
                encoded.append(self.encode(pipe, row))
        outputs = pipe.outputs(encoded, **pipe._forward_params)
        return ((index, self._examined(pipe, output, corpus.rows[index])) for index, output in outputs)

    def _examined(self, pipe: Pipeline, output: Any, row: Row) -> Record:
        record = self.record(pipe, output, row)
        return record if self.examine is None else record | {EXAMINED: self.examine(pipe, output, row)}

    def encode(self, pipe: Pipeline, row: Row) -> Encoded:
        return pipe.preprocess(row[self.task.input_key])

    def record(self, pipe: Pipeline, output: Any, row: Row) -> Record:
        return {self.task.input_key: row[self.task.input_key], **pipe.postprocess(output)}

    # For `serve`.

    def check_options(self) -> None:
        """Refuse those that name something the model lacks, where no gold file could have it."""

    def answers(self, pipe: Pipeline, inputs: list[Any], **options: object) -> list[object]:
        return list(pipe(iter(inputs), **options))  # a list of texts could pass for one text's words

    def reply(self, answer: object) -> object:
        """To a request with one input, given its answer in a list of inputs. The Hub's replies are lists."""
        return answer if isinstance(answer, list) or self.task.marks_spans else [answer]

    # For the report of `evaluate`.

    def mentions_in(self, file: Path) -> Mentions:
        raise ValueError("train_file is for models that mark spans: it tells which mentions they have seen")

    def errors(self, pipe: Pipeline, records: list[Record], corpus: Corpus, seen: Mentions | None) -> Analysis:
        """By default, the answers are set against the gold as texts."""
        gold = [one if isinstance(one, list | References) else [one] for one in self.task.gold_answers(corpus)]
        sources = [" ".join(self.task.words(row)) for row in corpus.rows]
        outputs = [str(record[self.answer_key]) for record in records]
        return text_errors(lines_of(corpus), sources, outputs, [[*map(str, texts)] for texts in gold])


@dataclass
class Encoded:
    """One input, and the model's features for it; None if there is nothing to read."""

    source: Any
    features: Row | None

    def __len__(self) -> int:
        return len(self.features["input_ids"]) if self.features else 0


def _is_dataset(inputs: object) -> bool:
    data = sys.modules.get("torch.utils.data")  # whoever holds a Dataset has imported it
    return data is not None and isinstance(inputs, data.Dataset)


class Batching:
    """A subclass writes `preprocess` and `postprocess`, which take one input each, and `_forward` for a list.

    As it stands it runs an export. `BatchedPipeline` makes it a Transformers `Pipeline`, whose names it has.
    """

    reading_options: ClassVar[tuple[str, ...]] = ()  # of `preprocess`
    writing_options: ClassVar[tuple[str, ...]] = ()  # of `postprocess`
    most_padding: ClassVar[float] = 0.2  # of a row in a batch: on a CPU, padding takes as long as text
    call_tokens: ClassVar[int] = 16  # and one more batch as long as so many tokens, so short rows may have more

    preprocess: Callable[..., Encoded]
    _forward: Callable[..., Sequence[object]]
    postprocess: Callable[..., Any]
    sample_answer: Callable[[Options], object]  # with every field that an answer may have under these options

    def __init__(self, model: Any, tokenizer: PreTrainedTokenizerBase, task: str, **options: Any) -> None:
        self.model, self.tokenizer, self.task, self.pad_id = model, tokenizer, task, tokenizer.pad_token_id
        self._batch_size = options.pop("batch_size", None)
        self._preprocess_params, self._forward_params, self._postprocess_params = self._sanitize_parameters(**options)

    def forward(self, rows: Sequence[Encoded], **decoding: object) -> Sequence[object]:
        return self._forward(rows, **decoding)

    def save_pretrained(self, save_directory: str | Path) -> None:
        self.model.save_pretrained(save_directory)  # an export's folder holds its tokenizer

    @property
    def decoding_options(self) -> tuple[str, ...]:
        return ()

    def _sanitize_parameters(self, **options: object) -> tuple[Options, ...]:
        stages = self.reading_options, self.decoding_options, self.writing_options
        known = [name for stage in stages for name in stage]
        check_known(f"{self.task} option", options, [*known, "batch_size"])
        return tuple({name: options[name] for name in stage if name in options} for stage in stages)

    def output_features(self) -> Features:
        """Those of a column `prediction` that holds the answers to a list of inputs, under the default options."""
        return features_of(self.sample_answer(self._forward_params | self._postprocess_params))

    def _is_one_input(self, inputs: object, **reading: Any) -> bool:
        return isinstance(inputs, str | bytes | Mapping) or not (isinstance(inputs, Iterable) or _is_dataset(inputs))

    def __call__(
        self, inputs: Any, *, batch_size: int | None = None, num_workers: int | None = None, **options: object
    ) -> Any:
        """One input gives its result and a list gives a list. A generator or a torch `Dataset` is read lazily."""
        defaults = self._preprocess_params, self._forward_params, self._postprocess_params
        stages = [old | new for old, new in zip(defaults, self._sanitize_parameters(**options), strict=True)]
        if self._is_one_input(inputs, **stages[0]):
            return self.run_single(inputs, *stages)
        if isinstance(inputs, Iterator) or _is_dataset(inputs):
            return self._stream(inputs, batch_size, *stages)
        return self._run(list(inputs), 0, batch_size, *stages)

    def run_single(self, inputs: object, reading: Options, decoding: Options, writing: Options) -> Any:
        ((_, output),) = self.outputs([self.preprocess(inputs, **reading)], **decoding)
        return self.postprocess(output, **writing)

    def _stream(self, inputs: Any, batch_size: int | None, *stages: Options) -> Iterator[object]:
        items = iter(inputs) if isinstance(inputs, Iterable) else (inputs[i] for i in range(len(inputs)))
        done = 0
        while some := list(islice(items, BATCHES_AHEAD * self._rows_at_once(batch_size))):
            yield from self._run(some, done, batch_size, *stages)
            done += len(some)

    def _run(self, inputs: list[object], first: int, batch_size: int | None, *stages: Options) -> list[object]:
        reading, decoding, writing = stages
        rows = []
        for number, item in enumerate(inputs, first):
            with errors_at(f"Input {number}"):
                rows.append(self.preprocess(item, **reading))
        results: list[object] = [None] * len(rows)
        for index, output in self.outputs(rows, batch_size, **decoding):
            results[index] = self.postprocess(output, **writing)
        return results

    def _rows_at_once(self, batch_size: int | None) -> int:
        size = self._batch_size if batch_size is None else batch_size
        size = DEFAULT_BATCH_SIZE if size is None else size
        check_count("batch_size", size)
        return size

    def is_read_alone(self, row: Encoded, batch_size: int) -> bool:
        return False

    def outputs(
        self, rows: Sequence[Encoded], batch_size: int | None = None, **decoding: object
    ) -> Iterator[tuple[int, Any]]:
        """Each row's index and what `postprocess` takes for it."""
        size = self._rows_at_once(batch_size)
        filled = [index for index, row in enumerate(rows) if len(row)]
        room = size * TOKENS_PER_ROW
        lengths = [room if self.is_read_alone(rows[index], size) else len(rows[index]) for index in filled]
        for places in batches_by_length([n + self.call_tokens for n in lengths], size, room, self.most_padding):
            batch = [filled[place] for place in places]
            results = self.forward([rows[index] for index in batch], **decoding)
            yield from ((index, (rows[index].source, result)) for index, result in zip(batch, results, strict=True))
        yield from ((index, (row.source, None)) for index, row in enumerate(rows) if not len(row))
