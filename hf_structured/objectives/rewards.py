"""A reward function, written as for TRL, as a cost."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..formats.references import Completion, References
from ..spaces.base import Space
from ..spaces.context import Traits
from ..spaces.outputs import PAD, to_lists
from .costs import Cost, FunctionCost

RewardFunction = Callable[..., object]
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclass(frozen=True)
class Reward(Cost):
    """c(Y) = r(Y*) - r(Y) for a reward r, or -r(Y) in a row that has no reference.

    `function(prompts, completions, **columns)` returns a number for each completion, or None. Each argument is a list
    with an entry for each completion: the row's other columns, its `references`, and `completion_ids`. Where the prompt
    is a conversation, a completion is `[{"role": "assistant", "content": text}]`. Several functions add up, times their
    `weights`. A function that has the argument `completions` becomes a `Reward` as a `cost=`.

    A completion for which every function returns None has the cost NaN, and objectives and scores leave it out.

    >>> def brevity(completions, **columns):
    ...     return [-len(text) for text in completions]
    >>> hs.MinimumRisk(cost=brevity).cost.values(["yes", "no"], rows=[(), ()])
    [-3.0, -2.0]
    """

    function: RewardFunction | Sequence[RewardFunction]
    weights: Sequence[float] | None = field(default=None, kw_only=True)

    reads_text = True
    needs_gold = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.functions or not all(map(is_reward_function, self.functions)):
            raise ValueError(f"A reward is a function (prompts, completions, **columns), not {self.function!r}")
        if self.weights is not None and not (
            isinstance(self.weights, Sequence)
            and len(self.weights) == len(self.functions)
            and all(isinstance(weight, int | float) for weight in self.weights)
        ):
            raise ValueError(f"Reward: weights must list a number for each of the {len(self.functions)} functions")

    @property
    def functions(self) -> list[RewardFunction]:
        return list(self.function) if isinstance(self.function, Sequence) else [self.function]

    def check(self, traits: Traits) -> None:
        if not traits.text:
            raise ValueError(f"A reward reads texts, but a {traits.name} outputs labels. Use TextCost or a TokenCost.")

    def values(self, texts: Sequence[str], rows: Sequence[Sequence[str]]) -> list[float]:
        """The reward of each text or `Completion`, for the `References` of its row; NaN where no function gives one."""
        arguments = _arguments(texts, [row if isinstance(row, References) else References(row) for row in rows])
        parts = [_checked_call(function, arguments) for function in self.functions]
        weights = self.weights or [1] * len(parts)
        terms = (
            [weight * value for weight, value in zip(weights, values, strict=True) if value is not None]
            for values in zip(*parts, strict=True)
        )
        return [sum(given) if given else math.nan for given in terms]

    def unscaled(self, space: Space, outputs: Tensor, gold: Tensor) -> Tensor:
        context = space.context
        tokenizer = context.require_tokenizer()
        batch, k, _ = outputs.shape
        rows = context.references or [()] * batch
        has_gold = (gold != PAD).any(-1)
        golds = has_gold.nonzero()[:, 0].tolist()
        ids = to_lists(space.resolve(outputs).flatten(0, 1)) + to_lists(space.resolve(gold)[has_gold])
        texts = [Completion(tokenizer.decode(output, skip_special_tokens=True), output) for output in ids]
        owners = [row for row in rows for _ in range(k)] + [rows[index] for index in golds]
        rewards = torch.tensor(self.values(texts, owners), dtype=torch.float32, device=gold.device)
        listed = rewards[: batch * k].view(batch, k)
        means = listed.nanmean(1)
        context.record("reward", means.where(~means.isnan(), means.nanmean().nan_to_num()))
        of_gold = listed.new_zeros(batch).masked_scatter(has_gold, rewards[batch * k :])
        context.unjudged_gold = of_gold.isnan()
        return of_gold.nan_to_num()[:, None] - listed


def is_reward_function(function: object) -> bool:
    """A reward is known by its argument `completions` or `completion_ids`."""
    if isinstance(function, type) or not callable(function):
        return False
    try:
        names = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
    return "completions" in names or "completion_ids" in names


def as_cost(cost: Any) -> Cost:
    """What was given as `cost=`: a `Cost`, one or several reward functions, or a function `(output, gold)`."""
    if isinstance(cost, Cost):
        return cost
    if is_reward_function(cost) or (isinstance(cost, list | tuple) and any(map(is_reward_function, cost))):
        return Reward(cost)
    if isinstance(cost, type) or not callable(cost):
        raise ValueError(f"cost must be an object such as Hamming(), or a function (output, gold); got {cost!r}")
    return FunctionCost(cost)


def _arguments(texts: Sequence[str], rows: Sequence[References]) -> dict[str, Sequence[object]]:
    """What a reward function may ask for, each with an entry for each text."""
    names = dict.fromkeys(name for row in rows for name in row.row)
    arguments: dict[str, Sequence[object]] = {name: [row.row.get(name) for row in rows] for name in names}
    arguments["references"] = [list(row) for row in rows]
    arguments["completions"] = [
        [{"role": "assistant", "content": str(text)}] if isinstance(row.prompt, list) else str(text)
        for text, row in zip(texts, rows, strict=True)
    ]
    if all(row.prompt is not None for row in rows):
        arguments["prompts"] = [row.prompt for row in rows]
    ids = [getattr(text, "ids", None) for text in texts]
    if None not in ids:
        arguments["completion_ids"] = ids
    return arguments


def _checked_call(function: RewardFunction, arguments: dict[str, Sequence[object]]) -> list[float | None]:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    parameters = inspect.signature(function).parameters.values()
    count = len(arguments["completions"])
    named = {parameter.name: parameter for parameter in parameters if parameter.kind in _NAMED}
    for key, parameter in named.items():
        if key not in arguments and parameter.default is parameter.empty:
            raise ValueError(f"The reward {name} takes {key!r}, and the rows give only {', '.join(arguments)}")
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    result = function(**{key: value for key, value in arguments.items() if takes_all or key in named})
    result = result.tolist() if hasattr(result, "tolist") else result
    if inspect.iscoroutine(result):
        result.close()
        raise ValueError(f"The reward {name} is asynchronous. Wrap it in a function that calls asyncio.run.")
    if not isinstance(result, list | tuple) or len(result) != count:
        found = f"{len(result)} values" if isinstance(result, list | tuple) else repr(result)
        raise ValueError(
            f"The reward {name} must return a list with a number for each of {count} completions, not {found}"
        )
    for value in result:
        if value is not None and not (hasattr(value, "__float__") and math.isfinite(value)):
            raise ValueError(f"The reward {name} returned {value!r}, and must give finite numbers or None")
    return [None if value is None else float(value) for value in result]
