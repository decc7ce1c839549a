"""One choice among classes."""

import torch
from torch import Tensor

from ...spaces.base import ExactSpace
from ...spaces.chain.kernels import reference
from ...spaces.chain.space import LinearChain
from ...spaces.outputs import PAD, draw


class Choice(LinearChain):
    """A chain of one position, in time and memory that are linear in the classes.

    Its `transitions` are a view of one zero. The compiled kernels would copy that out, so the plain programs run.
    """

    likelihood = ExactSpace.likelihood

    def __init__(self, logits: Tensor, mask: Tensor) -> None:
        """`logits` are `[batch, classes]` and `mask` is `[batch, 1]`."""
        size, dtype = logits.shape[-1], torch.promote_types(logits.dtype, torch.float32)
        super().__init__(logits[:, None], logits.new_zeros((), dtype=dtype).expand(size, size), mask=mask)

    def mark_nan(self, losses: Tensor) -> Tensor:
        return losses.masked_fill((self.emissions.isnan().any(2) & self.mask).any(1), torch.nan)

    def score(self, tags: Tensor) -> Tensor:
        self._check_shape(tags)
        scores = reference.path_scores(*self._tensors, tags if tags.dim() == 3 else tags[:, None])
        return scores if tags.dim() == 3 else scores[:, 0]

    def log_partition(self) -> Tensor:
        return reference.log_partition(*self._tensors)

    def argmax(self) -> Tensor:
        return self.topk(1)[0][:, 0]

    def topk(self, k: int) -> tuple[Tensor, Tensor]:
        return reference.topk(self.emissions, self.transitions[:0], self.start, self.end, self.mask, k)

    def marginals(self) -> Tensor:
        return reference.marginals(*self._tensors)

    def sample(self, k: int) -> Tensor:
        return reference.sample(*self._tensors, self.context.uniforms(len(self.mask), k, 1, device=self.mask.device))

    def entropy(self) -> Tensor:
        return reference.entropy(*self._tensors)

    def constraints(self) -> "Choice":
        logits = self.emissions[:, 0].detach()
        choice = Choice(logits.where(logits == -torch.inf, 0), self.mask)
        choice.context = self.context
        return choice

    def step_logits(self, history: Tensor, withheld: Tensor | None = None, at: Tensor | None = None) -> Tensor:
        return self.emissions[self.mask if at is None else at]

    def rollout(self) -> Tensor:
        uniforms = self.context.uniforms(*self.mask.shape, device=self.mask.device)
        return draw(self.emissions.detach(), uniforms).where(self.mask, PAD)

    def best_next(self, history: Tensor, gold: Tensor) -> Tensor:
        return gold[..., None]
