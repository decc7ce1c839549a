"""Small random chains, one for each thing that can go wrong."""

from math import inf

import torch

import hf_structured as hs

KINDS = ["plain", "holed", "constrained", "huge", "huge_constrained", "far_apart", "strided", "one_word", "one_tag"]


def random_chain(kind="holed", seed=0, shape=(6, 5, 3), dtype=torch.float64):
    """(emissions, transitions, start, end, mask). Masked emissions are NaN; constrained kinds have a dead last row."""
    generator = torch.Generator().manual_seed(seed)
    batch, length, tags = shape
    length, tags = 1 if kind == "one_word" else length, 1 if kind == "one_tag" else tags
    scale = 400 if kind.startswith("huge") else 1.5
    sizes = [(batch, length, tags), (tags, tags), (tags,), (tags,)]
    scores = [(torch.randn(size, generator=generator) * scale).to(dtype) for size in sizes]
    mask = torch.ones(batch, length, dtype=torch.bool)
    if kind != "plain" and batch >= 5:
        mask[1:-1] = torch.rand(batch - 2, length, generator=generator) < 0.7
        mask[1], mask[2, :2], mask[3, -2:] = False, False, False
    if kind.endswith("constrained"):
        for table in scores:
            forbidden = torch.rand(table.shape, generator=generator) < 0.3
            forbidden[..., 0] = False
            table[forbidden] = -inf
        scores[0][-1, length // 2] = -inf
    if kind == "far_apart":
        # Offsets that cancel along every path: the distribution stays broad while every message underflows.
        offsets = 500.0 * torch.arange(tags)
        scores = [scores[0] - offsets, scores[1] + offsets[:, None], scores[2], scores[3] + offsets]
    if kind == "tied":
        scores = [(table / 2).round() for table in scores]
    scores[0][~mask] = torch.nan
    if kind == "strided":
        scores = [torch.stack([table, table], -1)[..., 0] for table in scores]
        mask = mask.T.contiguous().T
    return *[table.requires_grad_() for table in scores], mask


def viterbi(*chain):
    return hs.LinearChain(*chain).argmax()


def gradients(output, chain):
    """Gradients in the four scores of a fixed random mix of the output's entries."""
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)
    return torch.autograd.grad(output, chain[:4], weights, retain_graph=True)
