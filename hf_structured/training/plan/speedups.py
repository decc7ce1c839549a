"""The faster ways to train that suit a run's model and device, wherever the user has not chosen."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ...models.sharding import is_sharded
from ..callbacks.sparse_embeddings import sparse_table
from ..data.reading import has_lengths

if TYPE_CHECKING:
    from ..trainer import StructuredTrainer

_NARROWEST = 128  # below this width a step is all overhead, and nothing here gains

# A CPU's bf16 kernels are compiled for each shape, and 1,024 of them take gigabytes. The first one reads the limits.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


@dataclass(frozen=True)
class Speedups:
    """Which are on. A checkpoint keeps them."""

    bf16: bool = False
    group_by_length: bool = False
    fast_attention: bool = False
    fast_dropout: bool = False
    sparse_embeddings: bool = False
    alternate_adversarial: bool = False

    def __str__(self) -> str:
        return ", ".join(name for name, is_on in vars(self).items() if is_on) or "none"


def has_bf16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _possible(trainer: StructuredTrainer) -> dict[str, bool]:
    args, precision = trainer.args, trainer.accelerator.mixed_precision
    is_whole = not trainer.is_fsdp_enabled and not is_sharded(trainer.model)
    is_plain_cpu = args.device.type == "cpu" and not args.torch_compile
    return {
        "bf16": precision == "bf16" or (precision == "no" and is_whole and trainer.head.dtype == torch.float32),
        "group_by_length": True,
        "fast_attention": is_plain_cpu,
        "fast_dropout": is_plain_cpu,
        "sparse_embeddings": is_plain_cpu and is_whole and sparse_table(trainer) is not None,
        # Sharding and reentrant checkpointing need a whole backward pass.
        "alternate_adversarial": bool(trainer.phases.adversarial_step) and is_whole and not args.is_reentrant,
    }


def choose_speedups(trainer: StructuredTrainer) -> Speedups:
    """Of those that are possible: as the user says, or else as the resumed run had them, or else if they gain."""
    args, plan = trainer.args, trainer.output.saved_plan
    gains = getattr(trainer.head.config.get_text_config(), "hidden_size", _NARROWEST) >= _NARROWEST
    wanted = dict.fromkeys(vars(Speedups()), gains)
    wanted["bf16"] = gains and has_bf16(args.device) and args.tf32 is None
    wanted["group_by_length"] = gains and has_lengths(trainer)
    if plan:
        wanted |= plan.get("speedups", vars(Speedups()))  # formats 1 and 2 had none
    wanted |= {name: getattr(args, name) for name in wanted if getattr(args, name, None) is not None}
    wanted["bf16"] |= trainer.accelerator.mixed_precision == "bf16"
    if args.train_sampling_strategy is not None:
        wanted["group_by_length"] = args.train_sampling_strategy == "group_by_length"
    return Speedups(**{name: is_possible and wanted[name] for name, is_possible in _possible(trainer).items()})
