"""What decoding through a Transformers model's cache needs, whatever the model."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ...models.sharding import is_sharded, on_any_rank


def at_least_float32(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """No dropout inside; afterwards each module is in the mode that it had."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


@cache
def cache_argument(stock_class: Any) -> str:
    return "cache" if "cache" in inspect.signature(stock_class.forward).parameters else "past_key_values"


class CachedSteps:
    """A `DecoderState` that runs without dropout until it is closed, and keeps sharded ranks in step."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        self.in_step_with_ranks = is_sharded(batch.model)
        self.mode = ExitStack()
        self.mode.enter_context(evaluating(batch.model))

    def _advance(self, tokens: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _idle(self) -> None:
        """Call the layers that a step calls, for the sake of a rank that is still decoding."""
        raise NotImplementedError

    def select(self, parents: Tensor) -> None:
        raise NotImplementedError

    def step(self, tokens: Tensor | None) -> Tensor:
        if self.in_step_with_ranks:
            on_any_rank(True, self.batch.device)
        return self._advance(tokens)

    def close(self) -> None:
        while self.in_step_with_ranks and on_any_rank(False, self.batch.device):
            self._idle()
        self.mode.close()
