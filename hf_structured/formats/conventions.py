"""How a corpus splits text into words, as its words show."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import regex

from .word_breaks import (
    ALPHANUMERIC,
    CLITIC,
    LETTER,
    LINK,
    PUNCTUATION,
    SIDES,
    Convention,
    Splitting,
    splitting_of,
    word_offsets,
)

MOST_ROWS, MOST_JOINTS, MOST_WORDS = 50_000, 200, 30_000
UNSURE = 3  # a mark on its own counts this much less: it may have stood between spaces, where no joint touches it
_MARKS = regex.compile(r"[\pP\p{Sm}\p{Sc}\p{Sk}]+")
_LISTABLE = regex.compile(r"[^\s\d@]{2,12}")  # neither a number nor an address goes into a config
_BEFORE = {kind: regex.compile(pattern, regex.V1) for kind, pattern in SIDES.items()}
_CLITIC, _LINK, _LETTER, _ALPHANUMERIC = (regex.compile(p, regex.V1) for p in (CLITIC, LINK, LETTER, ALPHANUMERIC))


def _joint(before: str, mark: str, after: str) -> str:
    kinds = _BEFORE if mark == "." else "a0_"
    left = next((kind for kind in kinds if _BEFORE[kind].match(before, len(before))), "_")
    return left + mark.replace("’", "'") + ("a" if _LETTER.match(after) else "0" if _ALPHANUMERIC.match(after) else "_")


def _inner_joints(word: str) -> Iterator[str]:
    for match in _MARKS.finditer(word):
        joint = _joint(word[: match.start()], match[0], word[match.end() :])
        if len(match[0]) <= 3 and (joint[0] + joint[-1] != "__" or match[0] == word != word[0]):
            yield joint


def _cut_joints(before: str, word: str, after: str) -> Iterator[str]:
    """Those that would have kept this word together with a neighbour."""
    if _MARKS.fullmatch(word):
        yield from {_joint(*three) for three in ((before, word, after), (before, word, ""), ("", word, after))}
        if before == word == after or (before == word and word == "-"):
            yield f"_{word * (2 if word == '-' else 3)}_"
    elif word[-1] in "'’-":  # l' homme
        yield _joint(word[:-1], word[-1], after)
    elif word[0] in "'’-" and not _CLITIC.fullmatch(word):
        yield _joint(before, word[0], word[1:])


def learnt_splitting(sentences: Iterable[Sequence[str]], known: Splitting) -> Splitting:
    """A mark stays in its word if the corpus mostly keeps it there.

    What the corpus never shows stays as `known`, unless the corpus cuts most of what that would keep.
    """
    counts: Counter[str] = Counter()
    contexts: Counter[tuple[str, str, str]] = Counter()
    for words in sentences:
        counts.update(words)
        triples = zip(["", *words], words, [*words[1:], ""], strict=False)
        contexts.update((a[-4:], word, b[:3]) for a, word, b in triples if word and not word.isalnum())

    kept, cut, apart = Counter[str](), Counter[str](), Counter[str]()
    for word, count in counts.items():
        if word.isalnum():
            continue
        clitic = _CLITIC.search(word)
        if clitic and clitic.end() == len(word):
            (cut if clitic.start() else kept)["clitics"] += count
        if _LINK.fullmatch(word):
            kept["links"] += count
        elif not (clitic and clitic[0] == word):
            for joint in _inner_joints(word):
                kept[joint] += count
    for (before, word, after), count in contexts.items():
        cut.update(dict.fromkeys(_cut_joints(before, word, after), count if _MARKS.fullmatch(word) else UNSURE * count))
        cut["clitics"] += count * (word in "'’" and after.lower() in ("s", "t", "m", "re", "ve", "ll", "d"))
        cut["links"] += count * (before + word in ("http:", "ttps:", "www."))
        apart[before + word] += count

    def is_kept(key: str, by_default: bool) -> bool:
        weight = 1 if "_" in (key[0], key[-1]) else UNSURE
        return weight * kept[key] >= cut[key] if kept[key] or cut[key] else by_default

    shown = [is_kept(joint, False) for joint in known.joints.split() if kept[joint] or cut[joint]]
    if 3 * sum(shown) < len(shown):
        known = PUNCTUATION
    has_clitics = kept["clitics"] > cut["clitics"] if kept["clitics"] or cut["clitics"] else known.clitics
    kept["a'a"] += cut["a'a"] * (kept["clitics"] > cut["clitics"])  # those were quotation marks
    seen = [joint for joint, _ in kept.most_common() if joint not in ("clitics", "links")]
    joints = [j for j in dict.fromkeys([*known.joints.split(), *seen]) if is_kept(j, j in known.joints.split())]
    if not {"A.a", "i.a"} & {*joints}:
        joints = [joint for joint in joints if joint[0] != "d" or kept[joint]]
    rules = Splitting(" ".join(sorted(joints[:MOST_JOINTS])), has_clitics, is_kept("links", known.links))
    candidates = dict.fromkeys([*(word for word, _ in counts.most_common()), *known.words.split()])
    whole = (word for word in candidates if counts[word] >= apart[word[-5:]] and _LISTABLE.fullmatch(word))
    odd = (word for word in whole if not (word.isascii() and word.isalpha()))
    listed = (
        word for word in odd if word[-1] in "'’" or len(word_offsets(f"{word} a", rules)) > 2
    )  # l' precedes a word
    return rules._replace(words=" ".join(sorted(islice(listed, MOST_WORDS))))


def word_splitting(rows: Iterable[Mapping[str, Any]], known: Convention) -> Convention:
    """What a model should record after training on these rows. A convention that was chosen by name stays."""
    start = splitting_of(known)
    if isinstance(known, str) or start is None:
        return known
    sentences = []
    for row in islice(rows, MOST_ROWS):
        if "input_ids" in row or not isinstance(words := row.get("tokens"), list | tuple):
            break
        sentences.append([word for word in words if isinstance(word, str)])
    return learnt_splitting(sentences, start)._asdict() if sentences else known
