"""Parts of messages to the user."""

import difflib
from collections.abc import Collection
from typing import Any


def unknown(kind: str, name: object, known: Collection[str], meant: str | None = None) -> ValueError:
    """The error for a misspelt name, with the nearest known one."""
    nearest = [meant] if meant else difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Known: {', '.join(known) or 'none'}."
    return ValueError(f"Unknown {kind} {name!r}. {hint}")


def first_few(items: list[Any], limit: int = 10) -> str:
    """A list short enough for a message."""
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
