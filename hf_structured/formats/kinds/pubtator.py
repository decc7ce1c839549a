"""PubTator: a title, an abstract and their mentions."""

import re
from collections.abc import Iterator

from ..base import Format, Wanted
from ..corpus import Record
from ..io.files import File
from ..io.limits import check_text
from ..tables.table import Numbered, Table, record_tables

_PASSAGE = re.compile(r"([^\s|]+)\|([ta])\|(.*)")
_MENTION = re.compile(r"(\S+)\t(\d+)\t(\d+)\t([^\t]*)\t([^\t]+)(\t.*)?")
_RELATION = re.compile(r"\S+\t[^\d\t][^\t]*\t.*")


def is_marked(file: File) -> bool:
    passages = [_PASSAGE.match(line.lstrip()) for line in file.head[:20] if line.strip()][:2]
    return [passage and passage[2] for passage in passages] in (["t", "a"], ["t"], ["t", None])


def _records(file: File, wanted: Wanted) -> Numbered:
    start, record = 0, Record()
    for line, text in file.numbered():
        passage, mention = _PASSAGE.fullmatch(text.lstrip()), _MENTION.fullmatch(text.strip())
        if passage and passage[2] == "t":
            yield from [(start, record)] if record else []
            start, record = line, {"document": passage[1], "text": passage[3], "spans": []}
        elif passage and passage[1] == record.get("document"):
            record["text"] = check_text(f"{record['text']} {passage[3]}", f"{file.name}, line {line}")
        elif mention and mention[1] == record.get("document"):
            span = {"start": int(mention[2]), "end": int(mention[3]), "text": mention[4], "label": mention[5]}
            record["spans"].append(span)
            if wanted.answers and (mention[6] or "").strip(" \t-"):
                wanted.warnings.unread("concept id", file.name, "line", line)
        elif _RELATION.fullmatch(text):
            if wanted.answers:
                wanted.warnings.unread("relation", file.name, "line", line)
        elif text.strip():
            raise ValueError(
                f"{file.name}, line {line}: expected a title (ID|t|…), or after it an abstract (ID|a|…) or a mention "
                "(ID, start, end, text and type between TABs) with the same ID."
            )
    yield from [(start, record)] if record else []


def read(file: File, wanted: Wanted) -> Iterator[Table]:
    return record_tables(file.name, _records(file, wanted))


FORMATS = [Format("pubtator", (".pubtator",), is_marked, read)]
