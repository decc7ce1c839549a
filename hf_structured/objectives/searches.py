"""Searches choose which outputs an objective reduces over."""

from dataclasses import dataclass, field
from typing import cast

from torch import Tensor

from ..messages import check_count
from ..spaces.base import ExactSpace, Space
from ..spaces.context import Traits
from ..spaces.decoder.space import DecoderSpace
from .base import Objective
from .costs import Cost, TokenCost, ZeroOne, as_cost
from .hypotheses import Candidates, WholeSpace


@dataclass(frozen=True)
class Exact:
    """All outputs, by dynamic programming."""

    def check(self, traits: Traits, cost: Cost | None) -> None:
        if not traits.exact:
            raise ValueError("Exact search is impossible on a decoder that reads its own prefix. Use Beam or Sample.")
        if cost is not None and not isinstance(cost, TokenCost | ZeroOne):
            raise ValueError(
                f"Exact search cannot add {type(cost).__name__}, which is no sum over positions. "
                "Use search=Beam(k) to rerank the k best, or a Hamming, CostMatrix or ZeroOne cost."
            )

    def __call__(self, space: Space, gold: Tensor, cost: Cost | None = None) -> WholeSpace:
        self.check(space.traits, cost)
        return WholeSpace(cast(ExactSpace, space), gold, cost)


@dataclass(frozen=True)
class Beam:
    """The `k` best outputs: exactly on a chain, by beam search on a decoder.

    A per-token cost is added during the search; any other cost reranks its result. On a decoder,
    `normalize_length` compares outputs by score per token, and `early_update` compares prefixes at the step where
    the gold leaves the beam (as in Andor et al. 2016).
    """

    k: int = 4
    normalize_length: bool = field(default=False, kw_only=True)
    early_update: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        check_count(f"{type(self).__name__}: k", self.k)
        if self.normalize_length and self.early_update:
            raise ValueError("Beam: early_update compares prefixes of one length; drop normalize_length")

    def check(self, traits: Traits, cost: Cost | None) -> None:
        if traits.exact and (self.early_update or self.normalize_length):
            raise ValueError(
                f"early_update and normalize_length are for autoregressive decoders. On a {traits.name}, "
                "use Exact() or a plain Beam(k)."
            )

    def __call__(self, space: Space, gold: Tensor, cost: Cost | None = None) -> Candidates:
        costs = cost.bound(space.context) if isinstance(cost, TokenCost) else None
        if self.early_update:
            outputs, scores, prefix = cast(DecoderSpace, space).early_beam(self.k, gold, costs)
            return Candidates(space, cast(Tensor, prefix), cost, outputs, scores)
        outputs, scores = space.beam(self.k, gold, costs, self.normalize_length)
        return Candidates(space, gold, cost, outputs, scores, self.normalize_length)


@dataclass(frozen=True)
class Sample:
    """`k` independent draws from the model."""

    k: int = 4

    def __post_init__(self) -> None:
        check_count(f"{type(self).__name__}: k", self.k)

    def check(self, traits: Traits, cost: Cost | None) -> None:
        pass

    def __call__(self, space: Space, gold: Tensor, cost: Cost | None = None) -> Candidates:
        return Candidates(space, gold, cost, space.sample(self.k))


Search = Exact | Beam | Sample


class SearchingObjective(Objective):
    """An objective with a `search` field, where None means `Exact()` if the space allows it and `Beam()` if not."""

    search: Search | None

    def __post_init__(self) -> None:
        if not isinstance(self.search, Search | None):
            raise ValueError(f"search must be Exact(), Beam(k) or Sample(k), not {self.search!r}")
        if hasattr(self, "cost"):
            object.__setattr__(self, "cost", as_cost(self.cost))

    def search_for(self, traits: Traits) -> Search:
        return self.search or (Exact() if traits.exact else Beam())

    def find(self, space: Space, gold: Tensor, cost: Cost | None = None) -> WholeSpace | Candidates:
        return self.search_for(space.traits)(space, gold, cost)

    def check(self, traits: Traits) -> None:
        cost = getattr(self, "cost", None)
        if cost is not None:
            cost.check(traits)
        self.search_for(traits).check(traits, cost)

    @property
    def compares_outputs(self) -> bool:
        return True
