"""A search step reads a few numbers off logits as wide as the vocabulary; these do it in few passes."""

import torch
from torch import Tensor

BLOCK = 128


def best_tokens(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)`, several times faster on a CPU: the k best lie in the k blocks with the highest maxima."""
    size = scores.shape[-1]
    if size < 4 * k * BLOCK or not scores.is_cpu:
        return scores.topk(k)
    whole = size - size % BLOCK
    blocks = scores[..., :whole].unflatten(-1, (-1, BLOCK)).amax(-1).topk(k).indices
    tokens = (blocks[..., None] * BLOCK + torch.arange(BLOCK)).flatten(-2)
    tokens = torch.cat([tokens, torch.arange(whole, size).expand(*tokens.shape[:-1], -1)], -1)
    values, index = scores.gather(-1, tokens).topk(k)
    return values, tokens.gather(-1, index)


def log_normalizers_(logits: Tensor) -> Tensor:
    """`logits.logsumexp(-1, keepdim=True)`, overwriting `logits` so that nothing of their size is allocated."""
    peaks = logits.amax(-1, keepdim=True)
    return logits.sub_(peaks).exp_().sum(-1, keepdim=True).log_().add_(peaks)
