"""From tags as they were written to legal IOB2: the scheme of a corpus, and the repair of what breaks it."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, tee
from pathlib import Path
from typing import Any, NamedTuple

from ...messages import first_few, unknown
from .. import schemes
from ..corpus import Corpus, IllegalTag, Origin, Record, Rows, composed
from ..schemes import EITHER, UNKNOWN, Span
from ..tables.table import Column, Table, class_name
from ..text.word_breaks import Convention, splitting_of
from ..warnings import warn, warn_of_twins

TagNames = list[str] | dict[Any, Any] | str | None
Trigram = tuple[str, str, str]


class Sentence(NamedTuple):
    tokens: list[str]
    tags: list[str]
    lines: Sequence[int] | int  # of each word, or of all
    origin: Origin
    fields: Record
    document: str | None = None
    spans: list[Span] | None = None  # if the file has spans and not tags

    def word_lines(self) -> Sequence[int]:
        return [self.lines] * max(len(self.tokens), 1) if isinstance(self.lines, int) else self.lines


@dataclass
class Reading:
    """The options of `read_tagged`."""

    tag_column: Column = None
    token_column: Column = None
    sentence_column: Column = None
    tag_names: TagNames = None
    scheme: str | None = None
    partial_labels: bool = False
    overlaps: str | None = None
    offsets: str | None = None
    split_as: Convention = "punctuation"
    flat: bool = True  # whether spans must become tags

    def __post_init__(self) -> None:
        self.scheme = None if self.scheme is None else schemes.scheme_name(self.scheme)
        self.splitting = splitting_of(self.split_as)
        self.names = _numbered_names(self.tag_names)
        for option, known in (("overlaps", ["longest"]), ("offsets", ["characters", "utf-16", "words"])):
            if getattr(self, option) not in (None, *known):
                raise unknown(option, getattr(self, option), known)

    def options(self, tag: str) -> list[str]:
        """The tags among which a written one leaves the choice."""
        if not self.partial_labels:
            return [tag]
        return [] if tag == UNKNOWN else tag.split(EITHER)

    def named(self, tags: list[str], table: Table, index: int | None, column: str = "") -> list[str]:
        """The tags of one row or of each, with names for numbers and without the white space around them."""
        names, found = self.names or table.class_names.get(column), {}
        for written in dict.fromkeys(tags):
            tag = composed(written.replace("\u200b", "").strip())
            if names:
                where = table.where(tags.index(written) if index is None else index)
                tag = EITHER.join(class_name(option, names, where) for option in self.options(tag)) or tag
            found[written] = sys.intern(tag)
        return [*map(found.__getitem__, tags)]


def _numbered_names(given: TagNames) -> dict[int, str]:
    """From a list, names between commas, a mapping in either direction, or a file that holds one of these."""
    names: Any = given or []
    if isinstance(names, Path) or (isinstance(names, str) and names.endswith((".json", ".txt"))):
        names = Path(names).expanduser().read_text(encoding="utf-8-sig")
    if isinstance(names, str) and names.lstrip().startswith(("{", "[")):
        try:
            names = json.loads(names)
        except json.JSONDecodeError as error:
            raise ValueError(f"tag_names is not valid JSON: {error}") from None
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    if not isinstance(names, Mapping):
        return dict(enumerate(map(str, names)))
    pairs = list(names.get("id2label", names).items())
    for numbered in (pairs, [(number, name) for name, number in pairs]):
        if all(str(number).isdecimal() for number, _ in numbered):
            return {int(number): str(name) for number, name in numbered}
    raise ValueError(f"tag_names must map numbers to names, or names to numbers, but is {str(names)[:60]}.")


def looks_like_spans(tags: Iterable[str]) -> bool:
    """Whether most tags are `O` or span tags, so that the rest are mistakes and not another kind of tag."""
    counts = Counter(tags)
    if "B" in counts and all(len(tag) == 1 and tag.isupper() for tag in counts):
        return schemes.resolve_scheme(counts) != "plain"
    del counts[UNKNOWN]
    return 2 * sum(n for tag, n in counts.items() if schemes.is_span_tag(tag.partition(EITHER)[0])) > counts.total()


def _trigrams(rows: Iterable[list[str]]) -> Iterator[Trigram]:
    """Each tag between its neighbours, with an O between rows. A scheme's rules see no further."""
    before, here, after = tee(chain(["O"], chain.from_iterable(chain.from_iterable((tags, "O") for tags in rows))), 3)
    next(here), next(after), next(after, None)
    return zip(before, here, after, strict=False)


def gold_corpus(sentences: list[Sentence], reading: Reading) -> Corpus:
    """Find the scheme, and repair and convert span tags. The sentences are used up."""
    name = sentences[0].origin.file
    every = Counter(_trigrams(sentence.tags for sentence in sentences))
    written = Counter({"O": 1 - len(sentences)})  # those between the rows do not count
    for (_, tag, _), count in every.items():
        written[tag] += count
    written = +written
    known: Counter[str] = Counter()
    for tag, count in written.items():
        known.update(dict.fromkeys(reading.options(tag), count))
    scheme = "IOB2" if all(sentence.spans is not None for sentence in sentences) else reading.scheme
    if scheme is None and not _marks_spans(known):
        _refuse_disguised_spans(known, name)
        scheme = "IO" if schemes.are_bare_types(known) else "plain"
        if scheme == "IO":
            shown = first_few([tag for tag in known if tag != "O"], 3)
            warn(f"{name}: the tags {shown} are read as entity types. If not, set scheme to plain.", len(known), [])
    if scheme == "IO" and schemes.lack_prefixes(known):
        typed = {tag: EITHER.join(map(schemes.as_io, reading.options(tag))) or tag for tag in written}
        for sentence in sentences:
            sentence.tags[:] = map(typed.__getitem__, sentence.tags)
        return gold_corpus(sentences, replace(reading, scheme="IO"))

    types = (tag if scheme == "plain" else schemes.split_tag(tag)[1] for tag in known)
    warn_of_twins(dict.fromkeys(chain(types, (span.label for one in sentences for span in one.spans or ()))), name)
    open_tags = {tag for tag in written if reading.options(tag) != [tag]}
    trigrams: Counter[Trigram] = Counter()
    if scheme != "plain":
        _refuse_foreign_tags(known, sentences, reading)
        whole = (sentence.tags for sentence in sentences if open_tags.isdisjoint(sentence.tags))
        trigrams = Counter(_trigrams(whole)) if open_tags else every
        scheme = _find_scheme(list(known), trigrams, scheme)
    broken = {three for three in trigrams if 1 in schemes.illegal_positions(three, scheme)}
    converted = {three[:2]: sys.intern(schemes.convert(three[:2], scheme, "IOB2")[1]) for three in trigrams}
    changes = any(tag != new for (_, tag), new in converted.items())

    rows, illegal, several = Rows(), [], name != sentences[-1].origin.file
    sentences.reverse()
    while sentences:
        tokens, tags, _, origin, fields, document, _ = sentence = sentences.pop()
        lines = sentence.word_lines()
        if (broken or changes) and open_tags.isdisjoint(tags):
            before = ["O", *tags]
            if broken and not broken.isdisjoint(zip(before, tags, [*tags[1:], "O"], strict=False)):
                illegal += [IllegalTag(origin.file, lines[i], tags[i]) for i in schemes.illegal_positions(tags, scheme)]
            tags = [*map(converted.__getitem__, zip(before, tags, strict=False))] if changes else tags
        rows.add({"tokens": tokens, "tags": tags} | document_key(document, origin, several), lines[0], fields, origin)
    if illegal:
        places = [f"{file + ' ' if several else ''}{origin.unit} {line} ({tag})" for file, line, tag in illegal]
        logging.getLogger(__name__).warning(
            f"{illegal[0].file}: {len(illegal)} gold tag(s) break {scheme}; repaired by the conlleval rule: "
            f"{first_few(places, limit=20)}."
        )
    return replace(rows.done(), scheme=scheme, illegal=illegal, partial=bool(reading.partial_labels))


def document_key(document: str | None, origin: Origin, several: bool) -> Record:
    """A row's `document`, which among several files starts with the file's name."""
    return {} if document is None else {"document": sys.intern(f"{origin.file}#{document}") if several else document}


def _marks_spans(tags: Counter[str]) -> bool:
    if any(prefix in "BI" and kind for prefix, kind in map(schemes.split_tag, tags)) and looks_like_spans(tags):
        return True
    return set(tags) <= {"O"} or schemes.resolve_scheme(tags) != "plain"


def _refuse_disguised_spans(tags: Counter[str], name: str) -> None:
    """Read as plain tags, these would train with no constraints and be scored with no entities."""
    labels = list(tags)
    if all(label.lstrip("-").removesuffix(".0").isdecimal() for label in labels):
        raise ValueError(
            f"{name}: the tags are numbers ({first_few(labels, 5)}). Set tag_names to their names, from number 0 on, "
            "or set scheme to plain if the numbers are the names."
        )
    if any(label.startswith("b-") for label in labels) and looks_like_spans(map(str.upper, tags.elements())):
        raise ValueError(
            f"{name}: the tags ({first_few(labels, 5)}) look like span tags in lower case. Write the prefixes and O in "
            "capitals, or set scheme to plain."
        )


def _refuse_foreign_tags(tags: Collection[str], sentences: list[Sentence], reading: Reading) -> None:
    def place(tag: str) -> str:
        words = (
            (s.origin, line, written) for s in sentences for line, written in zip(s.word_lines(), s.tags, strict=True)
        )
        return next(
            f"{origin.file}, {origin.unit} {line}" for origin, line, written in words if tag in reading.options(written)
        )

    is_typed = any(schemes.split_tag(tag)[1] for tag in tags)
    for tag in tags:
        prefix, kind = schemes.split_tag(tag)
        if tag == UNKNOWN or (EITHER in tag and not any(map(schemes.is_foreign, tag.split(EITHER)))):
            raise ValueError(f"{place(tag)}: the tag {tag!r} leaves the answer open. Set partial_labels to allow that.")
        if tag != "O" and (prefix == "O" or (is_typed and not kind)):
            raise ValueError(
                f"{place(tag)}: {tag!r} is neither O nor a span tag such as B-PER. Correct it, or set scheme to plain "
                "if the tags mark no spans."
            )


def _find_scheme(labels: list[str], trigrams: Counter[Trigram], given: str | None) -> str:
    prefixes = {schemes.split_tag(label)[0] for label in labels} - {"O"}
    if given is not None:
        return given if given in ("IOB1", "IOB2") and prefixes <= {"B", "I"} else schemes.resolve_scheme(labels, given)
    if prefixes == {"I"}:
        return "IO"

    def faults(scheme: str) -> int:
        # Partly tagged rows cannot be checked, so their labels are counted too.
        alphabet = set(map(schemes.split_tag, schemes.label_inventory([""], scheme)))
        return sum(n for three, n in trigrams.items() if 1 in schemes.illegal_positions(three, scheme)) + sum(
            (prefix, "") not in alphabet for prefix in prefixes
        )

    if not prefixes <= {"B", "I"}:
        closed = ("IOBES", "BILOU", "BMES")
        return next((scheme for scheme in closed if not faults(scheme)), None) or min((*closed, "IOB2"), key=faults)
    # IOB1 opens entities with I-, and so does a slip in IOB2. It is IOB1 only if B- hardly ever opens one.
    strays = faults("IOB2")
    return "IOB1" if strays and strays > 10 * faults("IOB1") else "IOB2"
