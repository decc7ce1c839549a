"""The learned part of a linear-chain CRF."""

import torch
from torch import Tensor, nn

from .space import LinearChain


class CRF(nn.Module):
    """A linear-chain conditional random field (Lafferty, McCallum and Pereira 2001) over any model's emissions.

    It learns `transitions` `[num_tags, num_tags]`, and `start` and `end` `[num_tags]`. They begin at zero.

    Example:
        >>> chain = hs.CRF(num_tags=2)(torch.tensor([[[2.0, 0.0], [0.0, 1.0]]]))
        >>> chain.argmax()
        tensor([[0, 1]])
        >>> round(chain.likelihood(torch.tensor([[0, 1]])).item(), 3)  # the loss
        0.44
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
