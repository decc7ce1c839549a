"""A file's inputs, in one piece."""

from hf_structured.formats.inputs import source_inputs, token_inputs


def read_tokens(path, **options):
    (corpus,) = token_inputs(path, **options)
    return corpus


def read_sources(path, **options):
    first, *others = source_inputs(path, **options)
    for piece in others:
        first.rows += piece.rows
        first.lines += piece.lines
    return first
