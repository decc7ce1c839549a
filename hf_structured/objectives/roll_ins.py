"""Roll-ins choose the history and the targets of teacher forcing: the remedies for exposure bias."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..spaces.base import Space
from ..spaces.outputs import PAD, draw, same_length


def _logistic(progress: float) -> float:
    return 1 / (1 + math.exp(5 - 10 * progress))


# Each but the first rises from 0 to 1 as the gold's share decays in the named way.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: progress,
    "exponential": lambda progress: math.expm1(-5 * progress) / math.expm1(-5),
    "inverse_sigmoid": lambda progress: (_logistic(progress) - _logistic(0)) / (_logistic(1) - _logistic(0)),
}


class Steps(NamedTuple):
    history: Tensor  # [batch, length]; the space shifts it, so that position t sees only those before it
    targets: Tensor  # [batch, length, m], padded
    withheld: Tensor | None = None  # [batch, length]


@dataclass(frozen=True)
class RollIn(ABC):
    """Departs from the gold at a rate that follows `schedule` and reaches `rate` at the end of the phase."""

    rate: float
    schedule: str

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not isinstance(self.rate, int | float) or not 0 <= self.rate <= 1:
            raise ValueError(f"{name}: rate must be between 0 and 1, not {self.rate!r}")
        if self.schedule not in SCHEDULES:
            raise ValueError(f"{name}: schedule must be one of {', '.join(SCHEDULES)}, not {self.schedule!r}")

    def rate_at(self, progress: float) -> float:
        return self.rate * SCHEDULES[self.schedule](progress)

    def chosen(self, space: Space, *shape: int, device: torch.device) -> Tensor:
        return space.context.uniforms(*shape, device=device) < self.rate_at(space.context.progress)

    @abstractmethod
    def __call__(self, space: Space, gold: Tensor) -> Steps: ...


@dataclass(frozen=True)
class ScheduledSampling(RollIn):
    """Replace each output in the history with the model's own, at the current rate (Bengio et al. 2015).

    The model's outputs come from a first, teacher-forced pass: sampled, or its argmax if `greedy`.

    >>> chain = hs.LinearChain(torch.eye(2)[None], torch.zeros(2, 2))  # its best path is [0, 1]
    >>> hs.ScheduledSampling(rate=1, greedy=True)(chain, torch.tensor([[0, 0]])).history
    tensor([[0, 1]])
    """

    rate: float = 0.25
    schedule: str = "linear"
    greedy: bool = False

    @torch.no_grad()
    def __call__(self, space: Space, gold: Tensor) -> Steps:
        replaced = self.chosen(space, *gold.shape, device=gold.device) & (gold != PAD)
        logits = space.step_logits(gold, at=replaced)
        uniforms = space.context.uniforms
        own = logits.argmax(-1) if self.greedy else draw(logits, uniforms(len(logits), device=gold.device))
        return Steps(gold.masked_scatter(replaced, own), gold[..., None])


@dataclass(frozen=True)
class DynamicOracle(RollIn):
    """DAgger (Ross et al. 2011): at the current rate, a row's history is the model's own sample.

    The targets are the best next outputs from there: by edit distance on a decoder, by Hamming distance over the legal
    paths on a chain.

    >>> chain = hs.LinearChain(100 * torch.eye(2)[None], torch.zeros(2, 2))  # sure of [0, 1]
    >>> hs.DynamicOracle(rate=1)(chain, torch.tensor([[0, 0]])).history
    tensor([[0, 1]])
    """

    rate: float = 0.5
    schedule: str = "linear"

    @torch.no_grad()
    def __call__(self, space: Space, gold: Tensor) -> Steps:
        own, expert = same_length(space.rollout(), gold)
        history = own.where(self.chosen(space, len(gold), 1, device=gold.device), expert)
        return Steps(history, space.best_next(history, gold))


@dataclass(frozen=True)
class InputDropout(RollIn):
    """Withhold earlier outputs from the history: word dropout (Bowman et al. 2016).

    Each is withheld on its own, or with `by="type"` all of a row's uses of one token or tag (Gal and Ghahramani 2016).

    >>> chain = hs.LinearChain(torch.zeros(1, 2, 2), torch.zeros(2, 2))
    >>> hs.InputDropout(rate=1)(chain, torch.tensor([[0, -100]])).withheld
    tensor([[ True, False]])
    """

    rate: float = 0.1
    schedule: str = "constant"
    by: str = "token"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by not in ("token", "type"):
            raise ValueError(f"InputDropout: by must be 'token' or 'type', not {self.by!r}")

    def __call__(self, space: Space, gold: Tensor) -> Steps:
        withheld = self.chosen(space, *gold.shape, device=gold.device)
        if self.by == "type":
            first_use = (gold[:, :, None] == gold[:, None, :]).byte().argmax(-1)
            withheld = withheld.gather(1, first_use)
        return Steps(gold, gold[..., None], withheld & (gold != PAD))
