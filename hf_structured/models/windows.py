"""A head that runs its backbone over rows longer than its window."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedConfig
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import ModelOutput

from .head import Batch, Head, Options
from .sharding import is_sharded
from .window_plan import TOKENS_AT_ONCE, plan

MIN_WINDOW, DEFAULT_WINDOW = 8, 512

Run = Callable[..., ModelOutput]


def tokens_of(inputs: Batch) -> Tensor:
    """The ids or the embeddings, which both begin with `[batch, length]`."""
    tokens = inputs.get("inputs_embeds") if inputs.get("input_ids") is None else inputs["input_ids"]
    if tokens is None:
        raise ValueError("The model needs input_ids or inputs_embeds")
    return tokens


def unpadded(inputs: Batch) -> np.ndarray:
    """Boolean `[batch, length]`: where the tokens are."""
    mask = inputs.get("attention_mask")
    return np.ones(tokens_of(inputs).shape[:2], bool) if mask is None else mask.bool().cpu().numpy()


class WindowedHead(Head):
    defaults: ClassVar[Options] = {"window": None}

    def __init__(self, config: PreTrainedConfig, *args: object, **kwargs: object) -> None:
        super().__init__(config, *args, **kwargs)
        if not isinstance(window := self.window, int) or window < MIN_WINDOW:
            raise ValueError(f"window must be a whole number of at least {MIN_WINDOW} tokens, not {window!r}")
        if self._position_table is not None and window > self._native_window:
            raise ValueError(f"window is {window}, but this backbone has positions for {self._native_window} tokens")

    @property
    def window(self) -> int:
        """Rows with more tokens than this are read in overlapping windows."""
        return self._native_window if self.options["window"] is None else self.options["window"]

    @property
    def _position_table(self) -> torch.nn.Module | None:
        return getattr(getattr(self.base_model, "embeddings", None), "position_embeddings", None)

    @property
    def _native_window(self) -> int:
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        if not positions or positions < 0:
            return DEFAULT_WINDOW
        # RoBERTa and its kin number their positions from after the padding index.
        padding = getattr(self._position_table, "padding_idx", None)
        return positions if padding is None else positions - padding - 1

    def stock_forward(self, **inputs: object) -> ModelOutput:
        # After one row that is too short for its blocks, BigBird would keep full attention, also for the long rows.
        config = self.config
        is_sparse = config.model_type == "big_bird" and config.attention_type == "block_sparse"
        if is_sparse and tokens_of(inputs).shape[1] > (5 + 2 * config.num_random_blocks) * config.block_size:
            self.base_model.set_attention_type("block_sparse")
        return super().stock_forward(**inputs)

    def read_long_rows(self, run: Run, inputs: Batch) -> ModelOutput:
        """What `run` gives, for rows of any length. Its logits `[batch, length, tags]` are stitched from windows'."""
        if tokens_of(inputs).shape[1] <= self.window:
            return run(**inputs)
        kept = unpadded(inputs)
        places = np.zeros(kept.shape, np.int64)
        windows, first = [], 0
        for row, is_token in enumerate(kept):
            own, own_places = plan(is_token.sum(), self.window)
            places[row, is_token] = first + own_places
            windows.append(own)
            first += len(own) * self.window
        return TokenClassifierOutput(logits=self.read_windows(run, inputs, windows).flatten(0, 1)[places])

    def read_windows(self, run: Run, inputs: Batch, windows: list[np.ndarray], singly: bool = False) -> Tensor:
        """The logits of all windows. A row's `[windows, at most window]` count its tokens without the padding.

        Only one group of windows holds activations at a time: the backward pass runs each group again. A sharded model
        reads one group, since every rank must run its layers equally often.
        """
        tokens = tokens_of(inputs)
        padded = []
        for is_token, own in zip(unpadded(inputs), windows, strict=True):
            # A short row is filled with its own padding, as a negative column: a decoder finds its last token by it.
            room, fill = self.window - own.shape[1], is_token.argmin() - len(is_token)
            padded.append(np.pad(np.flatnonzero(is_token)[own], [(0, 0), (0, room)], constant_values=fill))
        rows = torch.tensor([row for row, own in enumerate(windows) for _ in own], device=tokens.device)
        columns = torch.from_numpy(np.concatenate(padded)).to(tokens.device)

        def cut(value: object, rows: Tensor, columns: Tensor) -> object:
            if not isinstance(value, Tensor) or value.dim() == 0:
                return value
            return value[rows[:, None], columns] if value.shape[:2] == tokens.shape[:2] else value[rows]

        def read(rows: Tensor, columns: Tensor) -> Tensor:
            part = {key: cut(value, rows, columns) for key, value in inputs.items() if key != "position_ids"}
            return run(**{**part, "attention_mask": (columns >= 0).long()}).logits

        at_once = 1 if singly else len(rows) if is_sharded(self) else max(1, TOKENS_AT_ONCE // self.window)
        groups = list(zip(rows.split(at_once), columns.split(at_once), strict=True))
        if torch.is_grad_enabled() and len(groups) > 1:
            return torch.cat([checkpoint(read, *group, use_reentrant=False) for group in groups])
        return torch.cat([read(*group) for group in groups])
