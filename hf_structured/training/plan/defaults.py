"""The rate, batch and length of a run that names none: enough to converge, by the size of the model and the data."""

import math
from typing import Any, NamedTuple

from transformers import PreTrainedConfig


class _Size(NamedTuple):
    widest: float
    learning_rate: float
    batch: int
    effort: int  # epochs, times the square root of the rows


_SIZES = (
    _Size(128, 5e-4, 32, 512),
    _Size(256, 2e-4, 32, 512),
    _Size(512, 1e-4, 16, 384),
    _Size(768, 5e-5, 16, 224),
    _Size(math.inf, 2e-5, 8, 160),
)
_T5_RATE = 3e-4  # its weights are larger, at every width
_LORA_FACTOR, _HIGHEST_RATE = 10, 1e-3
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 40
_SCHEDULE = {  # a model that is disturbed learns more slowly, and a rate that falls throughout leaves it underfitted
    "lr_scheduler_type": "warmup_stable_decay",
    "lr_scheduler_kwargs": {"num_decay_steps": 0.3, "decay_type": "linear"},
    "warmup_steps": 0.06,
}
_SCHEDULE_KEYS = (*_SCHEDULE, "structured_learning_rate")


def with_defaults(options: dict[str, Any], config: PreTrainedConfig, rows: int, has_lora: bool) -> dict[str, Any]:
    """Training arguments, with those that are not among `options` chosen for this model and this many rows."""
    width = getattr(config.get_text_config(), "hidden_size", 768)
    size = next(size for size in _SIZES if width <= size.widest)
    rate = _T5_RATE if "t5" in config.model_type else size.learning_rate
    epochs = math.ceil(size.effort / math.sqrt(max(rows, 1)))
    defaults: dict[str, Any] = {
        "learning_rate": min(_LORA_FACTOR * rate, _HIGHEST_RATE) if has_lora else rate,
        "per_device_train_batch_size": size.batch,
        "num_train_epochs": min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS),
        "train_sampling_strategy": "group_by_length",
    }
    if not any(key.endswith(_SCHEDULE_KEYS) for key in options):  # the user's own schedule is left as it is
        defaults |= _SCHEDULE
    return defaults | options
