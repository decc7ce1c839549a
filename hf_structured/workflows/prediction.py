"""What `predict` and `evaluate` share: a saved model, run over the rows of a file."""

from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..formats.corpus import Corpus
from ..messages import check_count, unknown
from ..tasks import TASKS, task_named, trained_task
from ..tasks.predictor import Option, Predictor, Record
from .settings import typed


def known_options(without: str) -> dict[str, Option]:
    """The options of all tasks, but for those of one use."""
    options = (task.predictor.options for task in TASKS.values())
    return {name: option for some in options for name, option in some.items() if option.use != without}


def checked(options: dict[str, Any], without: str) -> dict[str, Any]:
    """The options that are set, typed as a recipe's keys are."""
    known, given = known_options(without), {}
    for name, value in options.items():
        if name not in known:
            raise unknown("option", name, known)
        if value is not None:
            given[name] = typed(name, value, known[name].type)
            if known[name].type is int:
                check_count(name, given[name])
    return given


def input_path(file: str | Path) -> Path:
    """Checked before the slow imports, so that a typing mistake is answered at once."""
    if not (path := Path(file).expanduser()).exists():
        raise FileNotFoundError(f"{file}: no such file.")
    return path


def open_predictor(model: str | Path, given: dict[str, Any]) -> Predictor:
    from ..tasks.loading import check_task, saved_config

    config = saved_config(model, {"revision": given.get("revision")})
    if (name := given.get("task") or trained_task(config)) is None:
        raise ValueError(f"{model} does not say what it was trained for. If it has a head, set --task.")
    check_task(model, config, task := task_named(name))
    for option in given.keys() - task.predictor.options.keys():
        owners = " and ".join(other.name for other in TASKS.values() if option in other.predictor.options)
        raise ValueError(f"--{option} is for {owners}, and {model} is a model for {task.name}")
    return task.predictor(task, config, given)


def run(predictor: Predictor, model: str | Path, corpus: Corpus, file: Path) -> list[Record]:
    """A record for each row, in the file's order."""
    pipe = _load(predictor, model)
    records: list[Record] = [{"line": line} for line in corpus.lines]
    results = predictor.records(pipe, corpus, file)
    for index, fields in tqdm(results, total=len(records), unit=" rows", disable=predictor.given.get("quiet", False)):
        records[index] |= fields
    return records


def _load(predictor: Predictor, model: str | Path) -> Any:
    import transformers

    from .pipeline import pipeline

    had_bars = transformers.logging.is_progress_bar_enabled()
    if predictor.given.get("quiet") or Path(model).expanduser().is_dir():  # only a download is worth a bar of its own
        transformers.logging.disable_progress_bar()
    try:
        pipe = pipeline(predictor.task.name, model, **predictor.options_for("load"))
    finally:
        if had_bars:
            transformers.logging.enable_progress_bar()
    for name in predictor.options_for("decode").keys() - set(pipe.model.decoding_options):
        raise ValueError(f"The decoder of {model} has no --{name}")
    return pipe
