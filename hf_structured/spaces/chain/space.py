"""The distribution of a linear-chain CRF over one batch."""

import copy
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from ..base import ExactSpace, Neighbours, TokenCosts
from ..context import Context, Traits
from ..outputs import PAD
from . import kernels
from . import steps as chain_steps
from .kernels.dispatch import check_shapes


class LinearChain(ExactSpace):
    """S(y) = start[y₁] + Σ emissions[t, yₜ] + Σ transitions[yₜ₋₁, yₜ] + end[yₙ], over the kept positions.

    p(y) is in proportion to exp S(y) (Lafferty, McCallum and Pereira 2001), and every answer is exact.

    Args:
        emissions: `[batch, length, tags]`. Computed in float32, or in float64 if given so, under any autocast.
        transitions: `[tags, tags]`; `[i, j]` scores i then j. Forbidden is -inf, here and in the other scores.
        start, end: `[tags]`, zero by default.
        mask: `[batch, length]`. Holes, left padding and empty rows are fine: transitions join consecutive
            kept positions, and returned tags are -100 at the others.

    Example:
        >>> import torch
        >>> from hf_structured import LinearChain
        >>> emissions = torch.tensor([[[2.0, 0.0], [0.0, 1.0]]])
        >>> LinearChain(emissions, transitions=torch.tensor([[0.0, -3.0], [0.0, 0.0]])).argmax()
        tensor([[0, 0]])
    """

    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor,
        start: Tensor | None = None,
        end: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> None:
        dtype = torch.float64 if emissions.dtype == torch.float64 else torch.float32
        self.emissions = emissions.to(dtype)
        self.transitions = transitions.to(dtype)
        self.start = self.emissions.new_zeros(emissions.shape[-1:]) if start is None else start.to(dtype)
        self.end = self.emissions.new_zeros(emissions.shape[-1:]) if end is None else end.to(dtype)
        self.mask = emissions.new_ones(emissions.shape[:2], dtype=torch.bool) if mask is None else mask.bool()
        self.context = Context()
        check_shapes(*self._tensors)

    @property
    def _tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        return self.emissions, self.transitions, self.start, self.end, self.mask

    def mark_nan(self, losses: Tensor) -> Tensor:
        in_moves = torch.cat([self.transitions.flatten(), self.start, self.end]).isnan().any()
        return losses.masked_fill(((self.emissions.isnan().any(2) | in_moves) & self.mask).any(1), torch.nan)

    def _check_shape(self, tags: Tensor) -> None:
        if tags.dim() not in (2, 3) or (tags.shape[0], tags.shape[-1]) != self.mask.shape:
            raise ValueError(f"tags must be {list(self.mask.shape)}, as the emissions are, not {list(tags.shape)}")

    def score(self, tags: Tensor) -> Tensor:
        """S(y): `[batch]` for tags `[batch, length]`, or `[batch, k]` for `[batch, k, length]`."""
        self._check_shape(tags)
        if tags.dim() == 3:
            return kernels.path_scores(*self._tensors, tags.long())
        return kernels.path_scores(*self._tensors, tags.long().unsqueeze(1)).squeeze(1)

    def log_partition(self) -> Tensor:
        """log Σ exp S(y), `[batch]`."""
        return kernels.log_partition(*self._tensors)

    def likelihood(self, gold: Tensor) -> Tensor:
        """log_partition() - score(gold), and faster than the two."""
        self._check_shape(gold)
        return kernels.likelihood(self._tensors, gold.long().unsqueeze(1)) if gold.dim() == 2 else -self.log_prob(gold)

    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        """The best paths `[batch, k, length]` and their scores `[batch, k]`, -inf where a row has fewer than `k`."""
        return kernels.topk(*self._tensors, k)

    def marginals(self) -> Tensor:
        """p(yₜ = tag), `[batch, length, tags]`; zero where the mask is off."""
        return kernels.marginals(*self._tensors)

    def sample(self, k: int) -> Tensor:
        """`k` exact samples, `[batch, k, length]`."""
        batch, length = self.mask.shape
        return kernels.sample(*self._tensors, self.context.uniforms(batch, k, length, device=self.mask.device))

    def entropy(self) -> Tensor:
        """-Σ p(y) log p(y), `[batch]`."""
        return kernels.entropy(*self._tensors)

    # What objectives ask of any space.

    @property
    def traits(self) -> Traits:
        size = self.emissions.shape[-1]
        return Traits("chain", size, exact=True, labels=self.context.labels, scheme=self.context.scheme)

    def prepare(self, gold: Tensor) -> Tensor:
        self._check_shape(gold)
        return gold.long().masked_fill(~self.mask, PAD)

    def position_costs(self, gold: Tensor, costs: TokenCosts) -> Tensor:
        tags = torch.arange(self.emissions.shape[-1], device=gold.device)
        return costs(gold[..., None], tags).to(self.emissions.dtype).masked_fill(~self.mask[..., None], 0)

    def shifted(self, scores: Tensor) -> Self:
        chain = copy.copy(self)
        chain.emissions = self.emissions + scores.to(self.emissions.dtype)
        return chain

    def constraints(self) -> "LinearChain":
        """The chain on which every legal path scores zero."""
        scores = (self.emissions, self.transitions, self.start, self.end)
        emissions, transitions, start, end = (s.detach().where(s == -torch.inf, 0) for s in scores)
        chain = LinearChain(emissions, transitions, start, end, self.mask)
        chain.context = self.context
        return chain

    def neighbours(self, gold: Tensor, k: int, costs: TokenCosts) -> Neighbours:
        payoff = self.constraints().shifted(-self.position_costs(gold, costs))
        outputs = payoff.sample(k)
        return Neighbours(outputs, payoff.log_prob(outputs), (outputs != gold[:, None]).sum(-1))

    def step_logits(self, history: Tensor, withheld: Tensor | None = None, at: Tensor | None = None) -> Tensor:
        return chain_steps.step_logits(self, history, withheld)[self.mask if at is None else at]

    def rollout(self) -> Tensor:
        return chain_steps.rollout(self)

    def best_next(self, history: Tensor, gold: Tensor) -> Tensor:
        return chain_steps.best_next(self, history, gold)


class PartiallyLabelledChain(LinearChain):
    """A chain whose gold is the set of paths that keep to `allowed`, boolean `[batch, length, tags]`."""

    def __init__(self, chain: LinearChain, allowed: Tensor) -> None:
        vars(self).update(vars(chain))
        self.allowed = allowed

    @property
    def traits(self) -> Traits:
        return replace(super().traits, partial=True)

    def prepare(self, gold: Tensor) -> Tensor:
        # Only the positions matter: `gold_score` reads `allowed`.
        return super().prepare(torch.zeros_like(gold))

    def gold_score(self, gold: Tensor) -> Tensor:
        return self.restricted(self.allowed).log_partition()

    likelihood = ExactSpace.likelihood
