"""How large a tagger may be. It needs no torch."""

MAX_TAGS = 4096
MAX_SCORES = 100_000_000  # a text's words times the tags


def check_tags(count: int, words: int = 0) -> None:
    if count > MAX_TAGS:
        raise ValueError(
            f"A tagger may have {MAX_TAGS:,} tags, not {count:,}, since time and memory grow with the square of their "
            "number. Merge rare types, or check that tag_column holds types and not names or ids."
        )
    if count * words > MAX_SCORES:
        limit = MAX_SCORES // count
        raise ValueError(f"The text has {words:,} words, and with {count:,} tags the limit is {limit:,}. Split it.")
