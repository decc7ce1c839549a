"""The learned part of a linear-chain CRF."""

import torch
from torch import Tensor, nn

from .space import LinearChain


class CRF(nn.Module):
    """Transition, start and end scores for any model's emissions. They begin at zero.

    Example:
        chain = crf(emissions, mask)
        loss = (chain.log_partition() - chain.score(tags)).mean()
        best = chain.argmax()
    """

    def __init__(self, num_tags: int) -> None:
        super().__init__()
        if num_tags < 1:
            raise ValueError(f"num_tags must be at least 1, not {num_tags}")
        self.num_tags = num_tags
        self.transitions = nn.Parameter(torch.zeros(num_tags, num_tags, dtype=torch.float32))
        self.start = nn.Parameter(torch.zeros(num_tags, dtype=torch.float32))
        self.end = nn.Parameter(torch.zeros(num_tags, dtype=torch.float32))

    def forward(self, emissions: Tensor, mask: Tensor | None = None) -> LinearChain:
        """The chain for `emissions` `[batch, length, num_tags]` and `mask` `[batch, length]`."""
        return LinearChain(emissions, self.transitions, self.start, self.end, mask)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"
