"""Where the windows of a long row lie, and rows of ids read through them. It needs no torch."""

from collections.abc import Callable, Sequence

import numpy as np

from .by_length import map_pieces

TOKENS_AT_ONCE = 8192  # windows go through the backbone in groups of about this size


def stride(window: int) -> int:
    """From the start of one window to that of the next."""
    return max(1, (window - 2) * 3 // 4)


def plan(length: int, window: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows over a row: the tokens of each, `[windows, window]`, and each token's place in them, `[length]`.

    Every window repeats the row's first and last token, which are the tokenizer's markers. Neighbours overlap by a
    quarter, and a token is read from the window in which it lies furthest from an edge.
    """
    tokens = np.arange(length)
    if length <= window:
        return tokens[None], tokens
    inner = window - 2
    last = length - 1 - inner
    starts = np.append(np.arange(1, last, stride(window)), last)
    windows = starts[:, None] + np.arange(-1, inner + 1)
    windows[:, 0], windows[:, -1] = 0, length - 1
    owner = np.searchsorted((starts[1:] + starts[:-1] + inner) // 2, tokens, side="right")
    return windows, owner * window + tokens - starts[owner] + 1


def windows_of(is_marker: np.ndarray, window: int) -> np.ndarray:
    """The tokens of each window, `[windows, at most window]`, for a row whose markers `[length]` part its texts.

    A single text has those of `plan`. Each window of a pair holds all the markers and a piece of both texts, which
    advance in step. A text that takes at most half the room is whole in each.
    """
    words = np.flatnonzero(~is_marker)
    texts = np.split(words, np.flatnonzero(np.diff(words) > 1) + 1)
    room = window - int(is_marker.sum())
    if len(is_marker) <= window or len(texts) != 2 or room < 2:
        return plan(len(is_marker), window)[0]
    first = min(len(texts[0]), max(room // 2, room - len(texts[1])))
    sides = list(zip(texts, (first, room - first), strict=True))
    steps = max(-((size - len(text)) // stride(size)) for text, size in sides)
    numbers = np.arange(steps + 1)[:, None]
    pieces = [text[numbers * (len(text) - size) // steps + np.arange(size)] for text, size in sides]
    return np.sort(np.hstack([*pieces, np.tile(np.flatnonzero(is_marker), (steps + 1, 1))]))


def padded(rows: Sequence[Sequence[int] | np.ndarray], fill: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows, padded on the right, and their attention mask: both int64 `[rows, longest]`."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    values = np.full(mask.shape, fill, np.int64)
    values[mask] = np.concatenate(rows)
    return values, mask.astype(np.int64)


def read_in_windows(
    run: Callable[..., np.ndarray], rows: Sequence[Sequence[int]], window: int, pad_id: int
) -> list[np.ndarray]:
    """`[tokens, scores]` for each row of ids, where `run(input_ids, attention_mask)` reads at most `window` tokens."""

    def read(some: Sequence[Sequence[int] | np.ndarray]) -> np.ndarray:
        input_ids, attention_mask = padded(some, pad_id)
        return run(input_ids=input_ids, attention_mask=attention_mask)

    if max(map(len, rows)) <= window:
        return [scores[: len(row)] for scores, row in zip(read(rows), rows, strict=True)]
    plans = [plan(len(row), window) for row in rows]
    pieces = [np.asarray(row)[windows] for row, (windows, _) in zip(rows, plans, strict=True)]
    scores = map_pieces(read, pieces, len, TOKENS_AT_ONCE)
    return [np.concatenate(parts)[places] for parts, (_, places) in zip(scores, plans, strict=True)]
