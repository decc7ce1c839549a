"""An exported folder, opened with ONNX Runtime and Tokenizers alone."""

import json
import os
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..formats.io.staging import check_whole
from ..messages import check_count
from ..tasks import check_task
from ..tasks.base import Task

MODEL, LARGE_WEIGHTS = "model.onnx", "model.onnx.data"
SCORES = "scores"  # the network that holds the backbone
TOKENIZER, CONFIG, README = "tokenizer.json", "config.json", "README.md"
FORMAT_VERSION = 1
_SLOW_FUSIONS = ["SkipLayerNormFusion"]  # on a CPU, this kernel takes several times as long as the two that it fuses


def network_file(name: str) -> str:
    return f"{name}.onnx"


def require_extra(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise ValueError(f"ONNX exports need {', '.join(missing)}: pip install 'hf-structured[onnx]'")


def export_config(name: Any) -> Any:
    """The config, if `name` is an exported folder: `id2label` and `structured` as in a checkpoint, and `export`."""
    if not isinstance(name, str | Path):
        return None
    check_whole(folder := Path(name).expanduser())
    if not (file := folder / CONFIG).is_file():
        return None
    try:
        saved = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is not JSON: {error}") from None
    if not isinstance(saved, dict) or "export" not in saved or "model_type" in saved:
        return None
    if saved["export"]["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{name} was exported by a later release of hf_structured. Upgrade hf_structured.")
    id2label = {int(index): label for index, label in saved["id2label"].items()}
    return SimpleNamespace(**saved | {"id2label": id2label, "architectures": None})


def write_config(folder: Path, labels: Sequence[str], options: dict[str, Any], record: dict[str, Any]) -> None:
    config = {"id2label": dict(enumerate(labels)), "structured": options, "export": record}
    (folder / CONFIG).write_bytes(json.dumps(config, indent=2, ensure_ascii=False).encode())


def open_session(file: Path, threads: int | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # ONNX Runtime ignores the variable with which torch and most numerical libraries are limited.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = threads or (int(limit) if limit.isdecimal() else 0)
    options.log_severity_level = 4  # its errors are raised too
    try:
        return onnxruntime.InferenceSession(
            file, options, providers=["CPUExecutionProvider"], disabled_optimizers=_SLOW_FUSIONS
        )
    except Exception as error:  # its own classes have no narrower base
        raise ValueError(f"ONNX Runtime cannot open {file}: {error}") from None


class ExportedModel:
    """What a task's pipeline reads of a model: its `options`, `labels`, `window` and `scores`."""

    decoding_options = ()

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        self.folder, self.config = folder, export_config(folder)
        self.options, self.record = self.config.structured, self.config.export
        self.labels = tuple(str(self.config.id2label[index]) for index in range(len(self.config.id2label)))
        self.task, self.scheme, self.window = self.options["task"], self.options.get("scheme"), self.record["window"]
        for name, size in self.record["file_sizes"].items():
            if not (folder / name).is_file():
                raise FileNotFoundError(f"The export {folder} has no {name}. Copy the whole folder.")
            if (folder / name).stat().st_size != size:  # scores.onnx finds the weights by their places in the file
                raise ValueError(f"{folder / name} is not as it was exported. Copy it again, or export again.")
        self._sessions = {name: open_session(folder / network_file(name), threads) for name in self.record["networks"]}

    def save_pretrained(self, save_directory: str | Path) -> None:
        """A copy in a new folder, with the options as they now are."""
        now = export_config(self.folder)
        if now is None or (now.id2label, now.export) != (self.config.id2label, self.record):
            raise ValueError(f"The export {self.folder} has changed since it was opened. Open it again.")
        (folder := Path(save_directory)).mkdir(parents=True, exist_ok=True)
        for name in (*self.record["file_sizes"], *[README] * (self.folder / README).exists()):
            shutil.copyfile(self.folder / name, folder / name)
        write_config(folder, self.labels, self.options, self.record)

    def scores(self, network: str = SCORES, **inputs: Any) -> Any:
        """A network's output. By default the backbone's, for int64 inputs `[batch, length]` that fit the window."""
        return self._sessions[network].run(None, inputs)[0]


def open_pipeline(task: Task, name: str | Path, alias: str, threads: int | None = None, **options: Any) -> Any:
    """The task's pipeline on the export `name`. `options` are defaults for its calls."""
    require_extra("onnxruntime")
    from .tokenizer import ExportedTokenizer

    check_task(name, export_config(name), task)
    if threads is not None:
        check_count("threads", threads)
    model = ExportedModel(folder := Path(name).expanduser().resolve(), threads)
    return task.exported_pipeline(model, ExportedTokenizer(folder / TOKENIZER, model.record), alias, **options)
