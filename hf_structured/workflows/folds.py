"""Models that each leave a part of a file out of their training, so that every row has a judge that never saw it."""

import contextlib
import io
import logging
import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from huggingface_hub import metadata_load

from ..formats.corpus import Corpus
from ..messages import check_count, check_known
from ..models.head import Options
from ..models.locating import find_file, saved_config
from ..serving.folder import export_config
from ..tasks import TASKS, task_named, trained_task
from ..tasks.words.open_types import ANNOTATED
from ..training.callbacks.progress import Progress
from ..training.run import fingerprints
from .quiet import quiet_transformers
from .recipes.recipe import Recipe
from .recipes.settings import digest, typed, with_recipe
from .saved_model import SavedSpanModel, check_marks_spans, whole_rows
from .train import UNATTENDED, build_trainer
from .training_data import PLACES, check_held_out, saved_settings

logger = logging.getLogger(__name__)

MODEL = "model_name_or_path"
_DONE = "done"
# They name other data or other folders, or need validation data.
_NOT_INHERITED = PLACES | {ANNOTATED, "hub_model_id"}
_NOT_INHERITED |= {"validation_split", "early_stopping_patience", "metric_for_best_model"}


def _origin(model: str | Path, hub: Options, needs_start: bool, later: tuple[Path, ...] = ()) -> Options:
    """The settings that trained `model`, starting from a model that our trainer has not trained."""
    config, later = saved_config(model, hub), (*later, Path(model).expanduser().resolve())
    if "training" not in (getattr(config, "structured", None) or {}):
        if needs_start and trained_task(config):
            logger.warning("The folds start from %s. If it has trained on these rows, give --%s.", model, MODEL)
        return {MODEL: str(model)} | ({"model_kwargs": hub} if hub else {})
    settings = saved_settings(Path(model).expanduser())
    if not needs_start:
        return settings
    card = None if MODEL in settings else find_file(model, "README.md", hub)
    start = settings.get(MODEL) or (card and (metadata_load(card) or {}).get("base_model"))
    if not isinstance(start, str) or Path(start).resolve() in later:
        raise ValueError(
            f"{model} may have trained on these rows, and does not say what it started from. "
            f"Give the encoder that the folds start from as --{MODEL}."
        )
    return settings | {MODEL: _origin(start, {}, needs_start, later)[MODEL]}


def _parts(corpus: Corpus, count: int, file: Path) -> list[list[int]]:
    """The rows of each fold. A repeated row stays with its copies, or its judge would have seen it."""
    texts = list(dict.fromkeys(tuple(row["tokens"]) for row in corpus.rows))
    if count > len(texts):
        raise ValueError(f"{file} has {len(texts)} different rows, too few for {count} folds")
    random.Random(0).shuffle(texts)
    fold_of = {text: number % count for number, text in enumerate(texts)}
    parts: list[list[int]] = [[] for _ in range(count)]
    for index, row in enumerate(corpus.rows):
        parts[fold_of[tuple(row["tokens"])]].append(index)
    return parts


class Folds:
    def __init__(
        self, model: str | Path, file: Path, count: int, given: Options, recipe: str | Path | None, settings: Options
    ) -> None:
        """`given` are the options of the prediction, and `settings` those of the training."""
        count = typed("folds", count, int)
        check_count("folds", count, least=2)
        if foreign := settings.keys() & (_NOT_INHERITED - {"output_dir"}):
            raise ValueError(f"The folds train on the audited file alone, and take no {min(foreign)}")
        if export_config(model):
            raise ValueError(f"{model} is an export, which cannot train. For folds, name the model that it came from.")
        hub = {"revision": given["revision"]} if "revision" in given else {}
        own = with_recipe(recipe, settings)
        inherited = _origin(model, hub, needs_start=MODEL not in own)
        merged = (inherited if recipe is None else {MODEL: inherited.get(MODEL)}) | own
        name = given.get("task") or merged.get("task") or trained_task(saved_config(model, hub))
        task = task_named(name) if name else next(task for task in TASKS.values() if task.marks_spans)
        check_marks_spans(task, model, "audit")
        self.folder = settings.get("output_dir")
        self.settings = {key: value for key, value in merged.items() if key not in _NOT_INHERITED}
        trained_with = {"tokenizer", *task.auto_class.option_defaults()}
        self.settings |= {key: value for key, value in given.items() if key in trained_with}
        self.recipe = Recipe.from_settings(self.settings | {"task": task.name})
        self.given = {key: value for key, value in given.items() if key not in ("revision", "tokenizer")}
        check_known(f"option for {task.name}:", given, task.predictor.options)

        self.corpus = self._read(file, self.recipe.reader_options if recipe else {})
        if MODEL in own:
            advice = f"Give as --{MODEL} an encoder that has not."
            check_held_out(own[MODEL], saved_config(own[MODEL], self.recipe.hub_options), self.corpus, file, advice)
        self.parts = _parts(self.corpus, count, file)

    def _read(self, file: Path, reader_options: Options) -> Corpus:
        """The rows as the folds' models will read them."""
        task, model_options = self.recipe.task, self.recipe.model_options
        options = reader_options | task.predictor.of_uses(self.given, "input", "gold")
        options |= task.reader_options(model_options)
        splits = {"train": task.read_file(file, target_path=options.pop("target_file", None), **options)}
        splits = task.as_model_reads(splits, str(self.recipe.model_name_or_path), model_options)
        return whole_rows(task, splits["train"], file)

    def trained(self) -> Iterator[tuple[SavedSpanModel, list[int]]]:
        """Each fold's model and the rows that it left out. Those in `output_dir` are used again."""
        progress = io.StringIO() if self.given.get("quiet") else sys.stderr
        start = Path(self.recipe.model_name_or_path or "").expanduser()  # a folder's weights may have changed
        key = digest([self.settings, self.corpus.rows, start.is_dir() and fingerprints.of_model(str(start))])
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(self.folder or scratch).expanduser() / f"folds-{key}"
            for number, held in enumerate(self.parts, 1):
                folder = root / f"{number}-of-{len(self.parts)}"
                if not (folder / _DONE).exists():
                    with contextlib.redirect_stdout(progress), quiet_transformers():  # stdout is for the results
                        self._train(folder, held, f"Fold {number} of {len(self.parts)}")
                yield SavedSpanModel(folder, self.given, "audit"), held

    def _train(self, folder: Path, held: list[int], heading: str) -> None:
        kept = sorted(set(range(len(self.corpus.rows))) - set(held))
        splits = {"train": self.corpus.subset(kept), "left out": self.corpus.subset(held)}  # both give labels
        options = self.recipe.training_options | UNATTENDED | {"output_dir": str(folder), "overwrite_output_dir": True}
        options |= {"disable_tqdm": True} if self.given.get("quiet") else {}
        trainer = build_trainer(replace(self.recipe, training_options=options), splits)
        if trainer.args.world_size > 1:
            raise ValueError("audit runs in one process")
        with Progress(trainer).shown_under(heading):
            trainer.train()
        trainer.save_model()
        (folder / _DONE).touch()
