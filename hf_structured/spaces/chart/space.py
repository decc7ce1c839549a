"""The distribution of a span chart over one batch."""

import copy
from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Self

import torch
from torch import Tensor

from ...formats.schemes import CHART
from ..base import ExactSpace, Neighbours, TokenCosts
from ..context import Context, Traits
from ..outputs import PAD
from . import dispatch
from .walks import most_choices

MAX_WIDTH = 1024  # time grows with the square of the width, for each word


class SpanChart(ExactSpace):
    """All sets of labelled spans of which no two cross. S(y) = Σ scores[i, w, y[i, w]] + Σ rules[parent, child].

    An output is `[batch, length, width]`: a label for each span that fits the sentence, and -100 elsewhere. A span's
    parent is the label of the smallest span around it, or 0 if there is none.

    Args:
        scores: `[batch, length, width, labels]`; `[b, i, w, l]` scores label l on the words i to i + w, both
            included. Label 0 is "no span here". Results are float32, or float64 if given so, under any autocast.
        rules: `[labels, labels]`, by parent and child. Forbidden is -inf, here and in the scores.
        mask: `[batch, length]`, true at the words, with padding on the right. Empty rows are fine.
        rooted: Whether an output needs a span over the whole sentence; for all rows, or `[batch]`.

    Example:
        chart = SpanChart(scores, rules, mask)
        loss = (chart.log_partition() - chart.score(gold)).mean()
        best = chart.argmax()
    """

    def __init__(
        self, scores: Tensor, rules: Tensor | None = None, mask: Tensor | None = None, rooted: bool | Tensor = False
    ) -> None:
        if scores.dim() != 4 or not scores.shape[2] or not scores.shape[3]:
            raise ValueError(f"scores must be [batch, length, width ≥ 1, labels ≥ 1], not {list(scores.shape)}")
        batch, length, width, labels = scores.shape
        if min(length, width) > MAX_WIDTH:
            raise ValueError(f"A chart's spans may be at most {MAX_WIDTH:,} words wide. Limit the scores' width.")
        for name, tensor, shape in (("rules", rules, (labels, labels)), ("mask", mask, (batch, length))):
            if tensor is not None and tensor.shape != shape:
                raise ValueError(
                    f"{name} must be {list(shape)} for scores of {list(scores.shape)}, not {list(tensor.shape)}"
                )
            if tensor is not None and tensor.device != scores.device:
                raise ValueError(f"Move the {name} to {scores.device}, where the scores are.")
        dtype = torch.float64 if scores.dtype == torch.float64 else torch.float32
        self.scores, self.rules = scores.to(dtype), None if rules is None else rules.to(dtype)
        self.mask = scores.new_ones((batch, length), dtype=torch.bool) if mask is None else mask.bool()
        if mask is not None and (self.mask[:, 1:] > self.mask[:, :-1]).any():
            raise ValueError("A chart's mask must have its words first and its padding on the right, with no holes.")
        self.lengths = self.mask.sum(1)
        self.rooted = torch.as_tensor(rooted, dtype=torch.bool, device=scores.device).expand(batch)
        self.context, self._is_flat = Context(), False

    @property
    def _given(self) -> dispatch.Chart:
        return dispatch.Chart(self.scores, self.rules, self.lengths, self.rooted)

    def _summed(self, reduce: Callable[[dispatch.Chart], Tensor]) -> Tensor:
        return dispatch.answer(reduce, self._given).to(self.scores.dtype)

    def score(self, outputs: Tensor) -> Tensor:
        """S(y): `[batch]` for `[batch, length, width]`, or `[batch, k]` for `[batch, k, length, width]`.

        Spans that cross, or lack a root that is demanded, score -inf.
        """
        if (outputs := self._boxed(outputs)).dim() == 4:
            return dispatch.output_scores(self._given, outputs)
        return dispatch.output_scores(self._given, outputs[:, None])[:, 0]

    def log_partition(self) -> Tensor:
        """log Σ exp S(y), `[batch]`. It is -inf, with no gradient, for a row that has no legal output."""
        return self._summed(dispatch.log_partition)

    def mark_nan(self, losses: Tensor) -> Tensor:
        starts, widths = (torch.arange(size, device=losses.device) for size in self.scores.shape[1:3])
        fits = starts[:, None] + widths < self.lengths[:, None, None]
        broken = self.scores.isnan().any(3) | (self.rules is not None and self.rules.isnan().any())
        return losses.masked_fill((broken & fits).flatten(1).any(1), torch.nan)

    def argmax(self) -> Tensor:
        """The best output, `[batch, length, width]`; all -100 for a row that has none."""
        return self.topk(1)[0][:, 0]

    @torch.no_grad()
    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        """The best outputs `[batch, k, length, width]` and their scores `[batch, k]`, -inf where a row has fewer."""
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        asked, outputs, scores = dispatch.answer(lambda chart: (chart, *dispatch.search(chart, k)), self._given)
        if asked.scores is not self.scores:  # a stand-in, which also ranks the outputs that lack a forced span
            lacking = ((outputs == 0) & (self.scores[:, None, ..., 0] == -inf)).flatten(2).any(2) & ~scores.isnan()
            outputs, scores = outputs.masked_fill(lacking[..., None, None], PAD), scores.masked_fill(lacking, -inf)
        return self._laid_out(outputs, 2, PAD), scores.to(self.scores.dtype)

    def marginals(self) -> Tensor:
        """p(y[i, w] = label), shaped as the scores; zero for the spans that do not fit."""
        return self._laid_out(self._summed(dispatch.marginals), 1, 0)

    def sample(self, k: int) -> Tensor:
        """`k` exact samples, `[batch, k, length, width]`."""
        batch, length = self.mask.shape
        uniforms = self.context.uniforms(batch, k, most_choices(length), device=self.mask.device)
        outputs, _ = dispatch.answer(lambda chart: dispatch.search(chart, k, uniforms), self._given)
        return self._laid_out(outputs, 2, PAD)

    def entropy(self) -> Tensor:
        """-Σ p(y) log p(y), `[batch]`."""
        return dispatch.entropy(self._given).to(self.scores.dtype)

    def log_prob(self, outputs: Tensor) -> Tensor:
        scores, log_partition = self.score(outputs), self.log_partition()
        return scores - (log_partition if scores.dim() == 1 else log_partition[:, None])

    def likelihood(self, gold: Tensor) -> Tensor:
        """log_partition() - score(gold), and faster than the two."""
        if (gold := self._boxed(gold)).dim() == 4:
            return -self.log_prob(gold)
        return dispatch.likelihood(self._given, gold).to(self.scores.dtype)

    def shifted(self, scores: Tensor) -> Self:
        chart = copy.copy(self)
        if scores.dim() == 3 and scores.shape[1] == self._positions:
            scores = scores[:, :-1].unflatten(1, self.scores.shape[1:3])
        chart.scores = self.scores + scores.to(self.scores.dtype)
        return chart

    def restricted(self, allowed: Tensor) -> Self:
        """The chart of those outputs that keep to `allowed`, boolean and shaped as the scores."""
        return self.shifted(torch.where(allowed, 0, -inf))

    def constraints(self) -> Self:
        """The chart on which every legal output scores zero."""
        chart = copy.copy(self)
        chart.scores = self.scores.detach().where(self.scores == -inf, 0)
        chart.rules = None if self.rules is None else self.rules.detach().where(self.rules == -inf, 0)
        return chart

    # Objectives read an output as one row of positions. Here those are the spans, and then one of padding, which
    # tells a list of one such row from an output of one word.

    def flat(self) -> Self:
        chart = copy.copy(self)
        chart._is_flat = True
        return chart

    @property
    def _positions(self) -> int:
        return self.scores.shape[1:3].numel() + 1

    def _laid_out(self, values: Tensor, axis: int, fill: int) -> Tensor:
        if not self._is_flat:
            return values
        values = values.flatten(axis, axis + 1)
        return torch.nn.functional.pad(values, (0, 0) * (values.dim() - axis - 1) + (0, 1), value=fill)

    def _boxed(self, outputs: Tensor) -> Tensor:
        batch, *box = self.scores.shape[:3]
        if outputs.dim() in (2, 3) and outputs.shape[-1] == self._positions and list(outputs.shape[-2:]) != box:
            outputs = outputs[..., :-1].unflatten(-1, box)
        if outputs.dim() not in (3, 4) or [len(outputs), *outputs.shape[-2:]] != [batch, *box]:
            raise ValueError(f"Outputs must be {[batch, *box]}, as the scores are, not {list(outputs.shape)}")
        if outputs.is_floating_point():
            raise ValueError(f"Labels must be integers, not {outputs.dtype}")
        return outputs.long()

    @property
    def context(self) -> Context:
        return self._context

    @context.setter
    def context(self, context: Context) -> None:
        names = context.labels or tuple(map(str, range(self.scores.shape[3])))
        context.labels, context.scheme = ("O", *names[1:]), CHART
        self._context = context

    @property
    def traits(self) -> Traits:
        return Traits("chart", self.scores.shape[3], True, stepwise=False, labels=self.context.labels, scheme=CHART)

    def prepare(self, gold: Tensor) -> Tensor:
        return self.flat()._laid_out(self._boxed(gold).where(self._given.fits, PAD), 1, PAD)

    def _laid_out_as(self, gold: Tensor) -> Self:
        chart = copy.copy(self)
        chart._is_flat = gold.dim() == 2
        return chart

    def position_costs(self, gold: Tensor, costs: TokenCosts) -> Tensor:
        labels = torch.arange(self.scores.shape[3], device=gold.device)
        table = torch.nn.functional.pad(costs(labels[:, None], labels).to(self.scores.dtype), (0, 0, 0, 1))
        return torch.nn.functional.embedding(gold.where(gold != PAD, len(labels)), table)

    def beam(
        self, k: int, gold: Tensor, costs: TokenCosts | None = None, normalize_length: bool = False
    ) -> tuple[Tensor, Tensor]:
        chart = self._laid_out_as(gold)
        if costs is None:
            return chart.topk(k)
        with torch.no_grad():
            outputs, scores = chart.shifted(self.position_costs(gold, costs)).topk(k)
        return outputs, scores - costs(gold[:, None], outputs).flatten(2).sum(2)

    def neighbours(self, gold: Tensor, k: int, costs: TokenCosts) -> Neighbours:
        payoff = self._laid_out_as(gold).constraints().shifted(-self.position_costs(gold, costs))
        outputs = payoff.sample(k)
        return Neighbours(outputs, payoff.log_prob(outputs), (outputs != gold[:, None]).flatten(2).sum(2))


class PartiallyLabelledChart(SpanChart):
    """A chart whose gold is the set of outputs that keep to `allowed`, boolean and shaped as the scores."""

    def __init__(self, chart: SpanChart, allowed: Tensor) -> None:
        vars(self).update(vars(chart))
        self.allowed = allowed

    @property
    def traits(self) -> Traits:
        return replace(super().traits, partial=True)

    def gold_score(self, gold: Tensor) -> Tensor:
        return self.restricted(self.allowed).log_partition()

    def likelihood(self, gold: Tensor) -> Tensor:
        return self.log_partition() - self.gold_score(gold)
