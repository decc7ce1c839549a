"""A row of text: its references, and the other columns of its file."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps

from ...formats.corpus import Corpus, Row

OTHER_COLUMNS = "other_columns"
"""A row's entry for them. Beside its own keys, one named `target` or `prompt` would be taken for those."""


def with_columns(corpus: Corpus) -> Corpus:
    pairs = zip(corpus.rows, corpus.fields, strict=True)
    return replace(corpus, rows=[{**row, OTHER_COLUMNS: fields} if fields else row for row, fields in pairs])


def keeping_columns(reader: Callable[..., Corpus]) -> Callable[..., Corpus]:
    return wraps(reader)(lambda *args, **options: with_columns(reader(*args, **options)))


def columns_of(row: Row) -> Row:
    return {key: value for key, value in row.items() if key != OTHER_COLUMNS} | (row.get(OTHER_COLUMNS) or {})


def reference_texts(row: Row) -> list[str]:
    """The row's `references`, after its `target` unless that is one of them."""
    target, references = row.get("target"), row.get("references")
    references = [] if references is None else references
    if isinstance(references, str) or not all(isinstance(text, str) for text in [*references, target or ""]):
        raise ValueError("'target' must be a text and 'references' a list of texts")
    return list(references) if target is None or target in references else [target, *references]
