"""Validation data drawn from the training data."""

import random
from collections.abc import Callable, Hashable
from dataclasses import replace

from .corpus import Corpus, Record


def hold_out(corpus: Corpus, size: float, key: Callable[[Record], Hashable] = repr) -> tuple[Corpus, Corpus]:
    """The rows to train on, and about `size` others: a share below 1, or a count. The draw is always the same.

    A document stays on one side, unless one is larger than either side. Then, as without documents, rows with the
    same `key` do.
    """
    total = len(corpus.rows)
    if isinstance(size, bool) or not (0 < size < 1 or (1 < size < total and size % 1 == 0)):
        raise ValueError(f"validation_split must be a share such as 0.1, or from 2 to {total - 1} rows, not {size}")
    wanted = max(1, round(size * total)) if size < 1 else int(size)
    groups = _grouped([row.get("document") or key(row) for row in corpus.rows])
    if max(map(len, groups)) > min(wanted, total - wanted):
        groups = _grouped(list(map(key, corpus.rows)))
    if len(groups) < 2:
        raise ValueError("validation_split needs at least two different rows")
    random.Random(0).shuffle(groups)
    held: set[int] = set()
    for group in groups[:-1]:
        if len(held) < wanted:
            held.update(group)
    train = corpus.subset([index for index in range(total) if index not in held])
    return train, replace(corpus.subset(sorted(held)), warnings=[])


def _grouped(keys: list[Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return list(groups.values())
