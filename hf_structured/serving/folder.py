"""The files of an export, and its config."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..formats.corpus import Record
from ..formats.io.staging import check_whole

MODEL, LARGE_WEIGHTS = "model.onnx", "model.onnx.data"
SCORES = "scores"  # the network that holds the backbone
TOKENIZER, CONFIG, README = "tokenizer.json", "config.json", "README.md"
FORMAT_VERSION = 1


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
