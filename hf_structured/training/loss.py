"""The loss of one micro-batch in training."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from ..models.head import Batch, StructuredOutput
from ..spaces.context import Context
from ..tasks.collator import ANSWERS
from .data.batches import REAL_ROWS

if TYPE_CHECKING:
    from .trainer import StructuredTrainer


def _context(trainer: StructuredTrainer) -> Context:
    args, step = trainer.args, trainer.state.global_step
    # Seeded by position in the run, so draws differ between ranks and repeat after a resume.
    place = [args.seed, args.process_index, step, trainer.micro_step]
    generator = torch.Generator().manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
    progress = trainer.phases.progress(step, trainer.total_steps)
    context = Context(tokenizer=trainer.text_tokenizer, progress=progress, generator=generator)
    context.max_new_tokens = args.generation_max_length
    return context


def batch_loss(
    trainer: StructuredTrainer, model: nn.Module, batch: Batch, count: Tensor | int | None
) -> tuple[Tensor, StructuredOutput]:
    """The phase's loss summed over the batch, over `count`: the gold tokens of the whole step on all ranks."""
    phases, statistics, accelerator = trainer.phases, trainer.statistics, trainer.accelerator
    inputs = {key: value for key, value in batch.items() if key not in (ANSWERS, REAL_ROWS, "references")}
    real = slice(batch.get(REAL_ROWS))
    context = _context(trainer)
    context.references = batch.get("references")
    context.kept_lists = trainer.refresh.lists_for(inputs, real.stop)
    objective = phases.loss(phases.phase(trainer.state.global_step, trainer.total_steps))
    # Unless the user asked for mixed precision, evaluation stays in float32, as the saved model runs.
    is_mixed = trainer.speedups.bf16 and accelerator.mixed_precision == "no"
    with torch.autocast(trainer.args.device.type, torch.bfloat16) if is_mixed else nullcontext():
        output = model(**inputs, **phases.head_inputs, objective=objective, context=context, return_dict=True)
    statistics.add_statistics(context.statistics, real)
    if count is None:
        return output.loss, output
    # Gradients are averaged over the ranks, which this undoes.
    loss = output.losses[real].sum() * accelerator.num_processes / torch.as_tensor(count).clamp(min=1)
    statistics.step_loss = statistics.step_loss + loss.detach()
    return loss, output
