"""Devices, precision and compilation: what is refused, and what Accelerate needs help with."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import torch
from accelerate.utils import TorchDynamoPlugin

if TYPE_CHECKING:
    from accelerate import Accelerator
    from transformers import PreTrainedModel

    from .arguments import StructuredTrainingArguments
    from .trainer import StructuredTrainer

_DATA_PARALLEL = "Use DDP or FSDP2, which split the batch."


def refuse_model_parallelism(*configs: object) -> None:
    for name in ("tp_size", "cp_size", "sp_size", "pp_size", "ep_size"):
        if any((getattr(config, name, None) or 1) > 1 for config in configs):
            raise ValueError(f"{name} above 1 is not supported: a rank must search whole rows. {_DATA_PARALLEL}")


def _refusal(trainer: StructuredTrainer) -> str | None:
    args, accelerator = trainer.args, trainer.accelerator
    if args.n_gpu > 1:
        return (
            f"One process sees {args.n_gpu} GPUs, and DataParallel cannot split a batch's references and draws. "
            "Start one process for each GPU with `accelerate launch`, or set CUDA_VISIBLE_DEVICES=0."
        )
    if accelerator.distributed_type in ("XLA", "MEGATRON_LM"):
        return f"{accelerator.distributed_type.value} cannot run a search inside the training step. {_DATA_PARALLEL}"
    if (args.fsdp or os.environ.get("ACCELERATE_USE_FSDP") == "true") and not trainer.is_fsdp_enabled:
        return (
            "fsdp needs GPUs; here it would run unsharded. On CPUs, load the model with "
            "distributed_config=DistributedConfig(fsdp_size=...)."
        )
    if trainer.is_fsdp_enabled:
        plugin = accelerator.state.fsdp_plugin
        if plugin.fsdp_version != 2:
            return "FSDP1 is not supported. Set fsdp_version to 2."
        if "FULL_STATE_DICT" not in str(plugin.state_dict_type):
            return "With a sharded state dict, no model would be saved. Set fsdp_state_dict_type to FULL_STATE_DICT."
    if accelerator.num_processes > 1:
        if accelerator.dispatch_batches:
            return "dispatch_batches cannot join batches of unequal lengths. Leave it unset."
        if not accelerator.even_batches:
            return (
                "Without even_batches, a rank that runs out of rows hangs the others. Repeated rows count for nothing."
            )
        if args.ddp_static_graph:
            return "ddp_static_graph cannot hold: the graph changes at the switch. Leave it unset."
    return None


def refuse_bad_setup(trainer: StructuredTrainer) -> None:
    refuse_model_parallelism(trainer.accelerator.parallelism_config)  # the launcher's
    if reason := _refusal(trainer):
        raise ValueError(reason)


def adjust(accelerator: Accelerator) -> None:
    # Accelerate would compile all of `forward`, whose searches branch on the data at every step.
    accelerator.state.dynamo_plugin = TorchDynamoPlugin(backend="no")
    if accelerator.mixed_precision == "fp16" and accelerator.device.type == "cpu":  # or it would run float32
        accelerator.native_amp, accelerator.scaler = True, torch.amp.GradScaler("cpu")


def compile_backbone(head: PreTrainedModel, args: StructuredTrainingArguments) -> None:
    wanted = TorchDynamoPlugin(backend=args.torch_compile_backend, mode=args.torch_compile_mode)
    if wanted.backend != "NO":
        (head.get_encoder() if head.config.is_encoder_decoder else head.base_model).compile(**wanted.to_kwargs())
