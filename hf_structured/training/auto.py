"""`objective="auto"`: for each head, the combination that measured best."""

import copy
from typing import Any

from ..objectives.base import check_objective
from ..objectives.presets import NAMES, refined, resolve
from ..spaces.context import Traits
from .disturbance import WordMasking

AUTO, AUTO_WARM_UP = "auto", 0.2
_ANY_HEAD: dict[str, Any] = {"objective": "mle", "mle_steps": AUTO_WARM_UP, "adversarial_step": 0.1}
"""Training arguments. A head's own lie over these, as `presets["auto"]`."""


def with_auto(args: Any, traits: Traits, tokenizer: Any) -> Any:
    """`args`, or for `auto` a copy in which the head's settings fill all that the user left unset."""
    if args.objective != AUTO:
        return args
    settings = _ANY_HEAD | traits.presets.get(AUTO, {})
    try:
        check_objective(resolve(settings["objective"], settings.get("objective_kwargs", {}), traits)[0], traits)
    except ValueError:  # as with partial labels, or a cost for entities where the tags mark none
        settings |= {"objective": "mle", "objective_kwargs": {}, "mle_weight": None}
    if not WordMasking.suits(tokenizer):
        settings.pop("word_masking", None)
    args = copy.copy(args)
    args.objective = settings.pop("objective")
    own, given = settings.pop("objective_kwargs", {}), args.objective_kwargs or {}
    if given and args.objective == "mle":
        raise ValueError(
            f"Here auto trains with the likelihood, which has no setting {', '.join(given)}. "
            "Name an objective that takes it, such as minimum_risk or ranking."
        )
    args.objective_kwargs = own | {k: refined(own.get(k), v) if k in NAMES else v for k, v in given.items()}
    vars(args).update({name: value for name, value in settings.items() if getattr(args, name) is None})
    return args


def keep_best_model(trainer: Any) -> None:
    """With validation data, `auto` and early stopping end on the best model evaluated, which may be the warm-up's."""
    args = trainer.args
    wanted = args.objective == AUTO or args.early_stopping_patience is not None
    if wanted and trainer.eval_dataset is not None and not trainer.is_branch:
        args.load_best_model_at_end = True
        if args.metric_for_best_model is None:  # the task's metric replaces it, where outputs are decoded
            args.metric_for_best_model, args.greater_is_better = f"{trainer.first_set}loss", False
