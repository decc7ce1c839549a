"""Decode one token at a time through a Transformers model's own cache."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer, EncoderDecoderCache

from ....spaces.steps import at_least_float32
from ..steps import CachedSteps, cache_argument
from .work_sharing import SharedKeys, has_shortcuts

if TYPE_CHECKING:
    from .encoded import EncodedBatch


def _run_length(rows: Tensor) -> int:
    """The greatest n for which `rows` is made of runs of n equal entries."""
    return math.gcd(*rows.unique_consecutive(return_counts=True)[1].tolist())


class _ReorderedOnUpdate(DynamicLayer):
    """A cache layer that reorders and appends in one copy, where the stock one makes two."""

    keys: Tensor
    values: Tensor

    def __init__(self, layer: DynamicLayer) -> None:
        self.__dict__.update(vars(layer))
        self.parents: Tensor | None = None

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.parents = beam_idx if self.parents is None else self.parents[beam_idx]

    def update(self, keys: Tensor, values: Tensor, *args: object, **kwargs: object) -> tuple[Tensor, Tensor]:
        if self.parents is None:
            return super().update(keys, values, *args, **kwargs)
        self.keys, self.values = _grown(self.keys, self.parents, keys), _grown(self.values, self.parents, values)
        self.parents = None
        return self.keys, self.values


def _is_filled_plainly(layer: DynamicLayer) -> bool:
    return type(layer) is DynamicLayer and layer.get_seq_length() > 0


def _grown(past: Tensor, parents: Tensor, new: Tensor) -> Tensor:
    """`past[parents]` followed by `new`, as `[hypotheses, heads, length, width]`."""
    _, heads, length, width = past.shape
    grown = past.new_empty(len(parents), heads, length + new.shape[2], width)
    torch.index_select(past, 0, parents.to(past.device), out=grown[:, :, :length])
    grown[:, :, length:] = new
    return grown


class CachedDecoder(CachedSteps):
    """Decodes an `EncodedBatch` one token at a time."""

    batch: EncodedBatch

    def __init__(self, batch: EncodedBatch) -> None:
        super().__init__(batch)
        self.rows = torch.arange(len(batch.states), device=batch.states.device)
        self.sources = batch.sources(None)
        self.cache: EncoderDecoderCache = None
        self.keys = SharedKeys()
        self.shares_keys = has_shortcuts(batch.model)
        if self.shares_keys:
            self.mode.enter_context(self.keys.installed(batch.model.get_decoder()))

    def _advance(self, tokens: Tensor | None) -> Tensor:
        model, name = self.batch.model, cache_argument(self.batch.model.stock_class.forward)
        tokens = torch.full_like(self.rows, self.batch.start_token) if tokens is None else tokens
        inputs = {"decoder_input_ids": tokens.clamp(min=0)[:, None], name: self.cache, **self.sources}
        output = model.stock_forward(**inputs, use_cache=True)
        self.cache = output[name]
        return at_least_float32(output.logits[:, -1])

    def select(self, parents: Tensor) -> None:
        own = self.cache.self_attention_cache
        if self.shares_keys and parents.is_cpu:  # on a GPU the extra launch may cost more than the copy
            own.layers = [_ReorderedOnUpdate(layer) if _is_filled_plainly(layer) else layer for layer in own.layers]
        own.reorder_cache(parents)
        rows = self.rows[parents]
        if rows.equal(self.rows):  # beams of one source have the same keys and values, so a reordering leaves them
            return
        width = _run_length(rows) if self.shares_keys else 1
        self.cache.cross_attention_cache.reorder_cache(parents[::width] // self.keys.width)
        self.rows, self.sources, self.keys.width = rows, self.batch.sources(rows[::width]), width

    def _idle(self) -> None:
        self.rows, self.cache = self.rows[:1], None
        self.sources = self.batch.sources(self.rows)
        self._advance(None)
