"""Documents: a row's neighbours as its context, and a long text cut as the training rows were. It needs no torch."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice, pairwise
from typing import TypeGuard

from sentencex import get_sentence_boundaries

from ...formats.corpus import GAP, Row
from ...formats.text.words import Words, join_words
from ...models.words import WordEncoder

DOCUMENT, BEFORE, AFTER = "document", "words_before", "words_after"  # keys of a row
CONTEXT_WORDS = 32  # on each side, where the training data has documents
MEASURED_ROWS = 20_000
_USUAL = 0.99  # the share of training rows that counts as usual
_ENCLOSING = re.compile(r"""["'“”„‘’«»‹›()\[\]{}]""")


def has_neighbours(rows: Iterable[Row]) -> bool:
    """Whether rows of words come as several documents, in order. A single id only marks the file."""
    ids = [row.get(DOCUMENT) for row in rows if "tokens" in row and "input_ids" not in row]
    runs = [(name, len(list(group))) for name, group in groupby(ids) if name is not None]
    names = {name for name, _ in runs}
    is_several = len({str(name).partition(GAP)[0] for name in names}) > 1
    return is_several and len(runs) <= 1.5 * len(names) and any(size > 1 for _, size in runs)


def with_neighbours(rows: Iterable[Row], count: int) -> list[Row]:
    """Each row with the `count` words before it and after it, from the adjacent rows of the same document."""
    found: list[Row] = []
    for document, group in groupby(rows, lambda row: row.get(DOCUMENT)):
        some = list(group)
        if document is None or any(BEFORE in row or "tokens" not in row for row in some):
            found += some
            continue
        words, start = [word for row in some for word in row["tokens"]], 0
        for row in some:
            end = start + len(row["tokens"])
            found.append({**row, BEFORE: words[max(0, start - count) : start], AFTER: words[end : end + count]})
            start = end
    return found


def sentence_starts(text: str) -> list[int]:
    return [sentence["start_index"] for sentence in get_sentence_boundaries("en", text)]


def _first_words(words: Words, characters: Iterable[int]) -> list[int]:
    """The words at which the text is cut, given characters; the first is 0."""
    starts = [start for start, _ in words.offsets]
    return sorted({0, *(bisect_left(starts, at) for at in characters)} - {len(starts)})


def measure_rows(rows: Iterable[Row]) -> dict[str, int] | None:
    """How much text a training row holds: the median of its `sentences`, the `most_sentences` that are usual, and
    the `most_words` of any. None for rows that are tokenized already."""
    texts = [words for row in rows if _are_words(words := row.get("tokens"))]
    if not texts:
        return None
    sample = (join_words(words, " ") for words in islice(texts, 0, None, 1 + len(texts) // MEASURED_ROWS))
    counts = sorted(len(sentences(words)) for words in sample)
    return {
        "sentences": counts[len(counts) // 2],
        "most_sentences": counts[int(_USUAL * (len(counts) - 1))],
        "most_words": max(map(len, texts)),
    }


def _are_words(words: object) -> TypeGuard[list[str]]:
    """A bad row is left to the check that names it."""
    return isinstance(words, list | tuple) and bool(words) and all(isinstance(word, str) for word in words)


def sentences(words: Words) -> list[tuple[int, int]]:
    """The range of words of each sentence."""
    return list(pairwise([*_first_words(words, sentence_starts(words.text)), len(words.offsets)]))


def pieces(words: Words, size: Mapping[str, int], is_row: bool = False) -> list[tuple[int, int]]:
    """The ranges of words to read one by one, so that each is like a training row of this `size`.

    A text that could be such a row stays whole. If it `is_row` by its writer's choice, only its length can tell.
    """
    count = len(words.offsets)
    fits = count <= size["most_words"]
    if fits and is_row:
        return [(0, count)]
    found = sentences(words)
    if fits and len(found) <= size["most_sentences"]:
        return [(0, count)]
    firsts = _first_words(words, _more_starts(words, found, size["most_words"]))
    return list(pairwise([*firsts[:: size["sentences"]], count]))


def _more_starts(words: Words, found: Sequence[tuple[int, int]], most_words: int) -> Iterator[int]:
    """A sentence that is too long may be lines without full stops, or follow a quotation mark that never closes."""
    for first, end in found:
        yield (start := words.offsets[first][0])
        if end - first > most_words:
            text = words.text[start : words.offsets[end - 1][1]]
            yield from (start + at for at in sentence_starts(_ENCLOSING.sub(" ", text)))
            yield from (start + line.end() for line in re.finditer("\n", text))


def encoded_pieces(
    encoder: WordEncoder, words: list[str], ranges: Sequence[tuple[int, int]], context_words: int, row: Row
) -> list[Row]:
    """The features of each range of words, in its context: the other words, and the neighbours that `row` holds."""
    before = row.get(BEFORE, ())
    document = [*before, *words, *row.get(AFTER, ())]
    found = []
    for start, end in ((len(before) + start, len(before) + end) for start, end in ranges):
        left, right = document[max(0, start - context_words) : start], document[end : end + context_words]
        found.append(encoder(document[start:end], left, right))
    return found
