"""`hf_structured.predict`."""

from pathlib import Path
from typing import Any, TextIO

from ..formats.registry import FORMATS
from ..tasks import TASKS
from ..tasks.predictor import Record
from .prediction import checked, input_path, known_options, open_predictor, run

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


def output_formats() -> list[str]:
    return sorted({kind for task in TASKS.values() for kind in task.predictor.formats})


def predict(
    model: str | Path,
    file: str | Path,
    output: str | Path | TextIO | None = None,
    *,
    format: str | None = None,
    **options: Any,
) -> list[Record] | None:
    """A record for each row of the file; or nothing, if they are written to `output`, a path or an open text file.

    The options are the flags of `hf-structured predict`.
    """
    given, path = checked(options, without="gold"), input_path(file)
    if isinstance(output, str | Path):
        _check_output(path, output := Path(output).expanduser())
    kind = format or (output.suffix[1:].lower() if isinstance(output, Path) else "jsonl")
    if kind not in (kinds := output_formats()):
        raise ValueError(f"The name {output} tells no format. End it with, or set --format to, {', '.join(kinds)}.")
    for name in given.keys() - known_options(without="list").keys() if kind not in ("json", "jsonl") else ():
        raise ValueError(f"--{name} needs json or jsonl output, not {kind}")
    predictor = open_predictor(model, given)
    if kind not in predictor.formats:
        raise ValueError(f"{predictor.task.name} is written as {', '.join(predictor.formats)}, not as {kind}")

    records = run(predictor, model, predictor.read_inputs(path), path)
    if output is None:
        return records
    if kind == "txt" and path.suffix.lower() in _TABLES:
        records = [record | {"line": number} for number, record in enumerate(records, 1)]
    text = "".join(FORMATS[kind].write(records))  # type: ignore[misc]
    if isinstance(output, Path):
        # Excel takes a file without a byte-order mark for the system's old encoding.
        output.write_bytes(text.encode("utf-8-sig" if kind in ("csv", "tsv") else "utf-8"))
    else:
        output.write(text)
    return None


def _check_output(file: Path, output: Path) -> None:
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Name the file to write.")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {output.parent} for the output")
    if output.exists() and output.samefile(file):
        raise ValueError(f"The output would overwrite the input, {file}. Name another file.")
