"""Settings as they may be saved beside a model: without secrets, and without the layout of the user's disk."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

T = TypeVar("T")

_SECRET = re.compile(r"token|(.*_)?((hub|hf|auth|access|api)_token|api_?key|secret(_key)?|password|authorization)")
_ADDRESS = re.compile(r"(https?://)(?:[^/\s]*@)?([^?\s]*)\S*")  # without its login, and its query, which may sign it


def short_path(path: str) -> str:
    """From the current folder, or else only the last part."""
    whole = Path(os.path.abspath(path))
    is_near = whole.is_relative_to(Path.cwd()) and Path.cwd().name
    return whole.relative_to(Path.cwd()).as_posix() if is_near else whole.name


def _is_secret(key: object, value: object) -> bool:
    """The cost of a label named PASSWORD is none."""
    is_text = isinstance(value, str) and not re.fullmatch(r"[\d.e+-]{1,7}", value)
    return is_text and bool(_SECRET.fullmatch(str(key).lower()))


def _is_local_path(text: str) -> bool:
    """A text such as `/no_think` is none."""
    path = Path(text)
    return path.is_absolute() and len(path.parts) > 1 and os.path.lexists(Path(*path.parts[:2]))


def redacted(value: T, shorten: Callable[[str], str] = short_path) -> T:
    """Nested settings without their secrets, and with each absolute path shortened."""
    kept: object = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(kept, dict):
        kept = {key: redacted(item, shorten) for key, item in kept.items() if not _is_secret(key, item)}
    elif isinstance(kept, list | tuple):
        kept = [redacted(item, shorten) for item in kept]
    elif isinstance(kept, str) and (address := _ADDRESS.fullmatch(kept)):
        kept = address[1] + address[2]
    elif isinstance(kept, str) and _is_local_path(kept):
        kept = shorten(kept)
    return cast(T, kept)
