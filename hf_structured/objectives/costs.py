"""Costs: a task's error, zero on the gold. These compare labels or token ids."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from ..formats.schemes import read_spans
from ..spaces.base import Space, TokenCosts
from ..spaces.context import Context, Traits
from ..spaces.outputs import PAD, lengths, same_length, to_lists

Output = TypeVar("Output", str, list[int])


def require_positive(owner: object, name: str, zero: bool = False) -> None:
    value = getattr(owner, name)
    if not isinstance(value, int | float) or not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        bound = "at least" if zero else "above"
        raise ValueError(f"{type(owner).__name__}: {name} must be a number {bound} 0, not {value!r}")


def require_zero_on_gold(function: Callable[[Output, Output], float], gold: Output) -> None:
    """A reward given as a cost would train towards the worst output."""
    if gold and abs(value := function(gold, gold)) > 1e-6:
        raise ValueError(f"A cost must be 0 on the gold, but the function gives {value}. For a reward r, return 1 - r.")


@dataclass(frozen=True, kw_only=True)
class Cost:
    """The error of a whole output. Subclasses write `measure`; it is multiplied by `scale`.

    With `times_length` it is also multiplied by the gold's length, which puts a cost that lies in [0, 1] on the scale
    of a summed sequence score.

    >>> class Ones(hs.Cost):
    ...     def measure(self, output, gold, context):
    ...         return abs(output.count(1) - gold.count(1))
    >>> chain = hs.LinearChain(torch.zeros(1, 2, 2), torch.zeros(2, 2))
    >>> Ones(scale=2)(chain, torch.tensor([[[0, 0], [0, 1], [1, 1]]]), torch.tensor([[0, 0]]))
    tensor([[0., 2., 4.]])
    """

    scale: float = 1.0
    times_length: bool = False
    needs_gold: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_positive(self, "scale", zero=True)
        if hasattr(self, "recall_weight"):
            require_positive(self, "recall_weight")

    def measure(self, output: list[int], gold: list[int], context: Context) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define measure(output, gold, context)")

    def check(self, traits: Traits) -> None:
        """Raise ValueError, naming what would work, if this has no meaning on a space with these traits."""

    def __call__(self, space: Space, outputs: Tensor, gold: Tensor) -> Tensor:
        """`[batch, k]` for `outputs` `[batch, k, length]` and `gold` `[batch, length]`."""
        return self.unscaled(space, outputs, gold) * self.factors(gold)[:, None]

    def factors(self, gold: Tensor) -> Tensor:
        return self.scale * (lengths(gold).clamp(min=1) if self.times_length else gold.new_ones(len(gold))).float()

    def unscaled(self, space: Space, outputs: Tensor, gold: Tensor) -> Tensor:
        rows = enumerate(zip(space.resolve(outputs), to_lists(space.resolve(gold)), strict=True))
        values = [self.measure_row(to_lists(listed), truth, row, space.context) for row, (listed, truth) in rows]
        return torch.tensor(values, dtype=torch.float32, device=gold.device)

    def measure_row(self, outputs: list[list[int]], gold: list[int], row: int, context: Context) -> list[float]:
        return [self.measure(output, gold, context) for output in outputs]


@dataclass(frozen=True)
class FunctionCost(Cost):
    """What a plain function `(output, gold) -> float`, on lists of ids, becomes when it is given as `cost=`."""

    function: Callable[[list[int], list[int]], float]

    def measure(self, output: list[int], gold: list[int], context: Context) -> float:
        return self.function(output, gold)

    def measure_row(self, outputs: list[list[int]], gold: list[int], row: int, context: Context) -> list[float]:
        if row == 0:
            require_zero_on_gold(self.function, gold)
        return super().measure_row(outputs, gold, row, context)


@dataclass(frozen=True, kw_only=True)
class TokenCost(Cost):
    """A cost that is a sum over positions, so that a search can add it as it goes. Subclasses write `per_token`.

    >>> class Distance(hs.TokenCost):
    ...     def per_token(self, gold, predicted, context):
    ...         return (gold - predicted).abs()
    >>> chain = hs.LinearChain(torch.zeros(1, 2, 2), torch.zeros(2, 2))
    >>> Distance()(chain, torch.tensor([[[0, 0], [0, 1], [1, 1]]]), torch.tensor([[0, 0]]))
    tensor([[0., 1., 2.]])
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.times_length:
            raise ValueError(f"{type(self).__name__} already grows with the length; drop times_length")

    def per_token(self, gold: Tensor, predicted: Tensor, context: Context) -> Tensor:
        """The cost of each pair of ids. The two have one shape and hold no padding."""
        raise NotImplementedError(f"{type(self).__name__} must define per_token(gold, predicted, context)")

    def bound(self, context: Context, factor: float = 1.0) -> TokenCosts:
        """The scaled cost as a space takes it. A position that only one side has costs one unit."""

        def costs(gold: Tensor, predicted: Tensor) -> Tensor:
            gold_ids, predicted_ids = torch.broadcast_tensors(gold.clamp(min=0), predicted.clamp(min=0))
            values = self.per_token(gold_ids, predicted_ids, context)
            values = values if values.is_floating_point() else values.float()
            return values.where((gold != PAD) & (predicted != PAD), gold != predicted) * (self.scale * factor)

        return costs

    def __call__(self, space: Space, outputs: Tensor, gold: Tensor) -> Tensor:
        return self.bound(space.context)(*same_length(gold[:, None], outputs)).sum(-1)


@dataclass(frozen=True)
class ZeroOne(Cost):
    """1 for any output but the gold. Exact on a chain.

    >>> chain = hs.LinearChain(torch.zeros(1, 2, 2), torch.zeros(2, 2))
    >>> hs.ZeroOne()(chain, torch.tensor([[[0, 0], [0, 1], [1, 1]]]), torch.tensor([[0, 0]]))
    tensor([[0., 1., 1.]])
    """

    def unscaled(self, space: Space, outputs: Tensor, gold: Tensor) -> Tensor:
        return torch.ne(*same_length(outputs, gold[:, None])).any(-1).float()


@dataclass(frozen=True, kw_only=True)
class Hamming(TokenCost):
    """The number of positions that differ from the gold.

    `recall_weight` w trades precision for recall: `O` on an entity's word costs w, an entity tag on an `O` word 1/w.

    >>> chain = hs.LinearChain(torch.zeros(1, 2, 2), torch.zeros(2, 2))
    >>> hs.Hamming()(chain, torch.tensor([[[0, 0], [0, 1], [1, 1]]]), torch.tensor([[0, 0]]))
    tensor([[0., 1., 2.]])
    """

    recall_weight: float = 1.0

    def check(self, traits: Traits) -> None:
        if self.recall_weight != 1 and "O" not in traits.labels:
            raise ValueError("recall_weight needs a tagger with the label 'O'. Use CostMatrix to price other labels.")

    def per_token(self, gold: Tensor, predicted: Tensor, context: Context) -> Tensor:
        wrong = (gold != predicted).float()
        if self.recall_weight == 1:
            return wrong
        outside = context.labels.index("O")
        return wrong * self.recall_weight ** ((predicted == outside).float() - (gold == outside).float())


def _check_prices(prices: Tensor, diagonal: Tensor) -> None:
    if diagonal.any() or not (prices.isfinite() & (prices >= 0)).all():
        raise ValueError("CostMatrix needs finite costs of at least 0, and 0 where the prediction is the gold")


@dataclass(frozen=True)
class CostMatrix(TokenCost):
    """Σ matrix[gold, predicted] over positions.

    `matrix` is square with a zero diagonal, or names the priced confusions, as `{"VB": {"VBP": 0.2}}` or `{"VB->VBP":
    0.2}`; every other confusion then costs `default`.

    >>> chain = hs.LinearChain(torch.zeros(1, 2, 2), torch.zeros(2, 2))
    >>> hs.CostMatrix([[0, 3], [1, 0]])(chain, torch.tensor([[[0, 0], [0, 1], [1, 1]]]), torch.tensor([[0, 0]]))
    tensor([[0., 3., 6.]], dtype=torch.float64)
    """

    matrix: Any
    default: float = field(default=1.0, kw_only=True)

    def check(self, traits: Traits) -> None:
        table = self._table(traits.labels)
        size = len(traits.labels if isinstance(table, tuple) else table)
        if size != traits.size:
            raise ValueError(f"CostMatrix is {size} by {size}, but the model has {traits.size} labels")

    def per_token(self, gold: Tensor, predicted: Tensor, context: Context) -> Tensor:
        table = self._table(context.labels)
        # float64 costs keep a float64 chain exact, but not every device has the type.
        dtype = torch.float64 if gold.is_cpu else torch.float32
        if not isinstance(table, tuple):
            return table.to(gold.device, dtype)[gold, predicted]
        listed = table[0].to(gold.device)
        prices = table[1].to(gold.device, dtype)
        pairs = (gold * len(context.labels) + predicted).contiguous()
        places = torch.searchsorted(listed, pairs)
        return prices[places].where(listed[places] == pairs, (gold != predicted).to(dtype) * self.default)

    def _table(self, labels: tuple[str, ...]) -> Tensor | tuple[Tensor, Tensor]:
        tables = vars(self).setdefault("_tables", {})
        if labels not in tables:
            tables[labels] = self._from_names(labels) if isinstance(self.matrix, Mapping) else self._square()
        return tables[labels]

    def _square(self) -> Tensor:
        table = torch.as_tensor(self.matrix, dtype=torch.float64).detach().cpu()
        if table.dim() != 2 or table.shape[0] != table.shape[1]:
            raise ValueError(f"CostMatrix must be square, not {list(table.shape)}")
        _check_prices(table, table.diagonal())
        return table

    def _from_names(self, labels: tuple[str, ...]) -> tuple[Tensor, Tensor]:
        """The named pairs as gold · labels + predicted, in order, and their prices. No square table is made."""
        ids = {label: index for index, label in enumerate(labels)}
        size = len(labels)
        table = {size * size: float(self.default)}  # beyond every pair, so that each search ends within the list
        for key, entry in self.matrix.items():
            if isinstance(entry, Mapping):
                priced = [([str(key), str(predicted)], price) for predicted, price in entry.items()]
            else:
                priced = [(re.split(r"\s*(?:->|→)\s*", str(key)), entry)]
            for names, price in priced:
                if len(names) != 2 or not set(names) <= ids.keys():
                    raise ValueError(
                        f"CostMatrix: {'->'.join(names)!r} is not gold->predicted for the model's labels {list(labels)}"
                    )
                table[ids[names[0]] * size + ids[names[1]]] = float(price)
        pairs = torch.tensor(sorted(table))
        prices = torch.tensor([table[pair] for pair in sorted(table)], dtype=torch.float64)
        _check_prices(prices, prices[pairs // size == pairs % size])
        return pairs, prices


@dataclass(frozen=True, kw_only=True)
class SpanF1(Cost):
    """1 - Fᵦ of the labelled spans, where β is `recall_weight`. Spans match exactly, as in CoNLL (Tjong Kim Sang 2002).

    >>> from hf_structured.spaces.context import Context
    >>> hs.SpanF1().measure([1, 0, 0], [1, 1, 1], Context(["O", "B-PER"], "IOB2"))  # one of three names is found
    0.5
    """

    recall_weight: float = 1.0

    def check(self, traits: Traits) -> None:
        if traits.scheme == "plain":
            instead = "EditDistance, BLEU or ChrF" if traits.text else "Hamming or CostMatrix"
            raise ValueError(f"SpanF1 needs a tagger whose labels mark spans, such as B-PER. Use {instead}.")

    def measure(self, output: list[int], gold: list[int], context: Context) -> float:
        found, true = (set(read_spans([context.labels[i] for i in ids], context.scheme)) for ids in (output, gold))
        weight = self.recall_weight**2
        return 1 - (1 + weight) * len(found & true) / (weight * len(true) + len(found)) if found or true else 0.0
