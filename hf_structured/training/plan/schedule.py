"""A learning-rate schedule for each phase."""

import math
from collections.abc import Callable

import torch
from torch.optim.lr_scheduler import LambdaLR
from transformers import SchedulerType, get_scheduler

from ..arguments import StructuredTrainingArguments


def has_two_schedules(args: StructuredTrainingArguments) -> bool:
    settings = (args.structured_learning_rate, args.structured_lr_scheduler_type, args.structured_warmup_steps)
    return any(setting is not None for setting in settings)


def scheduler_settings(args: StructuredTrainingArguments, steps: int) -> dict[str, float] | None:
    """`lr_scheduler_kwargs`, in which `num_decay_steps` may be a fraction of the steps, as `warmup_steps` may."""
    settings = args.lr_scheduler_kwargs
    if settings and 0 < (share := settings.get("num_decay_steps", 0)) < 1:
        return {**settings, "num_decay_steps": math.ceil(share * steps)}
    return settings


def _shape(
    args: StructuredTrainingArguments, kind: str, peak: float, warmup: float, steps: int
) -> Callable[[int], float]:
    """A stock schedule, as the share of its peak that it gives at each step."""
    settings = scheduler_settings(args, steps) if SchedulerType(kind) == args.lr_scheduler_type else None
    warmup_steps = int(warmup) if warmup >= 1 else math.ceil(steps * warmup)
    stand_in = torch.optim.SGD([torch.zeros(1)], lr=peak)
    scheduler = get_scheduler(kind, stand_in, warmup_steps, max(steps, 1), settings)
    if not isinstance(scheduler, LambdaLR):
        raise ValueError(
            f"The {SchedulerType(kind).value} scheduler follows a metric, so it cannot be split at the switch. "
            "Choose another, or leave the structured phase's rate and schedule unset."
        )
    return scheduler.lr_lambdas[0]


class TwoSchedules(LambdaLR):
    """A whole schedule over the warm-up, then another over the structured phase. All groups scale alike."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, args: StructuredTrainingArguments, switch: int, max_steps: int
    ) -> None:
        peak = args.learning_rate if args.structured_learning_rate is None else args.structured_learning_rate
        scale = 1.0 if args.structured_learning_rate is None else peak / args.learning_rate
        kind = args.structured_lr_scheduler_type or args.lr_scheduler_type
        first = _shape(args, args.lr_scheduler_type, args.learning_rate, args.warmup_steps, switch)
        second = _shape(args, kind, peak, args.structured_warmup_steps or 0, max_steps - switch)
        super().__init__(optimizer, lambda step: first(step) if step < switch else scale * second(step - switch))


def move_to(scheduler: LambdaLR, step: int) -> None:
    """Give the optimizer the rates of `step`."""
    scheduler.last_epoch = step
    scheduler._last_lr = [
        base * shape(step) for base, shape in zip(scheduler.base_lrs, scheduler.lr_lambdas, strict=True)
    ]
    for group, rate in zip(scheduler.optimizer.param_groups, scheduler._last_lr, strict=True):
        group["lr"] = rate
