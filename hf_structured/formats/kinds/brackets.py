"""Penn Treebank brackets, with a tree on one line or on many; and TOP's `[IN:INTENT words [SL:SLOT words ] ]`."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from ..base import Wanted
from ..corpus import Record, composed
from ..io.files import MAX_BRACKET_DEPTH, File, check_text, past_limit
from ..schemes import Span
from ..tables.table import Numbered, Table, record_tables
from ..text.words import MAX_WORDS
from ..trees import ROOTS, as_records, checked_spans, penn_text, top_text, unescaped
from ..warnings import Place
from .text import read as read_text

PENN_START = re.compile(r"\s*\(\s*(?:[A-Z][^\s()]*\s*|\d+\s+)?\(\s*[A-Z,.:`'$#(-]|\s*\((?:IN:|ROOT\s|TOP\s)")
_PENN_TOKEN = re.compile(r"\([ \t]*[^ \t\r\n()]*|\)|[^ \t\r\n()]+")
_COMMENT = re.compile(r"\s*(#|\*x\*|%%|<)")  # between trees
_FUNCTION_TAGS = re.compile(r"^([A-Z][A-Z$|]*)[-=].*")
_EMPTY = "-NONE-"
_NO_TEXT = ("ID", "CODE", "METADATA")  # in the historical Penn corpora

Parse = Callable[[Iterable[tuple[int, str]], Callable[[int], Place]], Numbered]  # of lines, and how to name one

TOP_START = re.compile(r"\s*\[\s*IN:", re.IGNORECASE)
_TOP_TOKEN = re.compile(r"\[\s*(IN:|SL:)([^\s\[\]]+)|(\])|((?:(?!\[(?:IN|SL):)[^\s\]])+)", re.IGNORECASE)


@dataclass(slots=True)
class _Node:
    label: str
    children: list["_Node | str"] = field(default_factory=list)


def _trees(lines: Iterable[tuple[int, str]], place: Callable[[int], Place]) -> Iterator[tuple[int, list[_Node]]]:
    """Each tree's line, and its nodes in the order in which they open."""
    opened: list[_Node] = []
    nodes: list[_Node] = []
    first = size = 0
    for line, text in lines:
        for token in _PENN_TOKEN.findall(text) if opened or not _COMMENT.match(text) else ():
            size = size + (token != ")") if opened else 1
            if size > MAX_WORDS:
                raise past_limit(place(first), "the tree", MAX_WORDS, "words and brackets")
            if len(opened) > MAX_BRACKET_DEPTH:
                raise past_limit(place(first), "the tree", MAX_BRACKET_DEPTH, "levels of brackets", "")
            if token[0] == "(":
                node = _Node(token[1:].strip() or ROOTS[0])
                if not opened:
                    first, nodes = line, []
                elif line > first and text.startswith(token) and node.label == nodes[0].label in ROOTS:
                    raise ValueError(f"{place(first)}: the tree lacks a ')' before the next one begins.")
                else:
                    opened[-1].children.append(node)
                opened.append(node)
                nodes.append(node)
            elif not opened:
                cause = "a ')' too many" if token == ")" else f"{token!r} stands outside any tree"
                raise ValueError(f"{place(line)}: {cause}.")
            elif token != ")":
                opened[-1].children.append(token)
            elif opened.pop() and not opened:
                yield first, nodes
    if opened:
        raise ValueError(f"{place(first)}: the tree lacks {len(opened)} ')'.")


def _penn_record(root: _Node, tagged: bool) -> Record:
    tokens, pos, spans = list[str](), list[str](), list[Span]()
    waiting: list[_Node | str | int] = [root]  # a number closes the span of that index
    while waiting:
        if isinstance(item := waiting.pop(), int):
            spans[item] = spans[item]._replace(end=len(tokens))
        elif isinstance(item, str):
            tokens.append(composed(unescaped(item)))
        elif item.label != _EMPTY:
            if tagged and item.children and isinstance(item.children[0], str):
                pos.append(item.label)
            else:
                waiting.append(len(spans))
                spans.append(Span(_FUNCTION_TAGS.sub(r"\1", item.label), len(tokens), 0))
            waiting += reversed(item.children)
    record = {"tokens": tokens, "spans": as_records(span for span in spans if span.start < span.end)}
    return record | ({"pos": pos} if tagged else {})


def _mark_empty(nodes: list[_Node]) -> None:
    """Historical corpora have no -NONE-: a trace or an empty word, as `*con*` and `0`, stands under its phrase."""
    for node in nodes:
        word = node.children[0] if len(node.children) == 1 else None
        is_empty = isinstance(word, str) and (word[0] == "*" or (word == "0" and not node.label.startswith("NUM")))
        if is_empty or node.label in _NO_TEXT:
            node.label, node.children = _EMPTY, []


def penn_records(lines: Iterable[tuple[int, str]], place: Callable[[int], Place]) -> Numbered:
    """Without function tags and empty elements. If every word has a bracket of its own, those are its `pos`."""
    trees = list(_trees(lines, place))
    # The historical Penn corpora end a tree with its id: `( (IP-MAT …) (ID TEXT,1.1))`.
    ends = (root.children[-1] for _, (root, *_) in trees if root.label == ROOTS[0] and len(root.children) > 1)
    if is_historical := any(isinstance(last, _Node) and last.label == "ID" for last in ends):
        for _, nodes in trees:
            _mark_empty(nodes)
    shared = [
        line
        for line, nodes in trees
        if any(len(node.children) > 1 and any(isinstance(child, str) for child in node.children) for node in nodes)
    ]
    if shared and 2 * len(shared) <= len(trees):
        raise ValueError(f"{place(shared[0])}: a word lacks its part of speech, as in (NN word), or holds a space.")
    for line, nodes in trees:
        if (record := _penn_record(nodes[0], not shared and not nodes[0].label.startswith("IN:")))["tokens"]:
            yield line, record
        elif not is_historical:  # where a tree may hold only a page's number
            raise ValueError(f"{place(line)}: the tree has no words.")


def _read(parse: Parse, file: File, wanted: Wanted) -> Iterator[Table]:
    if not wanted.words:  # for a generator, brackets are text
        return read_text(file, wanted)
    return record_tables(file.name, parse(file.numbered(), file.place))


def _write(text: Callable[[list[str], list[Span]], str], records: Iterable[Record]) -> Iterator[str]:
    return (text(record["tokens"], checked_spans(record["spans"])) + "\n" for record in records)


def is_penn(file: File, wanted: Wanted) -> bool:
    head = [line for line in file.head[:50] if not _COMMENT.match(line)]
    return bool(PENN_START.match("\n".join(head))) and not any("\t" in line.strip() for line in head[:1])


def _top_record(text: str, where: Place) -> Record:
    tokens: list[str] = []
    spans, opened = list[Span](), list[int]()
    for prefix, name, _, word in _TOP_TOKEN.findall(check_text(text, where)):
        if not opened and (spans or not prefix):
            raise ValueError(f"{where}: {word or prefix or ']'!r} stands outside the parse, which is one [IN:… ].")
        if prefix:
            opened.append(len(spans))
            if len(opened) > MAX_BRACKET_DEPTH:
                raise past_limit(where, "the parse", MAX_BRACKET_DEPTH, "levels of brackets", "")
            spans.append(Span(prefix.upper() + name, len(tokens), 0))
        elif word:
            tokens.append(composed(unescaped(word)))
        else:
            index = opened.pop()
            span = spans[index] = spans[index]._replace(end=len(tokens))
            if span.start == span.end:
                raise ValueError(f"{where}: {span.label} holds no words. A span model needs them all in the parse.")
    if opened:
        raise ValueError(f"{where}: {spans[opened[-1]].label} lacks its ']'.")
    return {"tokens": tokens, "spans": as_records(spans)}


def top_records(lines: Iterable[tuple[int, str]], place: Callable[[int], Place]) -> Numbered:
    return ((line, _top_record(text, place(line))) for line, text in lines if text.strip())


def is_top(file: File, wanted: Wanted) -> bool:
    first = next((line for line in file.head if line.strip()), "")
    return bool(TOP_START.match(first)) and "\t" not in first.strip() and first.rstrip().endswith("]")


read_penn, write_penn = partial(_read, penn_records), partial(_write, penn_text)
read_top, write_top = partial(_read, top_records), partial(_write, top_text)
