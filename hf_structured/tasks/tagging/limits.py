"""How large a tagger may be. It needs no torch."""

MAX_TAGS = 4096


def check_tags(count: int) -> None:
    if count > MAX_TAGS:
        raise ValueError(
            f"A tagger may have {MAX_TAGS:,} tags, not {count:,}, since time and memory grow with the square of their "
            "number. Merge rare types, or check that tag_column holds types and not names or ids."
        )
