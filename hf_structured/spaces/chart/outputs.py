"""What given outputs are made of: their spans' labels, and the rules between those spans. It needs no torch."""

import numpy as np

from ..compiled import Array, kernel


@kernel
def _find_rules(
    outputs: Array, lengths: Array, rooted: Array, labels: int, stack: Array, used: Array, is_legal: Array
) -> int:
    """Returns the flat index of a label out of range, or -1."""
    batch, k, longest, widest = outputs.shape
    for index in range(batch):
        length = lengths[index]
        for rank in range(k):
            depth, count, legal = 0, 0, length == 0 or not rooted[index]
            stack[0, 0], stack[0, 1] = 0, length  # the spans that are open: label and end
            for start in range(length):
                while stack[depth, 1] <= start:
                    depth -= 1
                for extra in range(min(widest, length - start) - 1, -1, -1):
                    label = outputs[index, rank, start, extra]
                    if label == 0:
                        continue
                    if label < 0 or label >= labels:
                        return ((index * k + rank) * longest + start) * widest + extra
                    legal |= extra + 1 == length  # the root, which comes first
                    if start + extra >= stack[depth, 1]:
                        legal = False
                        continue
                    used[index, rank, count] = stack[depth, 0] * labels + label
                    depth, count = depth + 1, count + 1
                    stack[depth, 0], stack[depth, 1] = label, start + extra + 1
            is_legal[index, rank] = legal
    return -1


@kernel
def _visit(outputs: Array, lengths: Array, table: Array, values: Array, adds_to_table: bool) -> None:
    """Add each output's entries of `table`, shaped as the scores, to its value; or its value to those entries."""
    for index in range(len(outputs)):
        for rank in range(outputs.shape[1]):
            total = 0.0
            for start in range(lengths[index]):
                chosen, cells = outputs[index, rank, start], table[index, start]
                for extra in range(min(len(chosen), lengths[index] - start)):
                    if adds_to_table:
                        cells[extra, chosen[extra]] += values[index, rank]
                    else:
                        total += cells[extra, chosen[extra]]
            values[index, rank] += total


class Outputs:
    """Outputs `[batch, k, length, width]`, checked to have a label in range for each span that fits.

    Attributes:
        rules: `[batch, k, 2 · length]`: those that each output uses, as parent · labels + child, padded with -1.
        is_legal: `[batch, k]`: whether no two spans cross, and a root that is demanded is there.
    """

    def __init__(self, outputs: Array, lengths: Array, rooted: Array, labels: int) -> None:
        batch, k, length, width = outputs.shape
        self.outputs, self.lengths = np.ascontiguousarray(outputs), np.ascontiguousarray(lengths)
        self.rules, self.is_legal = np.full((batch, k, 2 * length), -1, np.int64), np.empty((batch, k), bool)
        stack = np.empty((min(length, width) + 2, 2), np.int64)
        wrong = _find_rules(self.outputs, self.lengths, np.array(rooted), labels, stack, self.rules, self.is_legal)
        if wrong >= 0:
            row, _, start, extra = place = np.unravel_index(wrong, outputs.shape)
            raise ValueError(
                f"The label {outputs[place]} in row {row}, on the words {start} to {start + extra}, is outside "
                f"0..{labels - 1}. Give every span that fits the sentence a label, and 0 where there is no span."
            )

    def scores(self, scores: Array, rules: Array | None) -> Array:
        """`[batch, k]`, float64."""
        totals = np.where(self.is_legal, 0.0, -np.inf)
        _visit(self.outputs, self.lengths, scores, totals, False)
        return totals if rules is None else totals + np.append(rules, 0.0)[self.rules].sum(2)

    def count(self, weights: Array, per_span: Array, per_rule: Array) -> None:
        """Add the gradient of Σ weights · scores. `per_rule` is empty if there are no rules."""
        _visit(self.outputs, self.lengths, per_span, np.array(weights), True)
        if per_rule.size:
            rows, ranks, _ = used = np.nonzero(self.rules >= 0)
            np.add.at(per_rule, np.divmod(self.rules[used], len(per_rule)), weights[rows, ranks])
