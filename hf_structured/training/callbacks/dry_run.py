"""A dry run of the user's own objective or cost on the first batch, so that its faults do not wait for the switch."""

from __future__ import annotations

import random
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from ...models.head import Batch
from ...models.sharding import is_sharded
from ...objectives.base import one_for_each_row
from ...objectives.costs import Cost
from ...spaces.base import Space
from ...spaces.context import Context
from ...tasks.collator import ANSWERS
from ..data.batches import REAL_ROWS

if TYPE_CHECKING:
    from ..trainer import StructuredTrainer


def _is_ours(part: object) -> bool:
    return type(part).__module__.startswith("hf_structured.")


def holds_user_code(part: object) -> bool:
    if is_dataclass(part) and _is_ours(part):
        return any(holds_user_code(getattr(part, field.name)) for field in fields(part))
    if isinstance(part, list | tuple):
        return any(map(holds_user_code, part))
    return callable(part) and not _is_ours(part)


def dry_run(trainer: StructuredTrainer, batch: Batch) -> None:
    """Every rank runs it. The weights, their gradients and the random generators stay as they were."""
    objective, device = trainer.phases.objective, trainer.args.device

    def checked(space: Space, gold: Tensor) -> Tensor:
        if isinstance(cost := getattr(objective, "cost", None), Cost) and not _is_ours(cost):
            truth = space.prepare(gold)
            if (least := cost(space, truth[:, None], truth).abs().min().item()) > 1e-6:
                raise ValueError(f"A cost must be 0 on the gold, but gives {least:g}. For a reward r, return 1 - r.")
        return one_for_each_row(objective(space, gold), gold)

    inputs = {key: value for key, value in batch.items() if key not in (ANSWERS, REAL_ROWS)}
    context = Context(tokenizer=trainer.text_tokenizer, references=inputs.pop("references", None), progress=0.0)
    context.max_new_tokens = trainer.args.generation_max_length
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with (
        torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type),
        torch.set_grad_enabled(not is_sharded(trainer.model)),  # FSDP would wait for the backward pass
        trainer.compute_loss_context_manager(),
    ):
        trainer.model.eval()(**send_to_device(inputs, device), objective=checked, context=context)
    random.setstate(python_state)
    np.random.set_state(numpy_state)
