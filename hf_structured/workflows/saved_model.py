"""What `predict` and `evaluate` share: a saved model, run over the rows of a file."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..formats.corpus import Corpus
from ..formats.io.files import STANDARD_INPUT, matching
from ..formats.registry import read_paths
from ..messages import check_count, unknown
from ..serving.folder import export_config
from ..tasks import TASKS, Task, check_task, task_named, trained_task
from ..tasks.inference.predictor import Option, Predictor, Record
from .pipeline import pipeline
from .recipes.settings import SAVED_RECIPE, typed

logger = logging.getLogger(__name__)

_MODEL_KEYS = ("model", "tokenizer", "model_name_or_path")
_MODEL_FILES = (
    *("*config.json", "*.safetensors*", "*.bin", "*.bin.index.json", "*.onnx*", "*.py", "*.pt", "*.pth"),
    *("tokenizer*.json", "*_tokens*.json", "vocab.*", "merges.txt", "*.model", "*.spm", "*.jinja"),
    *("README.md", "trainer_state.json", "training_plan.json", SAVED_RECIPE),
)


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
    if not all(Path(name).expanduser().exists() for name in matching(file)):
        raise FileNotFoundError(f"{file}: no such file.")
    return Path(file).expanduser()


def _model_files(model: str | Path) -> Iterator[Path]:
    """Not all in its folder, which is a good place for its predictions. An adapter's base model counts."""
    folder = Path(model).expanduser()
    folders = [folder]
    with suppress(OSError, ValueError, KeyError, TypeError):  # no adapter, or one that the load will refuse
        base = json.loads((folder / "adapter_config.json").read_bytes())["base_model_name_or_path"]
        folders += [Path(base), folder / base]
    return (file for each in folders for pattern in _MODEL_FILES for file in each.glob(pattern))


def _files_read(arguments: dict[str, Any]) -> Iterator[Path]:
    """Every file that a command's arguments name: by itself, as a folder's or a pattern's member, or as a model's."""
    data = {"file", "train_file", "recipe"}
    data |= {name for name, option in known_options(without="list").items() if option.use == "gold"}
    for name, value in arguments.items():
        if name in _MODEL_KEYS and isinstance(value, str | Path):
            yield from _model_files(value)
        elif name in data and value == STANDARD_INPUT:
            yield Path("/dev/stdin")
        elif name in data and isinstance(value, str | Path):
            with suppress(FileNotFoundError):  # the value is no file, as a column's name is none
                yield from read_paths(value)


def check_output(output: str | Path, /, **arguments: Any) -> Path:
    """Refuse, before the work, an output that cannot be written or that is an input in the command's `arguments`."""
    if (path := Path(output).expanduser()).is_dir():
        raise ValueError(f"{path} is a folder. Name the file to write.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} for the output")
    for file in _files_read(arguments) if path.is_file() else ():
        if file.exists() and path.samefile(file):
            raise ValueError(f"The output would overwrite the input, {file}. Name another file.")
    return path


def open_predictor(model: str | Path, given: dict[str, Any]) -> Predictor:
    if (config := export_config(model)) is None:
        from ..tasks.loading import saved_config

        config = saved_config(model, {"revision": given.get("revision")})
    if (name := given.get("task") or trained_task(config)) is None:
        raise ValueError(f"{model} does not say what it was trained for. If it has a head, set --task.")
    check_task(model, config, task := task_named(name))
    for option in given.keys() - task.predictor.options.keys():
        owners = " and ".join(other.name for other in TASKS.values() if option in other.predictor.options)
        raise ValueError(f"--{option} is for {owners}, and {model} is a model for {task.name}")
    return task.predictor(task, config, given)


def check_marks_spans(task: Task, model: str | Path, command: str) -> None:
    if not task.marks_spans:
        raise ValueError(f"{command} is for taggers and span models, and {model} is a model for {task.name}")


def open_span_predictor(model: str | Path, given: dict[str, Any], command: str) -> Any:
    common = {name: value for name, value in given.items() if name in Predictor.options}
    check_marks_spans(open_predictor(model, common).task, model, command)
    return open_predictor(model, given)


def whole_rows(task: Task, corpus: Corpus, file: Path) -> Corpus:
    """Those whose gold leaves nothing open."""
    kept = [index for index, answer in enumerate(task.gold_answers(corpus)) if answer is not None]
    if not kept:
        raise ValueError(f"There is nothing to score: every row of {file} is only partly labelled.")
    if len(kept) < len(corpus.rows):
        logger.warning("%d partly labelled rows are left out of the scores.", len(corpus.rows) - len(kept))
    return corpus.subset(kept)


def run(predictor: Predictor, model: str | Path, corpus: Corpus, file: Path, pipe: Any = None) -> list[Record]:
    """A record for each row, in the file's order."""
    pipe = load_pipeline(predictor, model) if pipe is None else pipe
    records: list[Record] = [{"line": line} for line in corpus.lines]
    results = predictor.records(pipe, corpus, file)
    shown, quiet = f"{file.name} ({corpus.format})" if corpus.format else None, predictor.given.get("quiet", False)
    for index, fields in tqdm(results, shown, len(records), unit=" rows", disable=quiet):
        records[index] |= fields
    return records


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


def load_pipeline(predictor: Predictor, model: str | Path) -> Any:
    with without_bars(model, predictor.given.get("quiet", False)):
        pipe = pipeline(predictor.task.name, model, **predictor.options_for("load"))
    for name in predictor.options_for("decode").keys() - set(getattr(pipe, "decoding_options", ())):
        raise ValueError(f"The decoder of {model} has no --{name}")
    return pipe
