"""What decoding through a Transformers model's cache needs, whatever the model."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import cache
from typing import TYPE_CHECKING

from torch import Tensor

from ...models.sharding import is_sharded, on_any_rank
from .hooks import evaluating
from .small_matmuls import step_mode

if TYPE_CHECKING:
    from .batch import ModelBatch


@cache
def cache_argument(forward: Callable[..., object]) -> str:
    return "cache" if "cache" in inspect.signature(forward).parameters else "past_key_values"


class CachedSteps(ABC):
    """A `DecoderState` that runs without dropout until it is closed, and keeps sharded ranks in step."""

    def __init__(self, batch: ModelBatch) -> None:
        self.batch = batch
        self.in_step_with_ranks = is_sharded(batch.model)
        self.matmuls = nullcontext() if self.in_step_with_ranks else step_mode(batch.model, batch.device)
        self.mode = ExitStack()
        self.mode.enter_context(evaluating(batch.model))

    @abstractmethod
    def _advance(self, tokens: Tensor | None) -> Tensor: ...

    @abstractmethod
    def _idle(self) -> None:
        """Call the layers that a step calls, for the sake of a rank that is still decoding."""

    @abstractmethod
    def select(self, parents: Tensor) -> None: ...

    def step(self, tokens: Tensor | None) -> Tensor:
        if self.in_step_with_ranks:
            on_any_rank(True, self.batch.device)
        with nullcontext() if tokens is None else self.matmuls:  # the first step reads the whole input
            return self._advance(tokens)

    def close(self) -> None:
        while self.in_step_with_ranks and on_any_rank(False, self.batch.device):
            self._idle()
        self.mode.close()
