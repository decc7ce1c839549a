"""What the commands share: a saved model, opened with their options and run over the rows of a file."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from ..formats.corpus import Corpus
from ..messages import check_count, check_known
from ..serving.folder import export_config
from ..tasks import TASKS, Task, check_task, task_named, trained_task
from ..tasks.inference.predictor import Examine, Option, Record
from .pipeline import pipeline
from .recipes.settings import typed

if TYPE_CHECKING:
    from transformers import Pipeline, PreTrainedConfig

    from ..models.head import Options
    from ..tasks.words.predictor import SpanPredictor

logger = logging.getLogger(__name__)


def known_options(without: str = "list") -> dict[str, Option]:
    """The options of all tasks, but for those of one use."""
    options = (task.predictor.options for task in TASKS.values())
    return {name: option for some in options for name, option in some.items() if option.use != without}


def checked(options: Options, without: str = "list") -> Options:
    """The options that are set, typed as a recipe's keys are."""
    known, given = known_options(without), {}
    check_known("option", options, known)
    for name, value in options.items():
        if value is not None:
            given[name] = typed(name, value, known[name].type)
            if known[name].type is int:
                check_count(name, given[name])
    return given


class SavedModel:
    """A checkpoint or an export. Only its config is read until `pipe` is used, so that mistakes are told at once."""

    def __init__(self, name: str | Path, given: Options) -> None:
        """`given` are `checked` options."""
        self.name, self.quiet = name, given.get("quiet", False)
        self.config: PreTrainedConfig = export_config(name)
        if self.config is None:
            from ..models.locating import saved_config

            self.config = saved_config(name, {"revision": given.get("revision")})
        task_name = given.get("task") or trained_task(self.config)
        if task_name is None:
            raise ValueError(f"{name} does not say what it was trained for. If it has a head, set --task.")
        task = task_named(task_name)
        self._check_task(task)
        if foreign := given.keys() - task.predictor.options.keys():
            option = min(foreign)
            owners = " and ".join(other.name for other in TASKS.values() if option in other.predictor.options)
            raise ValueError(f"--{option} is for {owners}, and {name} is a model for {task.name}")
        self.predictor = task.predictor(task, self.config, given)
        self.task = self.predictor.task

    def _check_task(self, task: Task) -> None:
        check_task(self.name, self.config, task)

    @cached_property
    def pipe(self) -> Pipeline:
        with without_bars(self.name, self.quiet):
            pipe = pipeline(self.task.name, self.name, **self.predictor.options_for("load"))
        if lacking := self.predictor.options_for("decode").keys() - set(getattr(pipe, "decoding_options", ())):
            raise ValueError(f"The decoder of {self.name} has no --{min(lacking)}")
        return pipe

    def read_gold(self, file: Path) -> Corpus:
        return whole_rows(self.task, self.predictor.read_gold(file), file)

    def progress_bar(self, corpus: Corpus, file: Path, total: int | None) -> tqdm:
        heading = f"{file.name} ({corpus.format})" if corpus.format else None
        return tqdm(desc=heading, total=total, unit=" rows", disable=self.quiet)

    def records(self, corpus: Corpus, file: Path, examine: Examine | None = None) -> list[Record]:
        """A record for each row, in the file's order, with what `examine` finds under `EXAMINED`."""
        self.predictor.examine = examine
        results = self.predictor.records(self.pipe, corpus, file)
        records: list[Record] = [{"line": line} for line in corpus.lines]
        with self.progress_bar(corpus, file, len(records)) as bar:
            for index, fields in results:
                records[index] |= fields
                bar.update()
        return records


class SavedSpanModel(SavedModel):
    """A tagger or a span model, for a `command` that takes no other."""

    predictor: SpanPredictor

    def __init__(self, name: str | Path, given: Options, command: str) -> None:
        self.command = command
        super().__init__(name, given)

    def _check_task(self, task: Task) -> None:
        super()._check_task(task)
        check_marks_spans(task, self.name, self.command)


def check_marks_spans(task: Task, model: str | Path, command: str) -> None:
    if not task.marks_spans:
        raise ValueError(f"{command} is for taggers and span models, and {model} is a model for {task.name}")


def whole_rows(task: Task, corpus: Corpus, file: Path) -> Corpus:
    """Those whose gold leaves nothing open."""
    kept = [index for index, answer in enumerate(task.gold_answers(corpus)) if answer is not None]
    if not kept:
        raise ValueError(f"There is nothing to score: every row of {file} is only partly labelled.")
    if len(kept) < len(corpus.rows):
        logger.warning("%d partly labelled rows are left out of the scores.", len(corpus.rows) - len(kept))
    return corpus.subset(kept)


@contextmanager
def without_bars(model: str | Path, quiet: bool) -> Iterator[None]:
    """While a model loads: only a download is worth a progress bar of its own."""
    if export_config(model):
        yield
        return
    import transformers

    had_bars = transformers.logging.is_progress_bar_enabled()
    if quiet or Path(model).expanduser().is_dir():
        transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            transformers.logging.enable_progress_bar()
