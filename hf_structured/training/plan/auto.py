"""`objective="auto"`: for each head, the combination that measured best."""

import copy
from collections.abc import Mapping
from typing import Any

from ...objectives.base import check_objective
from ...objectives.presets import NAMES, refined, resolve
from ...spaces.context import Traits
from ..arguments import StructuredTrainingArguments

AUTO = "auto"
_ANY_HEAD: dict[str, Any] = {"objective": "mle", "mle_steps": 0.2, "adversarial_step": 0.1}


def auto_settings(presets: Mapping[str, Any]) -> dict[str, Any]:
    """Training arguments. A head has its own as `presets["auto"]`."""
    return _ANY_HEAD | presets.get(AUTO, {})


def _fits(settings: Mapping[str, Any], traits: Traits) -> bool:
    try:
        check_objective(resolve(settings["objective"], settings.get("objective_kwargs", {}), traits)[0], traits)
    except ValueError:
        return False
    return True


def with_auto(args: StructuredTrainingArguments, traits: Traits, has_tokenizer: bool) -> StructuredTrainingArguments:
    """`args`, or for `auto` a copy in which the head's settings fill all that the user left unset."""
    if args.objective != AUTO:
        return args
    settings = auto_settings(traits.presets)
    if not traits.text and not _fits(settings, traits):  # partial labels, or tags that mark no entities
        settings = dict(_ANY_HEAD)
    if traits.text and not has_tokenizer:  # the objective's usual cost compares ids
        settings.pop("objective_kwargs", None)
    if traits.without_gold == 1:  # nothing to warm up on
        del settings["mle_steps"]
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
