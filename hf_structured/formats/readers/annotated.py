"""Readers of words with spans that may overlap."""

from dataclasses import replace
from typing import Any

from ..corpus import Corpus, uncollected
from ..io.files import Paths
from ..schemes import read_spans
from ..tables.table import Column
from .gold_tags import Reading, Sentence, TagNames, gold_corpus
from .tagged import dataset_sentences, file_sentences


@uncollected()
def read_annotated(
    path: Paths,
    tag_column: int | str | None = None,
    *,
    target_path: Paths | None = None,
    token_column: int | str | None = None,
    sentence_column: int | str | None = None,
    tag_names: TagNames = None,
    scheme: str | None = None,
    offsets: str | None = None,
    split_as: str | dict = "punctuation",
    format: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Rows of `tokens` and `spans`, from whatever `read_tagged` reads and with its options.

    A span is `{start, end, label}` in words, the end excluded. Outer spans come first, and equal ones as in the file.
    """
    reading = Reading(
        tag_column, token_column, sentence_column, tag_names, scheme, offsets=offsets, split_as=split_as, flat=False
    )
    return _with_spans(file_sentences(path, target_path, reading, format, encoding), reading)


def annotated_rows(dataset: Any, tag_column: Column = None, **options: Any) -> Corpus:
    """As `read_annotated`, from a `datasets.Dataset` or a list of dicts."""
    reading = Reading(tag_column, **options, flat=False)
    return _with_spans(dataset_sentences(dataset, reading), reading)


def _with_spans(sentences: list[Sentence], reading: Reading) -> Corpus:
    given, name = [sentence.spans for sentence in sentences], sentences[0].origin.file
    corpus = gold_corpus(sentences, reading)
    if corpus.scheme == "plain":
        raise ValueError(f"{name}: the tags mark no spans. Set tag_column to a column that does.")
    rows = []
    for row, spans in zip(corpus.rows, given, strict=True):
        spans = read_spans(row["tags"], "IOB2") if spans is None else spans
        listed = [{"start": start, "end": end, "label": label} for label, start, end in spans]
        rows.append({"tokens": row["tokens"], "spans": listed} | {key: row[key] for key in row.keys() & {"document"}})
    return replace(corpus, rows=rows)
