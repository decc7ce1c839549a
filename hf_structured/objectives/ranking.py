"""An objective that sorts the model's own outputs by their cost."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..spaces.base import Space
from ..spaces.context import Traits
from ..spaces.outputs import lengths
from .costs import Cost, Hamming, require_positive
from .margin import violation
from .searches import Beam, Search, SearchingObjective


@dataclass(frozen=True)
class Ranking(SearchingObjective):
    """Σ max(0, S(Y') - S(Y) + margin · (r(Y') - r(Y))) over distinct candidates with c(Y) < c(Y') (Liu et al. 2022).

    The rank r counts the cheaper candidates, so outputs of equal cost are not compared. The gold takes part only if the
    search finds it, or with `include_gold`; without that, the model must already propose good outputs, as it does after
    a warm-up. Under `Beam(normalize_length=True)` the margin is one for each token, and is rescaled to the gold's
    length as the scores are.

    >>> chain = hs.LinearChain(torch.eye(2)[None], torch.zeros(2, 2))  # its best path is [0, 1]
    >>> hs.Ranking(margin=1.0)(chain, torch.tensor([[0, 0]]))
    tensor([9.])
    """

    cost: Cost = field(default_factory=Hamming)
    search: Search = field(default_factory=Beam)
    margin: float = 0.001
    include_gold: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "margin", zero=True)
        require_positive(self.cost, "scale")

    def check(self, traits: Traits) -> None:
        self.require_list(traits, 2 - self.include_gold, "Ranking")
        super().check(traits)

    def loss(self, space: Space, gold: Tensor) -> Tensor:
        found = self.candidates(space, gold)
        scores, costs, listed = found.scores_and_costs(self.cost, self.include_gold)
        # [batch, Y, Y']
        cheaper = (costs[:, :, None] < costs[:, None]) & listed[:, :, None] & listed[:, None]
        ranks = cheaper.sum(1).to(scores.dtype)
        margins = self.margin * (ranks[:, None] - ranks[:, :, None])
        if found.normalize_length:
            margins = margins * lengths(gold).clamp(min=1)[:, None, None]
        excess = (scores[:, None] - scores[:, :, None] + margins).masked_fill(~cheaper, -torch.inf)
        space.context.record("violation_rate", (excess >= 0).sum((1, 2)) / cheaper.sum((1, 2)).clamp(min=1))
        best = scores.detach().masked_fill(~listed, -torch.inf).argmax(1, keepdim=True)
        space.context.record("mean_cost", costs.gather(1, best)[:, 0])
        return violation(excess).sum((1, 2)) + 0 * scores[:, 0]  # NaN must show, though its search gives no pairs
