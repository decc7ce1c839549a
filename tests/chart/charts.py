"""Small random charts, and an oracle that lists every set of spans. It shares no code with the product."""

import functools
import itertools
from math import inf

import torch

import hf_structured as hs

KINDS = ["plain", "no_rules", "narrow", "rooted", "constrained", "huge", "huge_constrained", "huge_no_rules", "forced"]
KINDS += ["forced_no_rules", "flat", "one_word", "one_label", "too_wide_for_a_root"]


def random_chart(kind, seed=0, lengths=(3, 0, 2, 1, 3), labels=3, width=None, dtype=torch.float64):
    """A chart, and the tensors that it learns. The scores of spans that do not fit are NaN."""
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.tensor({"narrow": (5, lengths[1], 4), "one_word": (1, 0, 1)}.get(kind, lengths))
    labels = {"one_label": 1, "narrow": 2}.get(kind, labels)
    length = int(lengths.max())
    width = width or (2 if kind in ("narrow", "too_wide_for_a_root") else length + (kind == "plain"))
    scale = 400 if kind.startswith("huge") else 1.5
    scores, rules = (
        (torch.randn(shape, generator=generator) * scale).to(dtype)
        for shape in ((len(lengths), length, width, labels), (labels, labels))
    )
    if kind.endswith("constrained"):
        scores[..., 1:][torch.rand(scores[..., 1:].shape, generator=generator) < 0.2] = -inf
        rules[torch.rand(rules.shape, generator=generator) < 0.3] = -inf
    if kind.startswith("forced"):
        scores[0, 1, 1, 0] = scores[2, 0, 0, 0] = scores[-1, 0, 1, 0] = scores[-1, 1, 1, 0] = -inf  # the last two cross
    if kind == "flat":
        rules[1:] = -inf
    if kind == "tied":
        scores, rules = (scores / 2).round(), (rules / 2).round()
    scores[torch.arange(length)[:, None] + torch.arange(width) >= lengths[:, None, None]] = torch.nan
    learned = [scores.requires_grad_(), *([] if kind.endswith("no_rules") else [rules.requires_grad_()])]
    mask = torch.arange(length) < lengths[:, None]
    return hs.SpanChart(*learned, mask=mask, rooted="root" in kind), learned


@functools.cache
def span_sets(words, width):
    """Each set of (first, last) spans in which no two cross."""
    spans = [(i, j) for i in range(words) for j in range(i, min(i + width, words))]
    sets = (chosen for size in range(len(spans) + 1) for chosen in itertools.combinations(spans, size))
    return spans, [s for s in sets if not any(a < c <= b < d for (a, b), (c, d) in itertools.permutations(s, 2))]


def listed_outputs(scores, rules, words, rooted):
    """One row's legal outputs `[count, length, width]`, and their differentiable scores."""
    length, width, labels = scores.shape
    table = torch.zeros(labels, labels) if rules is None else rules
    values = torch.cat([scores.double().flatten(), table.double().flatten(), torch.zeros(1)])
    numbers, (spans, sets) = values.tolist(), span_sets(words, width)
    outputs, terms = [], []
    for chosen in (s for s in sets if not rooted or not words or (0, words - 1) in s):
        for names in itertools.product(range(1, labels), repeat=len(chosen)):
            label, output = dict(zip(chosen, names, strict=True)), [-100] * (length * width)
            for i, j in spans:
                output[i * width + j - i] = label.get((i, j), 0)
            used = [cell * labels + name for cell, name in enumerate(output) if name >= 0]
            for i, j in chosen:
                around = [(b - a, label[a, b]) for a, b in chosen if a <= i and j <= b and (a, b) != (i, j)]
                used.append(scores.numel() + min(around, default=(0, 0))[1] * labels + label[i, j])
            if all(numbers[index] != -inf for index in used):
                outputs.append(output)
                terms.append(used + [-1] * (2 * len(spans) - len(used)))
    terms = torch.tensor(terms, dtype=torch.long).reshape(len(terms), 2 * len(spans))
    return torch.tensor(outputs, dtype=torch.long).reshape(len(terms), length, width), values[terms].sum(1)


def enumerate_chart(chart):
    rules = None if chart.rules is None else chart.rules.double()
    rows = zip(chart.scores, chart.mask.sum(1).tolist(), chart.rooted.tolist(), strict=True)
    return [listed_outputs(scores, rules, words, rooted) for scores, words, rooted in rows]
