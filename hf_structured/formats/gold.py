"""From tags as they were written to legal IOB2: the scheme of a corpus, and the repair of what breaks it."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..messages import first_few
from . import schemes
from .corpus import Corpus, IllegalTag, composed
from .schemes import EITHER, UNKNOWN
from .tables import class_name

logger = logging.getLogger(__name__)


class Sentence(NamedTuple):
    tokens: list[str]
    tags: list[str]
    lines: list[int]  # one for each word


def looks_like_spans(tags: Iterable[str]) -> bool:
    """Whether most tags are `O` or span tags, so that the rest are mistakes and not another kind of tag."""
    counts = Counter(tags)
    if "B" in counts and all(len(tag) == 1 and tag.isupper() for tag in counts):
        return schemes.resolve_scheme(counts) != "plain"
    del counts[UNKNOWN]
    return 2 * sum(n for tag, n in counts.items() if schemes.is_span_tag(tag.partition(EITHER)[0])) > counts.total()


def gold_corpus(
    sentences: list[Sentence],
    name: str,
    unit: str,
    tag_names: Sequence[str] | str | None,
    scheme: str | None,
    partial_labels: bool,
) -> Corpus:
    """Name numbered tags, find the scheme, and repair and convert span tags."""
    scheme = None if scheme is None else schemes.scheme_name(scheme)
    if isinstance(tag_names, str):
        tag_names = tag_names.replace(",", " ").split()

    def options(tag: str) -> list[str]:
        if not partial_labels:
            return [tag]
        return [] if tag == UNKNOWN else tag.split(EITHER)

    sentences = [Sentence([*map(composed, s.tokens)], [*map(composed, s.tags)], s.lines) for s in sentences]
    first_line: dict[str, int] = {}
    for sentence in sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=True):
            first_line.setdefault(tag, line)
    places = {tag: f"{name}, {unit} {line}" for tag, line in first_line.items()}
    if tag_names:
        names = {
            tag: EITHER.join(class_name(option, tag_names, place) for option in options(tag)) or tag
            for tag, place in places.items()
        }
        sentences = [sentence._replace(tags=[names[tag] for tag in sentence.tags]) for sentence in sentences]
        places = {names[tag]: place for tag, place in places.items()}
    places = {option: place for tag, place in reversed(places.items()) for option in options(tag)}
    places = dict(reversed(places.items()))

    is_whole = [all(options(tag) == [tag] for tag in set(sentence.tags)) for sentence in sentences]
    known = [option for sentence in sentences for tag in sentence.tags for option in options(tag)]
    if scheme is None and not _marks_spans(known):
        _refuse_disguised_spans(known, name)
        scheme = "plain"
    if scheme != "plain":
        _refuse_foreign_tags(places)
        whole = [sentence.tags for sentence, keep in zip(sentences, is_whole, strict=True) if keep]
        scheme = _find_scheme(list(places), whole, scheme)

    corpus = Corpus([], [sentence.lines[0] for sentence in sentences], scheme, partial=partial_labels)
    for (tokens, tags, lines), repair in zip(sentences, is_whole, strict=True):
        if repair:
            corpus.illegal += [IllegalTag(name, lines[i], tags[i]) for i in schemes.illegal_positions(tags, scheme)]
        corpus.rows.append({"tokens": tokens, "tags": schemes.convert(tags, scheme, "IOB2") if repair else tags})
    if corpus.illegal:
        shown = first_few([f"{unit} {line} ({tag})" for _, line, tag in corpus.illegal], limit=20)
        logger.warning(
            f"{name}: {len(corpus.illegal)} gold tag(s) break {scheme}; repaired by the conlleval rule: {shown}."
        )
    return corpus


def _marks_spans(tags: list[str]) -> bool:
    labels = set(tags)
    if any(prefix in "BI" and kind for prefix, kind in map(schemes.split_tag, labels)) and looks_like_spans(tags):
        return True
    return labels <= {"O"} or schemes.resolve_scheme(labels) != "plain"


def _refuse_disguised_spans(tags: list[str], name: str) -> None:
    """Read as plain tags, these would train with no constraints and be scored with no entities."""
    labels = list(dict.fromkeys(tags))
    if all(label.lstrip("-").removesuffix(".0").isdecimal() for label in labels):
        raise ValueError(
            f"{name}: the tags are numbers ({first_few(labels, 5)}). Set tag_names to their names, from number 0 on, "
            "or set scheme to plain if the numbers are the names."
        )
    if any(label.startswith("b-") for label in labels) and looks_like_spans(map(str.upper, tags)):
        raise ValueError(
            f"{name}: the tags ({first_few(labels, 5)}) look like span tags in lower case. Write the prefixes and O in "
            "capitals, or set scheme to plain."
        )


def _refuse_foreign_tags(places: dict[str, str]) -> None:
    is_typed = any(schemes.split_tag(tag)[1] for tag in places)
    for tag, place in places.items():
        prefix, kind = schemes.split_tag(tag)
        if tag == UNKNOWN or (EITHER in tag and not any(map(schemes.is_foreign, tag.split(EITHER)))):
            raise ValueError(f"{place}: the tag {tag!r} leaves the answer open. Set partial_labels to allow that.")
        if tag != "O" and (prefix == "O" or (is_typed and not kind)):
            raise ValueError(
                f"{place}: {tag!r} is neither O nor a span tag such as B-PER. Correct it, or set scheme to plain if "
                "the tags mark no spans."
            )


def _find_scheme(labels: list[str], rows: list[list[str]], given: str | None) -> str:
    prefixes = {schemes.split_tag(label)[0] for label in labels} - {"O"}
    if given is not None:
        return given if given in ("IOB1", "IOB2") and prefixes <= {"B", "I"} else schemes.resolve_scheme(labels, given)
    if prefixes == {"I"}:
        return "IO"

    def faults(scheme: str) -> int:
        # Partly tagged rows cannot be checked, so their labels are counted too.
        alphabet = set(map(schemes.split_tag, schemes.label_inventory([""], scheme)))
        return sum(len(schemes.illegal_positions(tags, scheme)) for tags in rows) + sum(
            (prefix, "") not in alphabet for prefix in prefixes
        )

    if not prefixes <= {"B", "I"}:
        closed = ("IOBES", "BILOU", "BMES")
        return next((scheme for scheme in closed if not faults(scheme)), None) or min((*closed, "IOB2"), key=faults)
    # IOB1 opens entities with I-, and so does a slip in IOB2. It is IOB1 only if B- hardly ever opens one.
    strays = faults("IOB2")
    return "IOB1" if strays and strays > 10 * faults("IOB1") else "IOB2"
