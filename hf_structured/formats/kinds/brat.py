"""brat's standoff files: `NAME.txt`, with its spans in `NAME.ann`."""

import json
import re
from collections.abc import Iterable, Iterator

from ..base import Format, Wanted, entities_of, fields_of
from ..corpus import Record, as_json
from ..io.files import File
from ..tables.table import Table, record_tables
from .text import whole_text

_SPAN = re.compile(r"T\S*\s+(\S+) +(\d+ \d+(?:;\d+ \d+)*)(?:\s(.*))?")
_UNREAD = {"R": "relation", "*": "relation", "E": "event", "A": "attribute", "M": "attribute"}
_UNREAD |= {"N": "normalization", "#": "note"}
_FIELDS = ".fields.json"  # brat has no place for a text's id and other fields


def parts(file: File) -> dict[str, File]:
    """The files of this one's document, by their endings."""
    names = {ending: [file.stem + ending + packed for packed in (".gz", "")] for ending in (".txt", ".ann", _FIELDS)}
    found = {ending: file.beside(name) for ending, some in names.items() for name in some if file.has_beside(name)}
    return found | {file.suffix: file}


def documents(files: list[File]) -> list[File]:
    """One file for each document, if these are brat's."""
    if not any(file.suffix == ".ann" for file in files):
        return []
    return [file for file in files if file.suffix == ".ann" or (file.suffix == ".txt" and not _is_marked(file))]


def read(file: File, wanted: Wanted) -> Iterator[Table]:
    source, marks, kept = map(parts(file).get, (".txt", ".ann", _FIELDS))
    if source is None:
        raise FileNotFoundError(f"{file.name}: its text, {file.stem}.txt, is not beside it.")
    if marks is None and wanted.answers:
        raise ValueError(f"{file.name} has no {file.stem}.ann. Add one, empty if there are no entities, or move it.")
    spans = list(_spans(marks, wanted)) if marks and wanted.answers else []
    saved = whole_text(source, newline="")
    # brat counts every character; but git or an editor may since have changed the line ends or added a mark.
    texts = [saved, bare := saved.removeprefix("\ufeff"), bare.replace("\r\n", "\n")]
    text = max(texts, key=lambda text: sum(text[s["start"] : s["end"]] == s["text"] for s in spans))
    fields = json.loads(whole_text(kept)) if kept else {}
    record = {"document": file.stem, **fields, "text": text.replace("\ufeff", " ", text[:1] == "\ufeff")}
    return record_tables(
        file.name, [(1, record | ({"spans": _joined(spans, text, file, wanted)} if wanted.answers else {}))]
    )


def _spans(file: File, wanted: Wanted) -> Iterator[Record]:
    """The text-bound annotations. Relations, events, attributes and notes mark no words."""
    for line, text in enumerate(whole_text(file).removeprefix("\ufeff").split("\n"), 1):
        if not (text := text.strip()):
            continue
        if re.match(r"[REAMN#]\S*\s|\*\s", text):
            wanted.warnings.unread(_UNREAD[text[0]], file.name, "line", line)
            continue
        if not (match := _SPAN.fullmatch(text)):
            raise ValueError(f"{file.name}, line {line}: expected an id, a type and offsets, as in 'T1\\tORG 0 9'.")
        places = [[*map(int, part.split())] for part in match[2].split(";")]
        quoted = match[3] if len(places) == 1 else None
        yield from ({"start": a, "end": b, "label": match[1], "text": quoted, "line": line} for a, b in places)


def _joined(spans: list[Record], text: str, file: File, wanted: Wanted) -> list[Record]:
    """brat breaks a span at each line end. A span with words left out between its parts stays in parts."""
    joined: list[Record] = []
    for span in spans:
        is_part = joined and joined[-1]["line"] == span["line"]
        if is_part and text[joined[-1]["end"] : span["start"]].isspace():
            joined[-1]["end"] = span["end"]
            continue
        if is_part:
            wanted.warnings.add("{} span(s) with a gap were read as separate spans", file.name, "line", span["line"])
        joined.append(span)
    return joined


def write_folder(records: Iterable[Record]) -> Iterator[tuple[str, str]]:
    labels = set()
    for number, record in enumerate(records, 1):
        text, lines = record["text"], []
        for index, (start, end, label) in enumerate(entities_of(record), 1):
            if re.search(r"\s", label):
                raise ValueError(f"A type in brat cannot hold a space, as {label!r} does. Write another format.")
            runs = list(re.compile(r"\S+( +\S+)*").finditer(text, start, end))
            places = ";".join(f"{part.start()} {part.end()}" for part in runs)
            lines.append(f"T{index}\t{label} {places}\t{' '.join(part[0] for part in runs)}\n")
            labels.add(label)
        yield f"{number:06}.txt", text
        yield f"{number:06}.ann", "".join(lines)
        if fields := fields_of(record):
            yield f"{number:06}{_FIELDS}", as_json(fields)
    rules = "[relations]\n<OVERLAP>\tArg1:<ENTITY>, Arg2:<ENTITY>, <OVL-TYPE>:<ANY>\n[events]\n[attributes]\n"
    yield "annotation.conf", "[entities]\n" + "".join(f"{label}\n" for label in sorted(labels)) + rules


def _is_marked(file: File) -> bool:
    return file.suffix == ".txt" and ".ann" in parts(file)


FORMATS = [Format("brat", (".ann",), _is_marked, read, write_folder=write_folder)]
