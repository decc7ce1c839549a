"""The recurrence in torch: for any device, and differentiable any number of times."""

from math import inf, log
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Max:
    """The semiring of the best output."""

    @staticmethod
    def sum(terms: Tensor, dim: int) -> Tensor:
        return terms.amax(dim)

    @classmethod
    def through(cls, rules: Tensor, terms: Tensor) -> Tensor:
        """⊕ over l of rules[b, p, l] ⊗ terms[b, i, l]: `[b, i, p]`."""
        return cls.sum(rules[:, None] + terms[:, :, None], -1)


def _top(terms: Tensor, dim: int) -> Tensor:
    top = terms.detach().amax(dim, keepdim=True)
    return top.where(top > -inf, 0)


def _log(sums: Tensor) -> Tensor:
    """With a zero gradient at zero, where `log` has none."""
    return sums.where(sums != 0, 1).log().where(sums != 0, -inf)


class Log(Max):
    """The semiring of the partition function."""

    @staticmethod
    def sum(terms: Tensor, dim: int) -> Tensor:
        top = _top(terms, dim)
        return _log((terms - top).exp().sum(dim)) + top.squeeze(dim)

    @classmethod
    def through(cls, rules: Tensor, terms: Tensor) -> Tensor:
        """A matrix product, which keeps no table for each span, unless its terms could underflow."""
        shifts, tops = _top(rules, -1), _top(terms, -1)
        sides = terms - tops, rules - shifts
        depth = sum(side.detach().nan_to_num(neginf=0).amin() for side in sides if side.numel())
        if depth < 0.45 * log(torch.finfo(terms.dtype).tiny):  # a second derivative squares the sums
            return super().through(rules, terms)
        return _log(sides[0].exp() @ sides[1].exp().mT) + tops + shifts.mT


class Filled(NamedTuple):
    totals: Tensor  # [batch]
    entries: list[Tensor]  # G, C and F for each width in turn: [batch, starts, parents]
    tops: Tensor  # [batch, length + 1]


def fits(lengths: Tensor, length: int, width: int) -> Tensor:
    """`[batch, length, width]`: the spans that lie within their sentence."""
    starts, extras = (torch.arange(size, device=lengths.device) for size in (length, width))
    return starts[:, None] + extras < lengths[:, None, None]


def widened(scores: Tensor | None) -> Any:
    return scores if scores is None or scores.is_mps else scores.double()


def inside(semiring: type[Max], scores: Tensor, rules: Tensor | None, lengths: Tensor, rooted: Tensor) -> Filled:
    """`rules` is `[labels, labels]`, or one such table for each row."""
    batch, length, width, labels = scores.shape
    real = fits(lengths, length, width)[..., None]
    scores, rules = widened(scores).where(real, 0), widened(rules)
    is_label = torch.arange(labels, device=scores.device) > 0
    gains = (scores - scores[..., :1]).where(real & is_label, -inf)
    broken = ~(scores < inf).flatten(1).all(1)
    if rules is not None:
        rules = rules.where(is_label, -inf).expand(batch, labels, labels)
        broken |= ~(rules < inf).flatten(1).all(1)

    inner = scores.new_zeros(batch, length, 1 if rules is None else labels)
    firsts = rests = inner[:, :, None][:, :, :0]  # [batch, starts, k, parents]: the two sides of each split
    entries, outermost = [], []
    for extra, gain in enumerate(gains.unbind(2)[:length]):
        inner = semiring.sum(firsts + rests, 2) if extra else inner
        terms = gain[:, : length - extra] + inner
        span = semiring.sum(terms, 2)[..., None] if rules is None else semiring.through(rules, terms)
        forest = semiring.sum(torch.stack([inner, span]), 0)
        piece = span if extra else forest
        firsts = torch.cat([firsts, piece[:, :, None]], 2)[:, :-1]
        rests = torch.cat([forest[:, :, None], rests], 2)[:, 1:]
        entries += [inner, span, forest]
        outermost.append(torch.nn.functional.pad(piece[..., 0], (0, extra), value=-inf))

    tops = [scores.new_zeros(batch)]
    later = tops[0][:, None].expand(batch, len(outermost))
    for pieces in reversed(torch.stack(outermost, 2).unbind(1) if outermost else ()):
        tops.append(semiring.sum(pieces + later, 1))
        later = torch.cat([tops[-1][:, None], later[:, :-1]], 1)
    missing = tops[0] - inf
    roots = torch.stack([tops[0], *(span[:, 0, 0] for span in entries[1::3]), missing], 1)
    totals = roots.gather(1, lengths.clamp(max=roots.shape[1] - 1)[:, None])[:, 0].where(rooted, tops[-1])
    totals = (totals + scores[..., 0].sum((1, 2))).where(totals != -inf, -inf)
    return Filled(totals + torch.where(broken, torch.nan, 0), entries, torch.stack(tops[::-1], 1))


def expectations(
    scores: Tensor, rules: Tensor | None, lengths: Tensor, rooted: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The log partitions, the marginals and each row's counts of rules; differentiable if the scores are."""
    again = torch.is_grad_enabled() and any(given is not None and given.requires_grad for given in (scores, rules))
    with torch.inference_mode(False), torch.enable_grad():
        given = [scores] if rules is None else [scores, rules.expand(len(scores), *rules.shape)]
        given = [t if again and t.requires_grad else t.detach().clone().requires_grad_() for t in map(widened, given)]
        totals = inside(Log, given[0], None if rules is None else given[1], lengths.clone(), rooted.clone()).totals
        found = torch.autograd.grad(totals, given, torch.ones_like(totals), create_graph=again, materialize_grads=True)
    counts = scores.new_zeros(len(scores), 0, 0) if rules is None else found[1]
    return totals if again else totals.detach(), found[0], counts
