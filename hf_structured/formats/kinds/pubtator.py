"""PubTator: a title, an abstract and their mentions."""

import re

from ..base import Wanted
from ..corpus import Record
from ..io.files import File, check_text
from ..tables.table import Numbered

_PASSAGE = re.compile(r"([^\s|]+)\|([ta])\|(.*)")
_MENTION = re.compile(r"(\S+)\t(\d+)\t(\d+)\t([^\t]*)\t([^\t]+)(\t.*)?")
_RELATION = re.compile(r"\S+\t[^\d\t][^\t]*\t.*")


def claims(file: File, wanted: Wanted) -> bool:
    passages = [_PASSAGE.match(line.lstrip()) for line in file.head[:20] if line.strip()][:2]
    return [passage and passage[2] for passage in passages] in (["t", "a"], ["t"], ["t", None])


def read(file: File, wanted: Wanted) -> Numbered:
    start, record = 0, Record()
    for line, text in file.numbered():
        passage, mention = _PASSAGE.fullmatch(text.lstrip()), _MENTION.fullmatch(text.strip())
        if passage and passage[2] == "t":
            if record:
                yield start, record
            start, record = line, {"document": passage[1], "text": passage[3], "spans": []}
        elif passage and passage[1] == record.get("document"):
            record["text"] = check_text(f"{record['text']} {passage[3]}", file.place(line))
        elif mention and mention[1] == record.get("document"):
            span = {"start": int(mention[2]), "end": int(mention[3]), "text": mention[4], "label": mention[5]}
            record["spans"].append(span)
            if wanted.answers and (mention[6] or "").strip(" \t-"):
                wanted.warnings.unread("concept id", file.place(line))
        elif _RELATION.fullmatch(text):
            if wanted.answers:
                wanted.warnings.unread("relation", file.place(line))
        elif text.strip():
            raise ValueError(
                f"{file.place(line)}: expected a title (ID|t|…), or after it an abstract (ID|a|…) or a mention "
                "(ID, start, end, text and type between TABs) with the same ID."
            )
    if record:
        yield start, record
