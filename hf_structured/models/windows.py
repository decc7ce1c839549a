"""Run a backbone over rows longer than its window."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from .head import Batch
from .window_plan import TOKENS_AT_ONCE, plan

MIN_WINDOW, DEFAULT_WINDOW = 8, 512


def _position_table(model: PreTrainedModel) -> torch.nn.Module | None:
    return getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)


def native_window(model: PreTrainedModel) -> int:
    """The most tokens that the backbone reads at once."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if not positions or positions < 0:
        return DEFAULT_WINDOW
    # RoBERTa and its kin number their positions from after the padding index.
    padding = getattr(_position_table(model), "padding_idx", None)
    return positions if padding is None else positions - padding - 1


def check_window(model: PreTrainedModel, window: object) -> None:
    if not isinstance(window, int) or window < MIN_WINDOW:
        raise ValueError(f"window must be a whole number of at least {MIN_WINDOW} tokens, not {window!r}")
    if _position_table(model) is not None and window > native_window(model):
        raise ValueError(f"window is {window}, but this backbone has positions for {native_window(model)} tokens")


def restore_sparse_attention(model: PreTrainedModel, length: int) -> None:
    """After one row that is too short for its blocks, BigBird keeps full attention, also for the long rows."""
    config = model.config
    is_sparse = config.model_type == "big_bird" and config.attention_type == "block_sparse"
    if is_sparse and length > (5 + 2 * config.num_random_blocks) * config.block_size:
        model.base_model.set_attention_type("block_sparse")


def tokens_of(inputs: Batch) -> Tensor:
    """The ids or the embeddings, which both begin with `[batch, length]`."""
    tokens = inputs.get("inputs_embeds") if inputs.get("input_ids") is None else inputs["input_ids"]
    if tokens is None:
        raise ValueError("The model needs input_ids or inputs_embeds")
    return tokens


def windowed_logits(run: Callable[..., ModelOutput], inputs: Batch, window: int, in_one_call: bool) -> Tensor:
    """`[batch, length, tags]`, stitched from the logits that `run` gives on each row's windows.

    Only one group of windows holds activations at a time: the backward pass runs each group again. A sharded model
    needs `in_one_call`, since every rank must run its layers equally often.
    """
    tokens = tokens_of(inputs)
    shape, device = tokens.shape[:2], tokens.device
    mask = inputs.get("attention_mask")
    mask = torch.ones(shape, dtype=torch.bool) if mask is None else mask.bool().cpu()
    places = torch.zeros(shape, dtype=torch.long)
    rows: list[int] = []
    pieces = []
    for row, kept in enumerate(mask):
        positions = kept.nonzero()[:, 0]
        windows, place = map(torch.from_numpy, plan(len(positions), window))
        places[row, positions] = place + len(rows) * window
        pieces.append(torch.nn.functional.pad(positions[windows], (0, window - windows.shape[1]), value=-1))
        rows += [row] * len(windows)
    at_once = len(rows) if in_one_call else max(1, TOKENS_AT_ONCE // window)
    logits = read_windows(run, inputs, torch.tensor(rows, device=device), torch.cat(pieces).to(device), at_once)
    return logits.flatten(0, 1)[places.to(device)]


def read_windows(run: Callable[..., ModelOutput], inputs: Batch, rows: Tensor, columns: Tensor, at_once: int) -> Tensor:
    """The logits of each window, which is `columns` `[windows, window]` of its row. A negative column is padding."""
    shape = tokens_of(inputs).shape[:2]

    def cut(value: object, rows: Tensor, columns: Tensor) -> object:
        if not isinstance(value, Tensor) or value.dim() == 0:
            return value
        return value[rows[:, None], columns] if value.shape[:2] == shape else value[rows]

    def read(rows: Tensor, columns: Tensor) -> Tensor:
        part = {key: cut(value, rows, columns) for key, value in inputs.items() if key != "position_ids"}
        return run(**{**part, "attention_mask": (columns >= 0).long()}).logits

    groups = list(zip(rows.split(at_once), columns.split(at_once), strict=True))
    if torch.is_grad_enabled() and len(groups) > 1:
        logits = [checkpoint(read, *group, use_reentrant=False) for group in groups]
    else:
        logits = [read(*group) for group in groups]
    return torch.cat(logits)
