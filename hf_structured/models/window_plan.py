"""Where the windows of a long row lie, and rows of ids read through them. It needs no torch."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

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


def padded(rows: Sequence[Sequence[int] | np.ndarray], fill: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows, padded on the right, and their attention mask: both int64 `[rows, longest]`."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    values = np.full(mask.shape, fill, np.int64)
    values[mask] = np.concatenate(rows)
    return values, mask.astype(np.int64)


def read_in_windows(
    run: Callable[[np.ndarray, np.ndarray], np.ndarray],
    rows: Sequence[Sequence[int] | np.ndarray],
    window: int,
    pad_id: int,
) -> list[np.ndarray]:
    """`[tokens, scores]` for each row of ids, where `run(input_ids, attention_mask)` reads at most `window` tokens."""
    if max(map(len, rows)) <= window:
        return [scores[: len(row)] for scores, row in zip(run(*padded(rows, pad_id)), rows, strict=True)]
    plans = [plan(len(row), window) for row in rows]
    pieces = [piece for row, (windows, _) in zip(rows, plans, strict=True) for piece in np.asarray(row)[windows]]
    ids, mask = padded(pieces, pad_id)
    size = max(1, TOKENS_AT_ONCE // window)
    scores = np.concatenate([run(ids[at : at + size], mask[at : at + size]) for at in range(0, len(ids), size)])
    scores = scores.reshape(len(ids) * window, -1)
    firsts = accumulate((len(windows) * window for windows, _ in plans), initial=0)
    return [scores[first + places] for first, (_, places) in zip(firsts, plans, strict=False)]
