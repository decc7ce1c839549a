"""The files that a command is told to read and to write, checked before the work."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ..formats.io.files import STANDARD_INPUT, matching
from ..formats.io.staging import DRAFT
from ..formats.registry import read_paths
from .recipes.settings import SAVED_RECIPE
from .saved_model import known_options

_MODEL_KEYS = ("model", "tokenizer", "model_name_or_path")
_MODEL_FILES = (
    *("*config.json", "*.safetensors*", "*.bin", "*.bin.index.json", "*.onnx*", "*.py", "*.pt", "*.pth"),
    *("tokenizer*.json", "*_tokens*.json", "vocab.*", "merges.txt", "*.model", "*.spm", "*.jinja"),
    *("README.md", "trainer_state.json", "training_plan.json", SAVED_RECIPE),
)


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


def _files_read(arguments: Mapping[str, object]) -> Iterator[Path]:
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


def check_output(output: str | Path, /, **arguments: object) -> Path:
    """Refuse, before the work, an output that cannot be written or that is an input in the command's `arguments`."""
    if (path := Path(output).expanduser()).is_dir():
        raise ValueError(f"{path} is a folder. Name the file to write.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} for the output")
    for file in _files_read(arguments) if path.is_file() else ():
        if file.exists() and path.samefile(file):
            raise ValueError(f"The output would overwrite the input, {file}. Name another file.")
    return path


def is_taken(folder: Path) -> bool:
    """Whether it is a file, or holds more than the draft that a killed save leaves behind."""
    return folder.is_file() or any(not file.name.startswith(DRAFT) for file in folder.glob("*"))
