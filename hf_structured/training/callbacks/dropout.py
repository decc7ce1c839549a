"""Dropout turned off by its probabilities. `eval()` would turn off activation checkpointing too."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

_PROBABILITY = re.compile(r"dropout|pdrop|layerdrop|drop_prob|drop_path")

Site = tuple[object, str]


def dropout_sites(model: nn.Module) -> list[Site]:
    """Each owner and name of a probability: dropout modules, and the plain numbers that layers and configs keep."""
    modules = list(model.modules())
    configs = {id(config): config for module in modules if (config := vars(module).get("config")) is not None}
    sites: list[Site] = [(module, "p") for module in modules if isinstance(module, nn.modules.dropout._DropoutNd)]
    for owner in (*modules, *configs.values()):
        for name, value in getattr(owner, "__dict__", {}).items():
            if isinstance(value, float) and value > 0 and _PROBABILITY.search(name):
                sites.append((owner, name))
    return sites


@contextmanager
def without_dropout(sites: list[Site]) -> Iterator[None]:
    """Keep it open through the backward pass, in which checkpointed layers run again."""
    saved = [vars(owner)[name] for owner, name in sites]
    try:
        for owner, name in sites:
            owner.__dict__[name] = 0.0
        yield
    finally:
        for (owner, name), value in zip(sites, saved, strict=True):
            owner.__dict__[name] = value
