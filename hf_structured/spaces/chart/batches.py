"""The kernels that run over the rows `first` to `stop` of a batch."""

from math import inf, nan
from typing import NamedTuple

import numpy as np

from ..compiled import Array, kernel, subroutine
from .inside import inside, outside
from .labels import baseline, spread_labels, sum_labels
from .walks import derive, write_empty


class Batch(NamedTuple):
    scores: Array
    by_start: Array  # the same as [batch, length, width · labels]
    lengths: Array
    rooted: Array
    rules: Array
    is_label: Array  # [1, labels and a vector more]: 1 for each label but 0
    is_usable: bool  # whether no rule is NaN or +inf


@subroutine
def _fill(batch: Batch, index: int, summed: Array, table: Array, tops: Array, work: Array, best: bool) -> float:
    """A row's log partition or highest score: NaN if any score is NaN or +inf, and +inf if "no span" scores -inf."""
    scores, length = batch.scores[index], batch.lengths[index]
    if batch.rules.shape[1]:
        empty = baseline(scores, length) if batch.is_usable else nan
    else:
        empty = sum_labels(batch.by_start[index], length, scores.shape[2], batch.is_label, summed, best)
    if length == 0 or not empty > -inf:
        return inf if empty == -inf else empty
    return empty + inside(scores, length, batch.rooted[index], batch.rules, summed, table, tops, work, best)


@kernel
def expectations(
    first: int, stop: int, batch: Batch, gradient: bool, totals: Array, summed: Array, chances: Array, marginals: Array,
    counts: Array, table: Array, tops: Array, work: Array, masses: Array, held: Array, products: Array,
) -> None:  # fmt: skip
    for index in range(first, stop):
        totals[index] = _fill(batch, index, summed[index], table, tops, work, np.bool_(False))
        if gradient and -inf < totals[index] < inf and batch.lengths[index]:
            outside(
                batch.scores[index], batch.lengths[index], batch.rooted[index], batch.rules, table, tops, work,
                masses, held, products, chances[index], marginals[index], counts[index],
            )  # fmt: skip


@kernel
def spread(
    first: int, stop: int, batch: Batch, totals: Array, summed: Array, chances: Array, weights: Array, out: Array
) -> None:
    """The marginals without rules, each row's times its weight."""
    for index in range(first, stop):
        length = batch.lengths[index] if totals[index] > -inf else 0
        spread_labels(
            batch.by_start[index], length, batch.scores.shape[3], summed[index], chances[index],
            weights[index], out[index],
        )  # fmt: skip


@kernel
def search(
    first: int, stop: int, batch: Batch, is_filled: bool, uniforms: Array, totals: Array, regrets: Array,
    outputs: Array, tables: Array, tops: Array, work: Array, summed: Array, choices: Array, branches: Array,
    stack: Array, values: Array,
) -> None:  # fmt: skip
    """`tables` and `tops` hold one row as scratch or, if `is_filled`, all rows, whose `totals` are then given."""
    for index in range(first, stop):
        own, length = index if is_filled else 0, batch.lengths[index]
        if not is_filled:
            totals[index] = _fill(batch, index, summed, tables[0], tops[0], work, uniforms.shape[1] == 0)
        if -inf < totals[index] < inf:
            derive(
                batch.scores[index], length, batch.rooted[index], batch.rules, tables[own], tops[own], uniforms[index],
                choices, branches, stack, values, regrets[index], outputs[index],
            )  # fmt: skip
        elif totals[index] != -inf:  # any output will do, so that the NaN reaches the loss
            for output in outputs[index]:
                write_empty(output, length)
