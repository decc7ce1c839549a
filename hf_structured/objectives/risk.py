"""Objectives that lower the expected cost, and decoding by it."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import cast

import torch
from torch import Tensor

from ..spaces.base import Space
from ..spaces.context import Context, Traits
from ..spaces.outputs import PAD
from .costs import Cost, Hamming, require_positive
from .searches import Exact, Sample, Search, SearchingObjective


@dataclass(frozen=True)
class MinimumRisk(SearchingObjective):
    """Σ p(Y) c(Y) (Shen et al. 2016): exact on a chain, otherwise with p ∝ exp(sharpness · S) over the candidates.

    `include_gold` adds the gold to a candidate list.

    >>> chain = hs.LinearChain(torch.eye(2)[None], torch.zeros(2, 2))  # its best path is [0, 1]
    >>> hs.MinimumRisk()(chain, torch.tensor([[0, 1]]))
    tensor([0.5379])
    """

    cost: Cost = field(default_factory=Hamming)
    search: Search | None = None
    sharpness: float = 1.0
    include_gold: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "sharpness")

    def check(self, traits: Traits) -> None:
        super().check(traits)
        search = self.search_for(traits)
        if isinstance(search, Exact):
            if self.sharpness != 1:
                raise ValueError("MinimumRisk: sharpness reweights a candidate list. Drop it, or use search=Beam(k).")
        elif search.k + self.include_gold < 2:
            raise ValueError("MinimumRisk has no gradient over one candidate. Use k of 2 or more, or include_gold.")

    def loss(self, space: Space, gold: Tensor) -> Tensor:
        return self.find(space, gold).expected(self.cost, self.sharpness, self.include_gold)


@dataclass(frozen=True)
class Reinforce(SearchingObjective):
    """The mean of (c(Y) - b) · log p(Y) over samples, b being the mean cost of the other samples (Williams 1992).

    Its gradient is an unbiased estimate of the expected cost's. Its value means little: watch `mean_cost`.

    >>> chain = hs.LinearChain(100 * torch.eye(2)[None], torch.zeros(2, 2))  # every sample is [0, 1]
    >>> hs.Reinforce()(chain, torch.tensor([[0, 0]])), chain.context.statistics["mean_cost"]
    (tensor([0.]), tensor([1.]))
    """

    cost: Cost = field(default_factory=Hamming)
    search: Sample = field(default_factory=Sample)
    include_gold = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.search, Sample) or self.search.k < 2:
            raise ValueError(
                "Reinforce needs search=Sample(k) with k of 2 or more. For other searches use MinimumRisk."
            )

    def loss(self, space: Space, gold: Tensor) -> Tensor:
        found = self.search(space, gold, self.cost)
        costs, judged = found.judge(self.cost)
        count = judged.sum(1)
        mean_cost = (costs * judged).sum(1, keepdim=True) / count.clamp(min=1)[:, None]
        space.context.record("mean_cost", mean_cost[:, 0])
        log_probs = space.log_prob(found.outputs)
        return ((costs - mean_cost).to(log_probs.dtype) * judged * log_probs).sum(1) / (count - 1).clamp(min=1)


def bayes_risks(cost: Cost, outputs: Tensor, scores: Tensor, context: Context) -> Tensor:
    """Σⱼ p(Yⱼ) c(Yᵢ, Yⱼ) for each Yᵢ in `outputs` `[batch, k, length]`, with p ∝ exp(`scores` `[batch, k]`).

    Decoding by minimum Bayes risk takes the least (Kumar and Byrne 2004). A reward does not depend on Yⱼ, so the risk
    is then the negated reward. The risk is inf for a missing output, and for one that the reward gives no value.
    """
    # All that a cost asks of a space, for outputs that are tokens already.
    space = cast(Space, SimpleNamespace(context=context, resolve=lambda tokens: tokens))
    missing = scores == -torch.inf
    outputs = outputs.where(~missing[..., None], outputs[:, :1])
    if cost.needs_gold:
        costs = torch.stack([cost(space, outputs, other) for other in outputs.unbind(1)], -1)
        risks = (costs * scores.softmax(1)[:, None]).sum(-1)
    else:
        risks = cost(space, outputs, torch.full_like(outputs[:, 0], PAD))
        missing = missing | risks.isnan()
    return risks.masked_fill(missing, torch.inf)
