"""Objectives by name: a head's presets with the user's settings over them, and the nested form that recipes use."""

import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import partial
from typing import Any

from ..messages import check_known, unknown
from ..spaces.context import Traits
from ..spaces.decoder.space import SELF_NORMALIZATION
from .base import Likelihood, Objective
from .costs import CostMatrix, Hamming, SpanF1, TokenCost, ZeroOne
from .likelihood import Distillation, GlobalLikelihood, SoftmaxMargin, TeacherForcing
from .margin import Hinge, Perceptron, SummedPerceptron, TokenHinge
from .raml import RAML
from .ranking import Ranking
from .rewards import Reward, is_reward_function
from .risk import MinimumRisk, Reinforce
from .roll_ins import DynamicOracle, InputDropout, ScheduledSampling
from .searches import Beam, Exact, Sample
from .text_costs import BLEU, ChrF, EditDistance, TextCost

NAMES: dict[str, dict[str, type]] = {
    "objective": {
        "mle": Likelihood,
        "teacher_forcing": TeacherForcing,
        "global_likelihood": GlobalLikelihood,
        "perceptron": Perceptron,
        "summed_perceptron": SummedPerceptron,
        "hinge": Hinge,
        "token_hinge": TokenHinge,
        "softmax_margin": SoftmaxMargin,
        "minimum_risk": MinimumRisk,
        "ranking": Ranking,
        "reinforce": Reinforce,
        "raml": RAML,
        "distillation": Distillation,
    },
    "cost": {
        "zero_one": ZeroOne,
        "hamming": Hamming,
        "cost_matrix": CostMatrix,
        "span_f1": SpanF1,
        "edit_distance": EditDistance,
        "bleu": BLEU,
        "chrf": ChrF,
        "text_cost": TextCost,
        "reward": Reward,
    },
    "search": {"exact": Exact, "beam": Beam, "sample": Sample},
    "roll_in": {
        "scheduled_sampling": ScheduledSampling,
        "dynamic_oracle": DynamicOracle,
        "input_dropout": InputDropout,
    },
}

Presets = dict[str, dict[str, Any]]
"""A head's tuned settings for each objective's name."""

TOKEN_LOSS = "token_loss"  # the entry of a head whose `forward` takes `token_loss_weight`, with its default
METRIC_COSTS = "metric_costs"  # the entry that gives `auto` a cost for each score that has one
WITHOUT_COST = "auto_without_cost"  # the entry that replaces `auto` where the user names no cost or such score
EXACT_PRESETS: Presets = {  # what the heads with exact search start from
    "perceptron": {"mle_weight": 0.5},
    "summed_perceptron": {"mle_weight": 0.5},
    "hinge": {"mle_weight": 0.5},
    "minimum_risk": {"mle_weight": 0.3},
    "ranking": {"mle_weight": 0.9},  # its loss is a sum over pairs
    "reinforce": {"mle_weight": 0.3},
    "raml": {"corruption_rate": 0.02},
}


def _imported(name: str) -> Any:
    """A user's own class or function, named `module:name` in the arguments. Checkpoints never come this way."""
    if "" not in sys.path:
        sys.path.append("")  # so that a file in the current folder is found
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import {name!r}: {error}") from None


def _settings(spec: object) -> dict[str, Any]:
    """A name alone is short for `{name: ...}`."""
    return dict(spec) if isinstance(spec, Mapping) else {"name": spec}


def _as_reward(spec: object) -> dict[str, object] | None:
    """`{name: reward, function: ...}` for a cost that is a reward function, its `module:name`, or a list of those."""
    settings = _settings(spec)
    given = settings.pop("name", None)
    if given == "reward" or isinstance(given, list | tuple):
        given = settings.pop("function", None) if given == "reward" else given
        parts = [build("cost", part) for part in (given if isinstance(given, list | tuple) else [given])]
        if any(isinstance(part, Reward) and part.scale != 1 for part in parts):
            raise ValueError("Weigh several rewards as in {name: reward, function: [a:b, c:d], weights: [1, 2]}")
        parts = [part.function if isinstance(part, Reward) else part for part in parts]
        return {"name": "reward", "function": parts[0] if len(parts) == 1 else tuple(parts), **settings}
    function = _imported(given) if isinstance(given, str) and ":" in given else given
    if not is_reward_function(function):
        return None
    own: dict[str, object] = {key: settings.pop(key) for key in ("scale", "times_length") if key in settings}
    return {"name": "reward", "function": partial(function, **settings) if settings else function, **own}


def reward_of(objective: object, settings: Mapping[str, object] | None = None) -> Reward | None:
    """The reward that an objective holds, or that the `settings` of a named one give as its cost."""
    cost = getattr(objective, "cost", None) or (settings or {}).get("cost")
    if spec := _as_reward(cost):
        cost = build("cost", spec)
    return cost if isinstance(cost, Reward) else None


def build(kind: str, spec: object) -> Any:
    """The object for a name or `{name: ..., setting: ...}`. Any other value is taken to be the object itself."""
    if kind == "cost" and isinstance(spec, str | Mapping | list):
        spec = _as_reward(spec) or spec
    if not isinstance(spec, str | Mapping):
        return spec
    settings = _settings(spec)
    name = settings.pop("name", None)
    if not isinstance(name, str) or (name not in NAMES[kind] and ":" not in name):
        raise unknown(kind, name, NAMES[kind])
    cls = NAMES[kind].get(name) or _imported(name)
    if not isinstance(cls, type):
        return partial(cls, **settings) if settings else cls
    if "__dataclass_fields__" not in vars(cls):
        return cls(**settings)
    if cls is TextCost and isinstance(settings.get("function"), str):
        settings["function"] = _imported(settings["function"])
    known = {field.name: field for field in fields(cls)}
    check_known(f"setting of {name}:", settings, known)
    for key, field in known.items():
        if key not in settings and field.default is MISSING and field.default_factory is MISSING:
            raise ValueError(f"{name} needs the setting {key!r}")
    return cls(**{key: build(key, value) if key in NAMES else value for key, value in settings.items()})


def refined(preset: object, given: object) -> object:
    """Settings given for the preset's own cost or search refine it; another name replaces it."""
    if not isinstance(given, str | Mapping) or not isinstance(preset, str | Mapping):
        return given
    preset, given = _settings(preset), _settings(given)
    if given.get("name", preset["name"]) != preset["name"]:
        return given
    for chosen, excluded in (("early_update", "normalize_length"), ("normalize_length", "early_update")):
        if given.get(chosen):
            preset.pop(excluded, None)
    return {**preset, **given}


def _follows_gold(name: str, overrides: Mapping[str, object]) -> bool:
    """Whether an early update fits: it cuts the outputs where the gold leaves the beam, and needs a new search."""
    search = overrides.get("search")
    is_kept = isinstance(search, Mapping) and search.get("refresh_every", 1) != 1
    needs_whole_outputs = name == "ranking" or overrides.get("positive") == "cheapest" or reward_of(None, overrides)
    return not (needs_whole_outputs or is_kept)


def resolve(name: str, overrides: Mapping[str, object], traits: Traits) -> tuple[Objective, float]:
    """The objective called `name` as this head presets it, with `overrides`, and the preset `mle_weight`."""
    settings = dict(traits.presets.get(name, {}))
    mle_weight = settings.pop("mle_weight", 0.0)
    if not traits.exact and not traits.normalized:
        if "search" in settings:
            settings["search"] = {"name": "beam", "k": 4, "early_update": _follows_gold(name, overrides)}
        # A step-by-step loss alone would let log Zₜ drift, and with it the raw scores that `decode` sums.
        if name == "teacher_forcing":
            settings["self_normalization"] = SELF_NORMALIZATION
    elif "sharpness" in overrides and "search" in settings:  # it does the job of normalising by length
        settings["search"] = {"name": "beam", "k": 4}
    if "temperature" in overrides:
        settings.pop("corruption_rate", None)
    defaults = {"cost": "hamming", "search": "sample" if name == "reinforce" else "beam"} | settings
    for key, value in overrides.items():
        settings[key] = refined(defaults.get(key), value) if key in NAMES else value
    cost = _as_reward(settings.get("cost")) or settings.get("cost")
    if isinstance(cost, Mapping) and cost["name"] in ("bleu", "chrf", "reward"):
        settings["cost"] = {"times_length": True, **cost}
    cost = build("cost", settings.get("cost"))
    reranks = cost is not None and not isinstance(cost, TokenCost | ZeroOne)
    needs_list = reranks or settings.get("positive") == "cheapest"
    if traits.exact and needs_list and name in ("hinge", "softmax_margin", "minimum_risk"):
        settings.setdefault("search", {"name": "beam", "k": 8})
    return build("objective", {**settings, "name": name}), mle_weight


def describe(value: object) -> Any:
    """`value` as JSON, in the form that `build` reads. Users' own classes and functions appear by name only."""
    names = {cls: name for table in NAMES.values() for name, cls in table.items()}
    if is_dataclass(value) and not isinstance(value, type):
        settings = {field.name: describe(getattr(value, field.name)) for field in fields(value)}
        return {"name": names.get(type(value), type(value).__name__), **settings}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, partial) and is_reward_function(value):
        return {**describe(value.keywords), **describe(value.func)}
    return {"name": getattr(value, "__name__", type(value).__name__)}
