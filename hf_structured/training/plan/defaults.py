"""What a run gets where it names nothing: a rate, batch and length, and the settings of `objective="auto"`."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from transformers import PreTrainedConfig

from ...models.head import Options
from ...objectives.presets import METRIC_COSTS, NAMES, WITHOUT_COST, refined, reward_of
from ...spaces.context import Traits
from ..arguments import StructuredTrainingArguments


class _Size(NamedTuple):
    widest: float
    learning_rate: float
    batch: int
    effort: int  # epochs, times the square root of the rows
    adversarial_step: float  # of `auto`


_SIZES = (
    _Size(128, 5e-4, 32, 512, 0.1),
    _Size(256, 2e-4, 32, 512, 0.07),
    _Size(512, 1e-4, 16, 384, 0.05),
    _Size(768, 5e-5, 16, 224, 0.03),
    _Size(math.inf, 2e-5, 8, 160, 0.03),
)
_T5_RATE = 3e-4  # its weights are larger, at every width
_LORA_FACTOR, _HIGHEST_RATE = 10, 1e-3
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 40
_SCHEDULE = {  # a perturbed model learns more slowly, and a rate that falls throughout leaves it underfitted
    "lr_scheduler_type": "warmup_stable_decay",
    "lr_scheduler_kwargs": {"num_decay_steps": 0.3, "decay_type": "linear"},
    "warmup_steps": 0.06,
}
_SCHEDULE_KEYS = (*_SCHEDULE, "structured_learning_rate")
AUTO = "auto"  # for each head, the combination that measured best


def width_of(config: PreTrainedConfig) -> int:
    return getattr(config.get_text_config(), "hidden_size", 768)


def _size(width: int) -> _Size:
    return next(size for size in _SIZES if width <= size.widest)


def with_defaults(options: Options, config: PreTrainedConfig, rows: int, has_lora: bool) -> Options:
    """Training arguments, with those not among `options` chosen so that this model converges on this many rows."""
    size = _size(width_of(config))
    rate = _T5_RATE if "t5" in config.model_type else size.learning_rate
    epochs = math.ceil(size.effort / math.sqrt(max(rows, 1)))
    defaults: Options = {
        "learning_rate": min(_LORA_FACTOR * rate, _HIGHEST_RATE) if has_lora else rate,
        "per_device_train_batch_size": size.batch,
        "num_train_epochs": min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS),
        "train_sampling_strategy": "group_by_length",
    }
    if not any(key.endswith(_SCHEDULE_KEYS) for key in options):  # the user's own schedule is left as it is
        defaults |= _SCHEDULE
    return defaults | options


def auto_settings(presets: Mapping[str, Any]) -> Options:
    """Training arguments. A head has its own as `presets["auto"]`."""
    return {"objective": "mle", "mle_steps": 0.2} | presets.get(AUTO, {})


def with_auto(args: StructuredTrainingArguments, traits: Traits, has_tokenizer: bool) -> StructuredTrainingArguments:
    """`args`, or for `auto` a copy in which the head's settings fill all that the user left unset."""
    if args.objective != AUTO:
        return args
    settings: Options = {"adversarial_step": _size(traits.width).adversarial_step} | auto_settings(traits.presets)
    metric = args.metric_for_best_model if args.metric_was_chosen else ""
    costs = [cost for name, cost in traits.presets.get(METRIC_COSTS, {}).items() if metric.endswith(name)]
    if costs:  # the user's metric has one
        settings["objective_kwargs"] = {"cost": costs[0]}
    elif not args.objective_settings and args.mle_weight is None:
        settings = dict(traits.presets.get(WITHOUT_COST, settings))
    if not has_tokenizer:  # the objective's usual cost compares ids
        settings.pop("objective_kwargs", None)
    if reward_of(None, args.objective_settings):  # the share that guards against BLEU would drown a reward
        settings["mle_weight"] = None
    if traits.without_gold == 1:  # nothing for the likelihood
        settings["mle_steps"] = None
    args = copy.copy(args)
    args.objective = settings.pop("objective")
    own, given = settings.pop("objective_kwargs", {}), args.objective_settings
    if given and args.objective == "mle":
        raise ValueError(
            f"Here auto trains with the likelihood, which has no setting {', '.join(given)}. "
            "Name an objective that takes it, such as hinge or minimum_risk."
        )
    args.objective_kwargs = own | {k: refined(own.get(k), v) if k in NAMES else v for k, v in given.items()}
    args.__dict__.update({name: value for name, value in settings.items() if getattr(args, name) is None})
    return args
