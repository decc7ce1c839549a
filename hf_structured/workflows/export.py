"""`hf_structured.export`."""

from pathlib import Path
from typing import Any

from ..formats.io.staging import DRAFT, finish_save
from ..serving.folder import export_config, require_extra
from ..tasks import TASKS
from .evaluate import evaluate
from .saved_model import checked, input_path, open_predictor, without_bars


def export(
    model: str | Path,
    folder: str | Path,
    *,
    int8: bool = False,
    validation_file: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write the model to `folder` as ONNX, once that gives the model's answers.

    Returns the export's `bytes`, the `difference` that the check found and, with a `validation_file`, the scores of
    the `model` and of the `export`. The options are those of `evaluate`.
    """
    given, folder = checked(options, without="list"), Path(folder).expanduser()
    if export_config(model):
        raise ValueError(f"{model} is an export already. Name the model that it was made from.")
    finish_save(folder)
    # A killed export leaves its draft behind.
    is_taken = folder.is_file() or any(not file.name.startswith(DRAFT) for file in folder.glob("*"))
    if is_taken and not export_config(folder):
        raise ValueError(f"{folder} holds something else than an export. Name a new or empty folder.")
    file = None if validation_file is None else input_path(validation_file)
    require_extra("onnx", "onnxscript", "onnxruntime")
    predictor = open_predictor(model, given)
    if (task := predictor.task).exporter is None:
        able = ", ".join(other.name for other in TASKS.values() if other.exporter)
        raise ValueError(f"{model} is a model for {task.name}, which cannot be exported. These can: {able}.")
    for name in () if file else predictor.options_for("input", "gold"):
        raise ValueError(f"--{name} is for reading the --validation_file, and there is none.")
    report = {"model": evaluate(model, file, **given)} if file else {}  # first, since the file may have mistakes

    from ..serving.export import write
    from ..tasks.loading import load

    loading = {
        name: given[name] for name in ("tokenizer", "revision", *task.auto_class.option_defaults()) if name in given
    }
    # Plain attention is made of operators that every runtime has.
    settings = {**loading, "dtype": "float32", "attn_implementation": "eager"}
    with without_bars(model, given.get("quiet", False)):
        loaded, tokenizer = load(task, model, settings.pop("tokenizer", None), settings)
    merged = loaded.merge_and_unload() if hasattr(loaded, "merge_and_unload") else loaded
    report |= write(task.exporter(merged.eval(), tokenizer), folder, int8)
    if file:
        reading = {name: value for name, value in given.items() if name not in (*loading, "device")}
        report["export"] = evaluate(folder, file, **reading)
    return report
