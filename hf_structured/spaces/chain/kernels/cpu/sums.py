"""Kernels that sum over paths: the partition, its first two derivatives, samples and messages.

Each handles the rows `first` to `stop` of a batch. The notation is that of `forward`.
"""

from math import inf, nan

from ....compiled import Array, kernel, subroutine
from ....simd import LANES, add_four_sum_products, lane_sum, load, splat, store, sum_product
from .forward import INVERSES, MOVES, MOVES_INTO, SPARE, WEIGHTS, Batch, conditional, forward, unpack_row
from .paths import add_path, path_score

FLOWS, MARGINALS, PREFIXES, WEIGHTED_PREFIXES, CENTRED, CHANGES = range(4, 10)  # the later planes of `work`
_BLOCK = 64  # positions in one matrix product, so that its operands stay in cache


@subroutine
def _fill(values: Array, rows: int, value: float) -> None:
    for row in range(rows):
        for j in range(0, values.shape[1], LANES):
            store(values, row, j, splat(values, value))


@subroutine
def _pull_back(count: int, in_logs: bool, tables: Array, work: Array, values: Array) -> None:
    """From the last position to the first, values[t-1, i] += Σⱼ P_t(i | j)·values[t, j]."""
    weights, inverses, flows, spare = work[WEIGHTS], work[INVERSES], work[FLOWS], work[SPARE]
    into, width = tables[MOVES_INTO], values.shape[1]
    for t in range(count - 1, 0, -1):
        for j in range(0, width, LANES):
            store(flows, t, j, load(values, t, j) * load(inverses, t, j))
        sum_product(spare[0], flows[t], into)
        for i in range(0, width, LANES):
            store(values, t - 1, i, load(values, t - 1, i) + load(spare, 0, i) * load(weights, t - 1, i))
        for j in range(len(into) if in_logs else 0):
            if inverses[t, j] == 0 and values[t, j] != 0 and conditional(t, j, tables, work) > -inf:
                for i in range(0, width, LANES):
                    store(values, t - 1, i, load(values, t - 1, i) + load(spare, 0, i) * values[t, j])


@subroutine
def _marginals(count: int, in_logs: bool, tables: Array, work: Array) -> None:
    weights, marginals = work[WEIGHTS], work[MARGINALS]
    _fill(marginals, count, 0.0)
    masses = splat(weights, 0.0)
    for j in range(0, weights.shape[1], LANES):
        masses = masses + load(weights, count - 1, j)
    for j in range(0, weights.shape[1], LANES):
        store(marginals, count - 1, j, load(weights, count - 1, j) / lane_sum(masses))
    _pull_back(count, in_logs, tables, work, marginals)


@subroutine
def _add_pairs(
    count: int, in_logs: bool, tables: Array, work: Array, values: Array, factors: Array, pairs: Array, out: Array
) -> None:
    """out[i, j] += Σₜ factors[t-1, i]·P_t(i | j)·values[t, j], straight after `values` was pulled back.

    Empty `factors` stand for ones. Otherwise WEIGHTED_PREFIXES holds weights·factors.
    """
    inverses, flows, spare, moves = work[INVERSES], work[FLOWS], work[SPARE], tables[MOVES]
    sources = work[WEIGHTED_PREFIXES] if len(factors) else work[WEIGHTS]
    tags = len(moves)
    _fill(pairs, len(pairs), 0.0)
    for t in range(1, count, _BLOCK):
        block = flows[t : min(t + _BLOCK, count)]
        for i in range(0, tags, 4):
            add_four_sum_products(pairs[i], sources[t - 1 :, i], block)
    for i in range(tags):
        for j in range(0, pairs.shape[1], LANES):
            store(pairs, i, j, load(pairs, i, j) * load(moves, i, j))
    for t in range(1, count if in_logs else 0):
        for j in range(tags):
            if inverses[t, j] == 0 and values[t, j] != 0 and conditional(t, j, tables, work) > -inf:
                for i in range(tags):
                    pairs[i, j] += spare[0, i] * values[t, j] * (factors[t - 1, i] if len(factors) else 1.0)
    for i in range(tags):
        for j in range(tags):
            out[i, j] += pairs[i, j]


@subroutine
def _finish(count: int, total: float, values: Array, mask: Array, per_position: Array, per_table: Array) -> None:
    """Write out a row's `values`, and its first and last ones as the derivatives in the start and end scores."""
    if not total > -inf:
        _fill(values, count, 0.0 if total == -inf else nan)
    unpack_row(values, mask, per_position)
    tags = per_position.shape[1]
    for tag in range(tags if count and len(per_table) else 0):
        per_table[tags, tag], per_table[tags + 1, tag] = values[0, tag], values[count - 1, tag]


@kernel
def expectations(
    first: int, stop: int, batch: Batch, shift: float, narrow: bool, tables: Array,
    gold: Array, totals: Array, marginals: Array, counts: Array, kept: Array, work: Array, pairs: Array,
) -> None:  # fmt: skip
    """The log partitions and, unless their arrays are empty, the marginals and the expected counts (given zeroed)."""
    for row in range(first, stop):
        count, total, in_logs = forward(batch, row, shift, narrow, tables, kept, work)
        totals[row] = total - path_score(batch, row, gold[row, 0]) if gold.size else total
        if marginals.size:
            if count and total > -inf:
                _marginals(count, in_logs, tables, work)
                if counts.size:
                    _add_pairs(count, in_logs, tables, work, work[MARGINALS], pairs[:0], pairs, counts[row])
            _finish(count, total, work[MARGINALS], batch.mask[row], marginals[row], counts[row])
        if gold.size:
            add_path(batch.mask[row], gold[row, 0], -1.0, marginals[row], counts[row])


@subroutine
def _expected_prefixes(count: int, in_logs: bool, tables: Array, work: Array) -> None:
    """Turn the costs in PREFIXES into the expected cost so far given each tag, and fill WEIGHTED_PREFIXES."""
    weights, inverses, prefixes, weighted = work[WEIGHTS], work[INVERSES], work[PREFIXES], work[WEIGHTED_PREFIXES]
    spare, width = work[SPARE], work.shape[2]
    for t in range(count):
        if t:
            sum_product(spare[0], weighted[t - 1], tables[MOVES])
            for j in range(0, width, LANES):
                store(prefixes, t, j, load(prefixes, t, j) + load(spare, 0, j) * load(inverses, t, j))
            for j in range(tables.shape[1] if in_logs else 0):
                if inverses[t, j] == 0 and conditional(t, j, tables, work) > -inf:
                    for i in range(0, width, LANES):
                        prefixes[t, j] += lane_sum(load(spare, 0, i) * load(prefixes, t - 1, i))
        for j in range(0, width, LANES):
            store(weighted, t, j, load(weights, t, j) * load(prefixes, t, j))


@kernel
def covariances(
    first: int, stop: int, batch: Batch, shift: float, narrow: bool, tables: Array,
    costs: Array, per_position: Array, per_table: Array, kept: Array, work: Array, pairs: Array,
) -> None:  # fmt: skip
    """The gradient of Σ marginals·costs: each score's count's covariance with the path's cost. `per_table` is zeroed.

    With the cost centred, and split after position t into a prefix and the rest, the covariance of tag j at t is
    marginal·(prefix − own cost) + change, where the changes are marginal·cost pulled back through the chain.
    """
    marginals, prefixes, centred, changes = work[MARGINALS], work[PREFIXES], work[CENTRED], work[CHANGES]
    tags = len(batch.start)
    for row in range(first, stop):
        count, total, in_logs = forward(batch, row, shift, narrow, tables, kept, work)
        if count and total > -inf:
            _marginals(count, in_logs, tables, work)
            _fill(prefixes, count, 0.0)
            _fill(changes, count, 0.0)
            for t in range(count):
                mean = 0.0
                for j in range(tags):
                    mean += marginals[t, j] * costs[row, kept[t], j]
                for j in range(tags):
                    centred[t, j] = prefixes[t, j] = costs[row, kept[t], j] - mean
                    changes[t, j] = marginals[t, j] * centred[t, j]
            # The marginals' own flows are still in place here; pulling the changes back overwrites them.
            _expected_prefixes(count, in_logs, tables, work)
            _add_pairs(count, in_logs, tables, work, marginals, prefixes, pairs, per_table[row])
            _pull_back(count, in_logs, tables, work, changes)
            _add_pairs(count, in_logs, tables, work, changes, pairs[:0], pairs, per_table[row])
            for t in range(count):
                for j in range(tags):
                    changes[t, j] += marginals[t, j] * (prefixes[t, j] - centred[t, j])
        _finish(count, total, changes, batch.mask[row], per_position[row], per_table[row])


@kernel
def sample(
    first: int, stop: int, batch: Batch, shift: float, narrow: bool, tables: Array,
    uniforms: Array, paths: Array, kept: Array, work: Array, pairs: Array,
) -> None:  # fmt: skip
    """Draw each path from its last tag to its first. `paths` comes filled with the padding value."""
    weights, inverses, spare, into = work[WEIGHTS], work[INVERSES], work[SPARE], tables[MOVES_INTO]
    for row in range(first, stop):
        count, total, _ = forward(batch, row, shift, narrow, tables, kept, work)
        for draw in range(0 if total == -inf else paths.shape[1]):
            tag = 0
            for t in range(count - 1, -1, -1):
                if total > -inf:
                    last, mass = t == count - 1, 1.0
                    if not last and inverses[t + 1, tag] == 0:
                        conditional(t + 1, tag, tables, work)
                    else:
                        masses = splat(spare, 0.0)
                        for i in range(0, spare.shape[1], LANES):
                            chances = load(weights, t, i) if last else load(weights, t, i) * load(into, tag, i)
                            store(spare, 0, i, chances)
                            masses = masses + chances
                        mass = lane_sum(masses)
                    remaining = uniforms[row, draw, kept[t]] * mass
                    for i in range(len(into)):
                        if spare[0, i] > 0:  # so that rounding cannot end on a forbidden tag
                            tag = i
                            remaining -= spare[0, i]
                            if remaining < 0:
                                break
                paths[row, draw, kept[t]] = tag
