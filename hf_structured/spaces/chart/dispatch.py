"""A chart's sums and searches on tensors: Numba on the CPU, and the torch version elsewhere."""

import contextlib
import functools
import os
from collections.abc import Callable
from math import inf, log
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from . import reference
from .arrays import ArrayChart, ForcedSpan
from .outputs import Outputs

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _untraced(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keep `torch.compile` out of the kernels, without importing the compiler for those who do not use it."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(*args, **kwargs)

    return call


class Chart(NamedTuple):
    scores: Tensor
    rules: Tensor | None
    lengths: Tensor
    rooted: Tensor

    @property
    def fits(self) -> Tensor:
        return reference.fits(self.lengths, *self.scores.shape[1:3])

    @property
    def is_fused(self) -> bool:
        return self.scores.is_cpu and os.environ.get("HF_STRUCTURED_REFERENCE_KERNELS") != "1"

    @property
    def wants_gradient(self) -> bool:
        return torch.is_grad_enabled() and any(part is not None and part.requires_grad for part in self[:2])

    def arrays(self) -> ArrayChart:
        scores, rules, lengths, rooted = (None if part is None else part.numpy(force=True) for part in self)
        return ArrayChart(scores, rules, lengths, rooted)  # type: ignore[arg-type]

    def tensor(self, array: Any) -> Tensor:
        return torch.from_numpy(array).to(self.scores.dtype).to(self.scores.device)


@_untraced
def answer(question: Callable[[Chart], _Result], chart: Chart) -> _Result:
    """The recurrence measures each label against "no span". Where that is -inf, a stand-in for the chart answers."""
    if chart.is_fused or not _forced(chart).any():
        with contextlib.suppress(ForcedSpan):
            return question(chart)
    return question(_softened(chart))


def _forced(chart: Chart) -> Tensor:
    return (chart.scores[..., 0] == -inf) & chart.fits


def _softened(chart: Chart) -> Chart:
    """There "no span" scores so low that no other score makes up for it, and its outputs' probability underflows."""
    (scores, rules, *_), forced = chart, _forced(chart)
    scores, rules = reference.widened(scores), reference.widened(rules)
    parts = [scores[chart.fits], *([] if rules is None else [rules])]
    largest = max(part.detach().nan_to_num(0, 0, 0).abs().max().item() for part in parts)
    lowest = -1000 - 4 * scores.shape[1] * (3 * largest + log(6 * scores.shape[3]))  # for outputs of up to 2n spans
    is_none = torch.arange(scores.shape[3], device=scores.device) == 0
    soft = chart._replace(scores=scores.masked_fill(forced[..., None] & is_none, lowest), rules=rules)
    # A row whose best output still lacks a forced span has no output at all, which an unreachable root says.
    blocked = (forced & (search(soft, 1)[0][:, 0] == 0)).flatten(1).any(1)
    return soft._replace(
        scores=soft.scores.masked_fill(blocked[:, None, None, None] & ~is_none, -inf), rooted=chart.rooted | blocked
    )


def _through_reference(
    ctx: Any, saved: Any, value_of: Callable[[Chart], Tensor], grad: Tensor
) -> tuple[Tensor | None, ...]:
    """Higher derivatives are left to the torch version."""
    again = torch.is_grad_enabled()
    wanted = [tensor for tensor, needed in zip(saved, ctx.needs_input_grad, strict=True) if needed]
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        value = value_of(Chart(*saved[:4]))
        found = iter(torch.autograd.grad(value, wanted, grad.to(value), create_graph=again, materialize_grads=True))
    return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)


class _Likelihood(torch.autograd.Function):
    """The log partition, less the score of `gold` if that is given. The two share one array for their gradient."""

    @staticmethod
    def forward(ctx: Any, *parts: Any) -> Tensor:
        chart, gold = Chart(*parts[:4]), parts[4]
        ctx.save_for_backward(*parts)
        ctx.found = chart.arrays().expectations()
        if gold is None:
            return chart.tensor(ctx.found.totals)
        ctx.gold = Outputs(gold[:, None].numpy(), chart.lengths.numpy(), chart.rooted.numpy(), chart.scores.shape[3])
        scores, rules = (None if part is None else part.numpy(force=True) for part in chart[:2])
        with np.errstate(invalid="ignore"):  # a row with no output
            return chart.tensor(ctx.found.totals - ctx.gold.scores(scores, rules)[:, 0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, rules, _, _, gold = saved = ctx.saved_tensors
        if torch.is_grad_enabled():
            return _through_reference(ctx, saved, lambda chart: _unfused_likelihood(chart, gold), grad)
        weights = grad.double().numpy()
        per_span, per_rule = ctx.found.marginals(weights), np.einsum("b,bpc->pc", weights, ctx.found.counts)
        if gold is not None:
            ctx.gold.count(-weights[:, None], per_span, per_rule)
        return torch.from_numpy(per_span), None if rules is None else torch.from_numpy(per_rule), None, None, None


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *parts: Any) -> Tensor:
        ctx.save_for_backward(*parts)
        return torch.from_numpy(Chart(*parts).arrays().expectations().marginals(np.ones(len(parts[0]))))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _through_reference(ctx, ctx.saved_tensors, lambda chart: reference.expectations(*chart)[1], grad)


def _unfused_likelihood(chart: Chart, gold: Tensor | None) -> Tensor:
    totals = reference.inside(reference.Log, *chart).totals
    return totals if gold is None else totals - output_scores(chart, gold[:, None])[:, 0]


def log_partition(chart: Chart) -> Tensor:
    if not chart.is_fused:
        return _unfused_likelihood(chart, None)
    if chart.wants_gradient:
        return _Likelihood.apply(*chart, None)
    return chart.tensor(chart.arrays().expectations(gradient=False).totals)


@_untraced
def likelihood(chart: Chart, gold: Tensor) -> Tensor:
    """`[batch]` for `gold` `[batch, length, width]`."""
    if chart.is_fused and chart.wants_gradient:
        with contextlib.suppress(ForcedSpan):
            return _Likelihood.apply(*chart, gold)
    return answer(log_partition, chart) - output_scores(chart, gold[:, None])[:, 0]


def marginals(chart: Chart) -> Tensor:
    return _Marginals.apply(*chart) if chart.is_fused else reference.expectations(*chart)[1]


@_untraced
def entropy(chart: Chart) -> Tensor:
    """The log partition less the expected score."""
    chart = _softened(chart) if _forced(chart).any() else chart
    totals, per_span, per_rule = reference.expectations(*chart)
    expected = (per_span * chart.scores.where(per_span != 0, 0)).sum((1, 2, 3))
    if chart.rules is not None:
        expected = expected + (per_rule * chart.rules.where(per_rule != 0, 0)).sum((1, 2))
    return (totals - expected).where(totals != -inf, 0)


@torch.no_grad()
def search(chart: Chart, k: int, uniforms: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The `k` best outputs and their scores, or samples. The walk down a filled chart is short, and on the CPU."""
    filled = None
    if not chart.is_fused:
        totals, entries, tops = reference.inside(reference.Max if uniforms is None else reference.Log, *chart)
        table = totals.new_zeros(len(totals), len(entries), entries[0].shape[1:].numel() if entries else 0)
        for index, entry in enumerate(entries):
            table[:, index, : entry.shape[1:].numel()] = entry.flatten(1)
        filled = [part.cpu().double().contiguous().numpy() for part in (totals, table, tops)]
    draws = None if uniforms is None else uniforms.cpu().double().contiguous().numpy()
    outputs, scores = chart.arrays().outputs(k, draws, filled)
    return torch.from_numpy(outputs).to(chart.scores.device), chart.tensor(scores)


@_untraced
def output_scores(chart: Chart, outputs: Tensor) -> Tensor:
    """`[batch, k]` for `outputs` `[batch, k, length, width]`; -inf for those that are no outputs of the chart."""
    scores, rules, lengths, rooted = chart
    listed = Outputs(outputs.numpy(force=True), lengths.numpy(force=True), rooted.numpy(force=True), scores.shape[3])
    used, legal = (torch.from_numpy(part).to(scores.device) for part in (listed.rules, listed.is_legal))
    fits = chart.fits[..., None]
    totals = scores.gather(3, outputs.permute(0, 2, 3, 1).where(fits, 0)).where(fits, 0).sum((1, 2))
    if rules is not None:
        totals = totals + rules.flatten()[used.clamp(min=0)].where(used >= 0, 0).sum(2)
    return totals + torch.where(legal, 0, -inf)  # added, so that NaN stays NaN
