"""Decoding by minimum Bayes risk (Kumar and Byrne 2004): the output that costs least against the other likely ones."""

from types import SimpleNamespace
from typing import cast

import torch
from torch import Tensor

from ..spaces.base import Space
from ..spaces.context import Context
from ..spaces.outputs import PAD
from .costs import Cost


def bayes_risks(cost: Cost, outputs: Tensor, scores: Tensor, context: Context) -> Tensor:
    """Σⱼ p(Yⱼ) c(Yᵢ, Yⱼ) for each Yᵢ in `outputs` `[batch, k, length]`, with p ∝ exp(`scores` `[batch, k]`).

    A reward does not depend on Yⱼ, so the risk is then the negated reward. The risk is inf for a missing output,
    and for one that the reward gives no value.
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
