"""An exported folder: its files and config, opened with ONNX Runtime and Tokenizers alone."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..formats.corpus import Record
from ..formats.io.staging import check_whole
from ..messages import check_count, require_packages
from ..tasks import check_task
from ..tasks.base import Task
from ..tasks.export.onnx_pipeline import ExportedPipeline

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


MODEL, LARGE_WEIGHTS = "model.onnx", "model.onnx.data"
SCORES = "scores"  # the network that holds the backbone
CONFIG, README = "config.json", "README.md"
FORMAT_VERSION = 1
_SLOW_FUSIONS = ["SkipLayerNormFusion"]  # on a CPU, this kernel takes several times as long as the two that it fuses


@dataclass
class ExportConfig:
    """As much of a checkpoint's config as prediction reads."""

    id2label: dict[int, str]
    structured: Record
    export: Record  # what only an export has: its window, its files' sizes, its CRF
    architectures = None


def network_file(name: str) -> str:
    return f"{name}.onnx"


def export_config(name: object) -> ExportConfig | None:
    """The config, if `name` is an exported folder."""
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
    return ExportConfig(id2label, saved["structured"], saved["export"])


def write_config(folder: Path, labels: Sequence[str], options: Record, record: Record) -> None:
    config = {"id2label": dict(enumerate(labels)), "structured": options, "export": record}
    (folder / CONFIG).write_bytes(json.dumps(config, indent=2, ensure_ascii=False).encode())


def open_session(file: Path, threads: int | None = None) -> InferenceSession:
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

    def __init__(self, folder: Path, config: ExportConfig, threads: int | None = None) -> None:
        self.folder, self.config = folder, config
        self.options, self.record = config.structured, config.export
        self.labels = tuple(str(config.id2label[index]) for index in range(len(config.id2label)))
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
        folder = Path(save_directory)
        folder.mkdir(parents=True, exist_ok=True)
        readme = [README] if (self.folder / README).exists() else []
        for name in (*self.record["file_sizes"], *readme):
            shutil.copyfile(self.folder / name, folder / name)
        write_config(folder, self.labels, self.options, self.record)

    def scores(self, network: str = SCORES, **inputs: np.ndarray) -> np.ndarray:
        """A network's output. By default the backbone's, for int64 inputs `[batch, length]` that fit the window."""
        return self._sessions[network].run(None, inputs)[0]


def open_pipeline(
    task: Task, name: str | Path, config: ExportConfig, alias: str, threads: int | None = None, **options: Any
) -> ExportedPipeline:
    """The task's pipeline on the export `name`. `options` are defaults for its calls."""
    require_packages("An ONNX export", "onnxruntime")
    from .tokenizer import ExportedTokenizer

    check_task(name, config, task)
    assert task.exported_pipeline
    if threads is not None:
        check_count("threads", threads)
    model = ExportedModel(Path(name).expanduser().resolve(), config, threads)
    return task.exported_pipeline(model, ExportedTokenizer(model.folder, model.record), alias, **options)
