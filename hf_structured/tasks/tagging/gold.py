"""Turn a batch's `labels` and `allowed_tags` into gold that a constrained chain can score."""

import warnings

import torch
from torch import Tensor

from ...spaces.chain.space import LinearChain, PartiallyLabelledChain
from ...spaces.outputs import PAD
from .tag_ids import TagEncoder


def with_gold(chain: LinearChain, labels: Tensor | None, allowed_tags: Tensor | None) -> tuple[LinearChain, Tensor]:
    """The chain to train on and its gold. A word whose label is -100 may have any tag in `allowed_tags`."""
    gold = torch.full_like(chain.mask, PAD, dtype=torch.long) if labels is None else chain.prepare(labels)
    unknown = chain.mask & (gold == PAD)
    if allowed_tags is None and not unknown.any():
        return chain, _repaired(chain, gold)
    allowed = agreeing_tags(chain, gold, allowed_tags)
    require_paths(chain.constraints().restricted(allowed).argmax(), chain)
    return (PartiallyLabelledChain(chain, allowed) if unknown.any() else chain), gold


def agreeing_tags(chain: LinearChain, gold: Tensor, allowed_tags: Tensor | None) -> Tensor:
    """`[batch, length, tags]`: each word's gold tag, or any tag where it has none; but only the allowed ones."""
    tags = torch.arange(chain.emissions.shape[-1], device=gold.device)
    agreeing = (gold[..., None] == tags) | (chain.mask & (gold == PAD))[..., None]
    return agreeing if allowed_tags is None else agreeing & allowed_tags


def token_losses(logits: Tensor, chain: LinearChain, gold: Tensor) -> Tensor:
    """`[batch]`: -Σₜ log softmax(logitsₜ)[goldₜ] over the words. A partial label counts all the tags that it allows."""
    log_probs = logits.to(chain.emissions.dtype).log_softmax(2)
    if isinstance(chain, PartiallyLabelledChain):
        picked = log_probs.masked_fill(~chain.allowed & chain.mask[..., None], -torch.inf).logsumexp(2)
    else:
        picked = log_probs.gather(2, gold.clamp(min=0)[..., None])[..., 0]
    return -picked.where(chain.mask, 0).sum(1)


def drift(chain: LinearChain, teacher_logits: Tensor) -> Tensor:
    """`[batch]`: half the variance, over a word's tags, of how far they are from the teacher's; summed over words."""
    is_taught = ~teacher_logits.isnan() & chain.mask[..., None]
    moved = (chain.emissions - teacher_logits).where(is_taught, 0)
    counts = is_taught.sum(2, keepdim=True).clamp(min=1)
    centred = (moved - moved.sum(2, keepdim=True) / counts) * is_taught
    return (centred.square() / counts).sum((1, 2)) / 2


def require_paths(paths: Tensor, chain: LinearChain) -> None:
    blocked = ((paths == PAD) & chain.mask).any(1).nonzero()[:, 0].tolist()
    if blocked:
        raise ValueError(
            f"In row {blocked[0]} of the batch, no tag sequence is both legal in {chain.context.scheme} "
            "and within the given labels and allowed_tags"
        )


@torch.no_grad()
def _repaired(chain: LinearChain, gold: Tensor) -> Tensor:
    """`gold` with the conlleval rule applied to rows that break the scheme, whose loss would be infinite."""
    labels, scheme = chain.context.labels, chain.context.scheme
    if scheme == "plain":
        return gold
    for row in (chain.score(gold) == -torch.inf).nonzero()[:, 0].tolist():
        warnings.warn(f"Some gold tags break the {scheme} scheme; repaired by the conlleval rule.", stacklevel=1)
        repaired, _ = TagEncoder(labels, scheme)(gold[row, chain.mask[row]].tolist())
        gold[row, chain.mask[row]] = gold.new_tensor(repaired)[:, 0]
    return gold
