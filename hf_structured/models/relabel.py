"""A checkpoint's head under a new label set. Transformers would keep it by position, or draw all of it afresh."""

import logging
from collections.abc import Collection

import torch
from torch import Tensor, nn

from ..messages import first_few
from .head import Head
from .sharding import is_sharded, load_whole_weights

logger = logging.getLogger(__name__)


def _classifier(model: Head) -> str:
    """The name of the layer that gives each label its score."""
    size = len(model.labels)
    return [name for name, m in model.named_modules() if isinstance(m, nn.Linear) and m.out_features == size][-1]


def _label_axes(model: Head) -> dict[str, tuple[int, ...]]:
    """The weights that belong to labels, with their axes that run over them: a classifier's rows, and transitions."""
    classifier = _classifier(model)
    axes: dict[str, tuple[int, ...]] = {}
    for name, weight in model.named_parameters():
        owner = name.rpartition(".")[0]
        if owner == classifier:
            axes[name] = (0,)
        elif name.split(".")[0] in model.own_modules and not name.endswith((".weight", ".bias")):  # not of a layer
            axes[name] = tuple(axis for axis, size in enumerate(weight.shape) if size == len(model.labels))
    return axes


def are_names(labels: list[str]) -> bool:
    """Whether somebody named the labels, or they are only Transformers' numbers."""
    return not all(label.startswith("LABEL_") for label in labels)


@torch.no_grad()
def relabel(model: Head, old: list[str], saved: dict[str, Tensor], missing_keys: Collection[str]) -> None:
    """Give each label that is among the `old` ones its `saved` weights, and start the others afresh."""
    if f"{_classifier(model)}.weight" in missing_keys:
        return
    new = model.labels
    weights = {}
    order = [old.index(label) for label in new if label in old]
    fresh = [index for index, label in enumerate(new) if label not in old]
    for name, axes in _label_axes(model).items():
        target = model.get_parameter(name)
        source = saved[name]
        if hasattr(source, "full_tensor"):  # a shard
            source = source.full_tensor()
        is_matrix = name.endswith(".weight")
        weight = (0.02 * torch.randn(target.shape) if is_matrix else torch.zeros(target.shape)).to(source)
        places = torch.ones(target.shape, dtype=torch.bool, device=source.device)
        for axis in axes:
            source = source.index_select(axis, torch.tensor(order, dtype=torch.long, device=source.device))
            places.movedim(axis, 0)[fresh] = False
        if source.numel() == places.sum():  # unless its other sizes changed with the labels
            weights[name] = weight.masked_scatter(places, source).to(target.device, target.dtype)
    if is_sharded(model):
        load_whole_weights(model, weights)
    else:
        for name, weight in weights.items():
            model.get_parameter(name).copy_(weight)
    restored = {name.rpartition(".")[0] for name in weights}
    model.new_modules = tuple(name for name in model.new_modules if name not in restored)
    if fresh:
        logger.warning("New labels, which start untrained: %s.", first_few([new[index] for index in fresh]))
