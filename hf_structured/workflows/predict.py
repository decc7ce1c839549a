"""`hf_structured.predict`."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from ..formats.base import OWN_KEYS, Format, certainty
from ..formats.corpus import Corpus, Record, beside
from ..formats.io.files import STANDARD_INPUT, spooled
from ..formats.io.staging import replacing
from ..formats.kinds.predictions import checksum
from ..formats.registry import FORMATS, check_lines
from ..messages import check_count
from ..tasks import TASKS
from ..tasks.inference.predictor import EXAMINED, Predictor
from .recipes.settings import typed
from .saved_model import SavedModel, check_output, checked, input_path, known_options


def output_formats() -> list[str]:
    return sorted({kind for task in TASKS.values() for kind in task.predictor.formats})


def predict(
    model: str | Path,
    file: str | Path,
    output: str | Path | TextIO | None = None,
    *,
    format: str | None = None,
    uncertain_first: bool = False,
    limit: int | None = None,
    **options: object,
) -> list[Record] | None:
    """A record for each row of the input; or nothing, if they are written to `output`, a path or an open text file.

    Args:
        file: A file, a folder, a pattern, or "-" for standard input.
        format: Of the output. By default it is that of the output's ending, or JSON Lines.
        uncertain_first: Put the rows in the order of their `certainty`, the lowest first.
        limit: Keep only this many rows, from the first.
        options: The other flags of `hf-structured predict`.
    """
    given = checked(options, without="gold")
    path = file if file == STANDARD_INPUT else input_path(file)
    if (limit := typed("limit", limit, int | None)) is not None:
        check_count("limit", limit)
    output = Path(output).expanduser() if isinstance(output, str | Path) else output
    kind = _output_format(output, format, given)
    if isinstance(output, Path) and not (kind.write_folder and output.is_dir()):
        check_output(output, model=model, file=path, **given)
    if "input_format" not in given:
        check_lines(path, given.get("encoding", "utf-8"))  # before the slow imports
    saved = SavedModel(model, given)
    predictor = saved.predictor
    if kind.name not in predictor.formats:
        raise ValueError(f"{predictor.task.name} is written as {', '.join(predictor.formats)}, not as {kind.name}")
    if uncertain_first and (predictor.answer_key == Predictor.answer_key or kind.name == "txt"):
        raise ValueError("--uncertain_first needs a model that gives probabilities, and a format that keeps the texts")

    records = _records(saved, path, answers_only=kind.name == "txt", with_certainty=uncertain_first or kind.scored)
    records = islice(spooled(records, lambda record: record["certainty"]) if uncertain_first else records, limit)
    if output is None:
        return list(records)
    write_records(records, kind, output)
    return None


def _output_format(output: Path | TextIO | None, name: str | None, given: Mapping[str, object]) -> Format:
    name = (name or (output.suffix[1:] if isinstance(output, Path) else "jsonl")).lower().replace("_", "-")
    if name not in (names := output_formats()):
        raise ValueError(f"The name {output} tells no format. End it with, or set --format to, {', '.join(names)}.")
    listing = given.keys() - known_options(without="list").keys()
    if listing and name not in ("json", "jsonl"):
        raise ValueError(f"--{min(listing)} needs json or jsonl output, not {name}")
    if FORMATS[name].write_folder:
        if not isinstance(output, Path):
            raise ValueError(f"{name} is a folder of files. Name it with --output.")
        if output.exists() and (not output.is_dir() or any(output.iterdir())):
            raise ValueError(f"{output} is there already, and may hold corrections. Name a new or empty folder.")
    return FORMATS[name]


def _checked_rows(predictor: Predictor, path: Any) -> int | None:
    """The number of rows. Reading takes a moment, and finds a fault in the last line before the model has loaded."""
    if path == STANDARD_INPUT or (path.exists() and not (path.is_file() or path.is_dir())):
        return None  # a pipe can be read only once
    warnings = logging.getLogger("hf_structured.formats.warnings")  # they come with the second reading
    warnings.disabled = True
    try:
        return sum(len(piece.rows) for piece in predictor.read_inputs(path))
    finally:
        warnings.disabled = False


def _records(saved: SavedModel, path: Any, answers_only: bool, with_certainty: bool) -> Iterator[Record]:
    """Only one piece of the input is in memory at a time."""
    predictor, done = saved.predictor, 0
    total = _checked_rows(predictor, path)
    examine = predictor.certainty if with_certainty else None
    name = Path("standard input") if path == STANDARD_INPUT else path
    for piece, answers in saved.answers(predictor.read_inputs(path), name, total, examine):
        # Plain answers stand on the lines of plain inputs.
        keeps_lines = not piece.files and piece.format in ("txt", "tsv") and Path(path).suffix.lower() != ".tsv"
        for index, (line, answer) in enumerate(zip(piece.lines, answers, strict=True)):
            done += 1
            if answers_only:
                yield {"line": line if keeps_lines else done, "prediction": str(answer[predictor.answer_key])}
                continue
            if with_certainty:
                answer["certainty"] = answer.pop(EXAMINED) if EXAMINED in answer else certainty(answer)
            yield _record(piece, index, answer)


def _record(piece: Corpus, index: int, answer: Record) -> Record:
    """Where the row stands, its own fields, and the answer."""
    row, place = piece.rows[index], {"line": piece.lines[index]}
    origin = ({"file": piece.files[index]} if piece.files else {}) | {key: row[key] for key in {"document"} & set(row)}
    if "entities" in answer and answer.keys() & {"tags", "spans"}:
        answer["checksum"] = checksum(answer)
    reserved = [key for key in OWN_KEYS if key != "text" or "tokens" in answer]
    joined = beside(place | origin | answer, piece.fields[index], reserved)
    return {key: value for key, value in joined.items() if key not in answer} | answer


def write_records(records: Iterable[Record], kind: Format, output: Path | TextIO) -> None:
    if not isinstance(output, Path):
        assert kind.write
        output.writelines(kind.write(records))
        return
    with replacing(output) as draft:
        if kind.write_folder:
            draft.mkdir()
            for name, text in kind.write_folder(records):
                (draft / name).write_bytes(text.encode())
        else:
            # Excel takes a file without a byte-order mark for the system's old encoding.
            with draft.open("w", encoding="utf-8-sig" if kind.name in ("csv", "tsv") else "utf-8", newline="") as file:
                write_records(records, kind, file)
