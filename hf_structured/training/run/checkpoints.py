"""Checkpoints that appear whole or not at all, and that load whole or not at all."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors.torch import load_file
from transformers.trainer_callback import ExportableState, TrainerState

from ...hub.privacy import short_path
from ...models.head import Options
from ...models.sharding import load_whole_weights, local_part
from ..data.batches import changed
from ..ranks import on_writers
from . import run_folder

if TYPE_CHECKING:
    from ..trainer import StructuredTrainer


def is_loaded_sharded(trainer: StructuredTrainer) -> bool:
    """Whether `distributed_config` sharded the model. Transformers then cannot save its optimizer."""
    return getattr(trainer, "is_distributed_loading_by_transformers", False)


def save(trainer: StructuredTrainer, folder: Path) -> None:
    """A stock checkpoint, but written under another name, which changes once every rank has finished."""
    _require_finite_weights(trainer)
    args, state = trainer.args, trainer.state
    staged = folder / run_folder.STAGING
    checkpoint = folder / f"checkpoint-{state.global_step}"
    if state.best_global_step == state.global_step:
        state.best_model_checkpoint = str(checkpoint)
    on_writers(args, lambda: run_folder.discard(staged))
    staged.mkdir(parents=True, exist_ok=True)
    try:
        with run_folder.explaining_failure(folder):
            trainer.save_without_push(str(staged))
            if not args.save_only_model and not is_loaded_sharded(trainer):
                trainer.save_training_state(str(staged))
                trainer.averaging.save(staged)
    except OSError:
        shutil.rmtree(staged, ignore_errors=True)  # the disk may be full
        raise
    trainer.accelerator.wait_for_everyone()
    on_writers(args, lambda: _finish(trainer, staged, checkpoint))
    if args.push_to_hub:
        trainer.publisher.push_checkpoint(checkpoint)


def _finish(trainer: StructuredTrainer, staged: Path, checkpoint: Path) -> None:
    """Add the files that one rank writes for all, give the checkpoint its name, and delete those beyond the limit."""
    state, folder = trainer.state, checkpoint.parent
    state.stateful_callbacks |= _exported([*trainer.callback_handler.callbacks, trainer.control])
    with without_local_path(state):
        state.save_to_json(str(staged / run_folder.STATE))
    best = state.best_model_checkpoint and os.path.relpath(state.best_model_checkpoint, folder)
    plan = trainer.output.record() | {run_folder.BEST: best}
    (staged / run_folder.PLAN).write_text(json.dumps(plan, indent=2), encoding="utf-8")
    if not trainer.args.save_only_model:
        trainer.refresh.save(staged)
    run_folder.discard(checkpoint)
    staged.rename(checkpoint)
    if (limit := trainer.args.save_total_limit or 0) > 0:
        run_folder.rotate(folder, state.global_step, limit, state.best_model_checkpoint, trainer.switch.kept_step)


def without_local_path(state: TrainerState) -> AbstractContextManager[None]:
    """Inside, the state names its best checkpoint only if that lies under the current folder. The plan always does."""
    best = state.best_model_checkpoint and short_path(state.best_model_checkpoint)
    return changed(state, best_model_checkpoint=best if best and Path(best).is_dir() else None)


def find_best(state: TrainerState, checkpoint: Path, plan: Options) -> None:
    """From beside the checkpoint that is resumed, so that a run may be moved."""
    if plan.get(run_folder.BEST) and (best := checkpoint.parent / plan[run_folder.BEST]).is_dir():
        state.best_model_checkpoint = os.path.normpath(best)


def keep_only_best(trainer: StructuredTrainer, folder: Path) -> None:
    beyond = trainer.state.global_step + 1
    best = trainer.state.best_model_checkpoint
    on_writers(trainer.args, lambda: run_folder.rotate(folder, beyond, 0, best, trainer.switch.kept_step))


def _require_finite_weights(trainer: StructuredTrainer) -> None:
    trained = (local_part(weight) for weight in trainer.model.parameters() if weight.requires_grad)
    broken = torch.tensor(float(not all(part.isfinite().all() for part in trained)), device=trainer.args.device)
    if trainer.accelerator.reduce(broken, "sum"):
        raise FloatingPointError(
            f"The weights are not finite after step {trainer.state.global_step}, so they were not saved. "
            "Earlier checkpoints are untouched. Try a lower learning rate."
        )


def _exported(callbacks: list[object]) -> dict[str, object]:
    exported: dict[str, list[object]] = {}
    for callback in callbacks:
        if isinstance(callback, ExportableState):
            exported.setdefault(type(callback).__name__, []).append(callback.state())
    return {name: some[0] if len(some) == 1 else some for name, some in exported.items()}


def rename_legacy_weights(_: object, weights: dict[str, torch.Tensor], *__: object) -> None:
    for name in [name for name in weights if re.search(r"LayerNorm\.(gamma|beta)$", name)]:
        layer, _, kind = name.rpartition(".")
        weights[f"{layer}.{'weight' if kind == 'gamma' else 'bias'}"] = weights.pop(name)


def load_sharded(model: torch.nn.Module, checkpoint: Path) -> None:
    files = checkpoint.glob("*.safetensors")
    load_whole_weights(model, {name: value for file in files for name, value in load_file(file).items()})


def refuse_lost_weights(model: torch.nn.Module, missing: set[str], unsaved: Collection[str]) -> None:
    weights = model.state_dict(keep_vars=True)
    loaded = {id(value) for name, value in weights.items() if name not in missing}  # tied weights are saved once
    if lost := sorted(name for name in missing if id(weights[name]) not in loaded and name not in unsaved):
        raise ValueError(f"The checkpoint is another model's: it lacks {len(lost)} weights, such as {lost[0]}")
