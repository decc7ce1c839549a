"""The windows in which a long text is read, or a long pair of texts. It needs no torch."""

import numpy as np

from ...models.window_plan import plan, stride


def windows_of(is_marker: np.ndarray, window: int) -> np.ndarray:
    """The tokens of each window, `[windows, at most window]`, for a row whose markers `[length]` part its texts.

    A single text has a tagger's windows. Each window of a pair holds all the markers and a piece of both texts, which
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
