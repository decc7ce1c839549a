"""What a saved model tells of its training: whether it has learnt a file's rows, and with which settings."""

import os
from dataclasses import fields, replace
from pathlib import Path

from ..formats.corpus import Corpus, Record
from ..formats.io.files import is_url
from ..formats.splits import Sources
from ..tasks.analysis.trained_rows import TRAINED_ON, RowFilter, has_trained_on, row_filter
from .recipes.settings import SAVED_RECIPE, with_recipe

PLACES = {field.name for field in fields(Sources)} | {"output_dir", "resume_from_checkpoint"}  # of one run's files


def check_held_out(model: str | Path, config: object, corpus: Corpus, file: Path, advice: str) -> list[RowFilter]:
    """Refuse rows that the model has trained on. Returns the filters that it went by."""
    filters = (getattr(config, "structured", None) or {}).get(TRAINED_ON) or _filters_by_recipe(model)
    if has_trained_on(filters, _texts(corpus)):
        raise ValueError(f"{model} has trained on many or all of the rows of {file}. {advice}")
    return filters


def _texts(corpus: Corpus) -> list[str]:
    return ["".join(row["tokens"]) for row in corpus.rows]


def saved_settings(folder: Path) -> Record:
    return with_recipe(folder / SAVED_RECIPE, {}) if (folder / SAVED_RECIPE).is_file() else {}


def _filters_by_recipe(model: str | Path) -> list[RowFilter]:
    """A model of format 2 has no filter, but `train` left it a recipe. Its data is read again, if it is still there."""
    folder = Path(model).expanduser().resolve()
    if not (settings := saved_settings(folder)).keys() & {"train_file", "dataset_name"}:
        return []
    from .recipes.recipe import Recipe

    output, data = Path(settings.get("output_dir", "")), settings.get("data_dir", "")
    starts = [Path.cwd()]  # where `train` may have run, which its relative paths count from
    if output.parts and not output.is_absolute() and folder.parts[-len(output.parts) :] == output.parts:
        starts.insert(0, folder.parents[len(output.parts) - 1])
    for start in starts:
        located = data if is_url(data) else str(start / Path(data).expanduser())
        try:
            recipe = Recipe.from_settings(settings | {"data_dir": located})
            others = {f"{split}{kind}_file": None for split in ("validation", "test") for kind in ("", "_target")}
            recipe.sources = replace(recipe.sources, **others)
            return [row_filter(_texts(recipe.load_splits()["train"]))]
        except (OSError, ValueError):
            continue
    return []


def portable_recipe(folder: Path) -> Record:
    """The settings that trained the model, for the folds of a copy's audit: without its data, and any local path."""

    def is_local(value: object) -> bool:
        return isinstance(value, str) and (
            os.path.isabs(value) or value.startswith(("~", "./", "../")) or os.path.exists(value)
        )

    def portable(settings: Record) -> Record:
        left_out = PLACES | {"cache_dir", "card"}
        kept = {key: value for key, value in settings.items() if key not in left_out and not is_local(value)}
        return {key: portable(value) if isinstance(value, dict) else value for key, value in kept.items()}

    return portable(saved_settings(folder))
