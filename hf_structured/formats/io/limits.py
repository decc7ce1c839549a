"""The limits that readers hold while they read, so that a small file cannot fill the memory."""

from ..text.words import MAX_CHARACTERS, MAX_WORDS
from ..warnings import Place

MAX_GROWTH, ANY_GROWTH_BELOW = 200, 50_000_000  # of what is packed: times its size; bytes
MAX_CELLS = 20_000_000  # in some thousand rows of a sheet, once the short ones are filled up
MAX_JSON_DEPTH, MAX_BRACKET_DEPTH = 100, 1000


def past_limit(where: Place, what: str, limit: int, unit: str, advice: str = "Split it.") -> ValueError:
    return ValueError(f"{where}: {what} has more than {limit:,} {unit}, which is the limit. {advice}".rstrip())


def check_text(text: str, where: Place) -> str:
    if len(text) > MAX_CHARACTERS:
        raise past_limit(where, "the text", MAX_CHARACTERS, "characters")
    if len(text) > 2 * MAX_WORDS and len(text.split(maxsplit=MAX_WORDS)) > MAX_WORDS:
        raise past_limit(where, "the text", MAX_WORDS, "words")
    return text


def check_cells(rows: int, columns: int, where: Place) -> None:
    if rows * columns > MAX_CELLS:
        what = f"a run of {rows:,} rows in {columns:,} columns"
        raise past_limit(where, what, MAX_CELLS, "cells", "Delete the columns that are not needed.")


def unpacked_limit(packed: int) -> int:
    return max(MAX_GROWTH * packed, ANY_GROWTH_BELOW)


def check_growth(name: str, packed: int, unpacked: int) -> None:
    if unpacked > unpacked_limit(packed):
        raise ValueError(
            f"{name} unpacks to more than {ANY_GROWTH_BELOW:,} bytes and {MAX_GROWTH} times its size, which is the "
            "limit. If that is right, unpack it yourself, or save it as plain text."
        )
