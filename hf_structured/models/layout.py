"""Backbones that read where each token stands. Without that input, Transformers puts them all in one place."""

from collections.abc import Collection

LAYOUT_INPUTS = ("bbox", "xpath_tags_seq")  # on a page, as for LayoutLM and LiLT; in a web page, for MarkupLM


def require_layout(needed: Collection[str], given: Collection[str] = ()) -> None:
    if missing := [name for name in needed if name not in given]:
        name = missing[0]
        raise ValueError(
            f"This backbone needs {name}, the place of each token, which text and rows of words do not supply. "
            f"Give tokenized rows with {name} to StructuredTrainer or model.decode, or use a backbone for plain text."
        )
