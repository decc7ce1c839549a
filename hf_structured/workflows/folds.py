"""Models that each leave a part of a file out of their training, so that every row has a judge that never saw it."""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import metadata_load

from ..formats.corpus import Corpus
from ..formats.io.staging import replacing
from ..messages import check_count, check_known, logger
from ..models.head import Options
from ..models.locating import find_file, saved_config
from ..serving.folder import export_config
from ..tasks import task_named, trained_task
from ..tasks.words.open_types import ANNOTATED
from ..training.callbacks.progress import quiet_transformers
from ..training.run import fingerprints
from .recipes.recipe import Recipe, with_weights
from .recipes.settings import digest, typed, with_recipe
from .saved_model import SavedSpanModel, check_marks_spans, whole_rows
from .training_data import PLACES, check_held_out, saved_settings
from .trials import Trial

MODEL = "model_name_or_path"
# They name other data or other folders, or need validation data.
_NOT_INHERITED = PLACES | {ANNOTATED, "hub_model_id"}
_NOT_INHERITED |= {"validation_split", "early_stopping_patience", "metric_for_best_model"}


def _start(model: str | Path, hub: Options, later: tuple[Path, ...] = ()) -> Options:
    """The settings that name where the trainings that led to `model` began: one that our trainer has not trained."""
    config, folder = saved_config(model, hub), Path(model).expanduser().resolve()
    if "training" not in (getattr(config, "structured", None) or {}):
        if trained_task(config):
            logger.warning("The folds start from %s. If it has trained on these rows, give --%s.", model, MODEL)
        return {MODEL: str(model)} | ({"model_kwargs": hub} if hub else {})
    card = find_file(model, "README.md", hub)
    base = saved_settings(folder).get(MODEL) or (card and (metadata_load(card) or {}).get("base_model"))
    if not isinstance(base, str) or folder in later:
        raise ValueError(
            f"{model} may have trained on these rows, and does not say what it started from. "
            f"Give the encoder that the folds start from as --{MODEL}."
        )
    return _start(base, {}, (*later, folder))


def _parts(corpus: Corpus, count: int, file: Path) -> list[list[int]]:
    """The rows of each fold. A repeated row stays with its copies, or its judge would have seen it."""
    rows = [tuple(row["tokens"]) for row in corpus.rows]
    texts = list(dict.fromkeys(rows))
    if count > len(texts):
        raise ValueError(f"{file} has {len(texts)} different rows, too few for {count} folds")
    random.Random(0).shuffle(texts)
    fold_of = {text: number % count for number, text in enumerate(texts)}
    return [[index for index, text in enumerate(rows) if fold_of[text] == fold] for fold in range(count)]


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
        merged = {} if recipe else saved_settings(Path(model).expanduser())
        merged |= own if MODEL in own else _start(model, hub) | own
        task = task_named(given.get("task") or merged.get("task") or trained_task(saved_config(model, hub)) or "ner")
        check_marks_spans(task, model, "audit")
        self.folder = settings.get("output_dir")
        self.settings = {key: value for key, value in merged.items() if key not in _NOT_INHERITED}
        trained_with = {"tokenizer", *task.auto_class.option_defaults()}
        self.settings |= {key: value for key, value in given.items() if key in trained_with}
        self.recipe = Recipe.from_settings(self.settings | {"task": task.name})
        self.given = {key: value for key, value in given.items() if key not in ("revision", "tokenizer")}
        check_known(f"option for {task.name}:", given, task.predictor.options)

        # The rows as the folds' models will read them. The model's own file may have had other columns.
        reading = (self.recipe.reader_options if recipe else {}) | task.predictor.of_uses(given, "input", "gold")
        reading |= task.reader_options(self.recipe.model_options)
        splits = {"train": task.read_file(file, target_path=reading.pop("target_file", None), **reading)}
        splits = task.as_model_reads(splits, self.recipe.model_name_or_path, self.recipe.model_options)
        self.corpus = whole_rows(task, with_weights(splits["train"], file), file)
        if MODEL in own:
            advice = f"Give as --{MODEL} an encoder that has not."
            check_held_out(own[MODEL], saved_config(own[MODEL], self.recipe.hub_options), self.corpus, file, advice)
        self.parts = _parts(self.corpus, count, file)

    def trained(self) -> Iterator[tuple[SavedSpanModel, list[int]]]:
        """Each fold's model and the rows that it left out. Those in `output_dir` are used again."""
        start = Path(self.recipe.model_name_or_path or "").expanduser()  # a folder's weights may have changed
        key = digest([self.settings, self.corpus.rows, start.is_dir() and fingerprints.of_model(str(start))])
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(self.folder or scratch).expanduser() / f"folds-{key}"
            root.mkdir(parents=True, exist_ok=True)
            for number, held in enumerate(self.parts, 1):
                if not (folder := root / f"{number}-of-{len(self.parts)}").exists():
                    with replacing(folder) as draft, quiet_transformers():
                        self._train(draft, held)
                yield SavedSpanModel(folder, self.given, "audit"), held

    def _train(self, folder: Path, held: list[int]) -> None:
        if not (quiet := self.given.get("quiet")):
            print(f"Training fold {folder.name}", file=sys.stderr)
        kept = sorted(set(range(len(self.corpus.rows))) - set(held))
        splits = {"train": self.corpus.subset(kept), "left out": self.corpus.subset(held)}  # both give labels
        trial = Trial.of(self.recipe, splits, folder, **({"disable_tqdm": True} if quiet else {}))
        trial.finish()
        trial.save_model()
