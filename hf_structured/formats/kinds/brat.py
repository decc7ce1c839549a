"""brat's standoff files: `NAME.txt`, with its spans in `NAME.ann`."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from ..base import Wanted, entities_of, fields_of
from ..corpus import Record, as_json
from ..io.files import File
from ..tables.table import Numbered
from .text import whole_text

_SPAN = re.compile(r"T\S*\s+(\S+) +(\d+ \d+(?:;\d+ \d+)*)(?:\s(.*))?")
_UNREAD = {"R": "relation", "*": "relation", "E": "event", "A": "attribute", "M": "attribute"}
_UNREAD |= {"N": "normalization", "#": "note"}
_FIELDS = ".fields.json"  # brat has no place for a text's id and other fields


def _parts(file: File) -> dict[str, File]:
    """The files of this one's document, by their endings."""
    names = {ending: [file.stem + ending + packed for packed in (".gz", "")] for ending in (".txt", ".ann", _FIELDS)}
    found = {ending: file.beside(name) for ending, some in names.items() for name in some if file.has_beside(name)}
    return found | {file.suffix: file}


def in_folder(folder: File, files: list[File]) -> list[File]:
    """One file for each document, if these are brat's."""
    if not any(file.suffix == ".ann" for file in files):
        return []
    documents = [file for file in files if file.suffix == ".ann" or (file.suffix == ".txt" and not claims(file))]
    for document in documents:
        document.format = "brat"
    return documents


def read(file: File, wanted: Wanted) -> Numbered:
    source, marks, kept = map(_parts(file).get, (".txt", ".ann", _FIELDS))
    if source is None:
        raise FileNotFoundError(f"{file.name}: its text, {file.stem}.txt, is not beside it.")
    if marks is None and wanted.answers:
        raise ValueError(f"{file.name} has no {file.stem}.ann. Add one, empty if there are no entities, or move it.")
    spans = list(_spans(marks, wanted)) if marks and wanted.answers else []
    saved = whole_text(source, newline="")
    # brat counts every character; but git or an editor may since have changed the line ends or added a mark.
    bare = saved.removeprefix("\ufeff")
    texts = [saved, bare, bare.replace("\r\n", "\n")]
    text = max(texts, key=lambda text: sum(text[s["start"] : s["end"]] == s["text"] for s in spans))
    fields = json.loads(whole_text(kept)) if kept else {}
    record = {"document": file.stem, **fields, "text": text.replace("\ufeff", " ", text[:1] == "\ufeff")}
    if wanted.answers:
        record["spans"] = _joined(spans, text, marks or file, wanted)
    yield 1, record


def _spans(file: File, wanted: Wanted) -> Iterator[Record]:
    """The text-bound annotations. Relations, events, attributes and notes mark no words."""
    for line, text in enumerate(whole_text(file).removeprefix("\ufeff").split("\n"), 1):
        if not (text := text.strip()):
            continue
        if re.match(r"[REAMN#]\S*\s|\*\s", text):
            wanted.warnings.unread(_UNREAD[text[0]], file.place(line))
            continue
        if not (match := _SPAN.fullmatch(text)):
            raise ValueError(f"{file.place(line)}: expected an id, a type and offsets, as in 'T1\\tORG 0 9'.")
        places = sorted([*map(int, part.split())] for part in match[2].split(";"))
        quoted = match[3] if len(places) == 1 else None
        yield from ({"start": a, "end": b, "label": match[1], "text": quoted, "line": line} for a, b in places)


def _joined(spans: list[Record], text: str, file: File, wanted: Wanted) -> list[Record]:
    """brat breaks a span at each line end. Only one with words left out between its parts has a gap."""
    joined: list[Record] = []
    for line, (span, *others) in groupby(spans, itemgetter("line")):
        joined.append(span)
        has_gap = False
        for part in others:
            is_apart = bool(text[joined[-1]["end"] : part["start"]].strip())
            has_gap = has_gap or is_apart
            if is_apart and wanted.gaps == "split":
                joined.append(part)
            else:
                joined[-1]["end"] = max(joined[-1]["end"], part["end"])
        if has_gap and wanted.gaps is None:
            raise ValueError(
                f"{file.place(line)}: the span has a gap, and a model marks only unbroken runs of words. Set "
                "gaps to split to make a span of each part, or to fill to take in the words between them."
            )
        if has_gap:
            done = "read as separate spans" if wanted.gaps == "split" else "filled"
            wanted.warnings.add(f"{{}} span(s) with a gap were {done}", file.place(line))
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


def claims(file: File, wanted: Wanted | None = None) -> bool:
    return file.suffix == ".txt" and ".ann" in _parts(file)


def companions(file: File) -> list[Path]:
    return [part.path for part in _parts(file).values()] if file.suffix in (".ann", ".txt") else []
