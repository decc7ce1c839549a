"""The one way to a model and its tokenizer: from a name, a folder or a model that is already loaded."""

import copy
from pathlib import Path

import torch
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.trainer_utils import unwrap_peft_model

from ..formats.corpus import Corpus
from ..models.head import Head, Options
from ..models.locating import HUB_OPTIONS, HubOptions, base_of, find_file, is_adapter, model_name, saved_config
from . import check_task
from .base import Task


def load(
    task: Task,
    model: str | Path | PreTrainedModel,
    tokenizer: str | Path | PreTrainedTokenizerBase | None = None,
    options: Options | None = None,
    splits: dict[str, Corpus] | None = None,
    weights: bool = True,
) -> tuple[Head, PreTrainedTokenizerBase]:
    """The model and its tokenizer.

    Args:
        options: The arguments of `from_pretrained`. Those for the Hub also pin the tokenizer and the labels.
        splits: The data that it will train on, which gives its labels. Without it, the head must be the task's.
        weights: Whether to load them, or only build the model's shapes.
    """
    options = dict(options or {})
    hub = {key: options.pop(key) for key in HUB_OPTIONS if key in options}
    if not isinstance(model, str | Path):
        adopted = _adopt(task, model, options)
        return adopted, _tokenizer(tokenizer, adopted.name_or_path, hub)

    name = model_name(model)
    config = saved_config(name, hub)
    if splits is None:
        check_task(name, config, task)
    else:
        options |= task.label_options(splits, list(config.id2label.values()), options)
    is_borrowed = is_adapter(name, hub) and not find_file(name, "tokenizer_config.json", hub)
    tokenizer = _tokenizer(tokenizer, *(base_of(name, hub) if is_borrowed else (name, hub)))
    if weights:
        return task.auto_class.from_pretrained(name, **hub, **options), tokenizer
    known = {*task.auto_class.option_defaults(), "id2label"}
    with torch.device("meta"):
        return task.auto_class.from_config(config, **{key: options[key] for key in known & set(options)}), tokenizer


def _tokenizer(
    given: str | Path | PreTrainedTokenizerBase | None, name: str, hub: HubOptions
) -> PreTrainedTokenizerBase:
    """The `given` one, or else that of the checkpoint `name`."""
    if not isinstance(given, str | Path | None):
        return given
    if given is not None and model_name(given) != name:
        name = model_name(given)
        hub = {key: value for key, value in hub.items() if key not in ("revision", "subfolder")}
    if not name:
        raise ValueError("This model was not loaded from a name or a folder. Give its tokenizer too.")
    if hub.get("subfolder") and not find_file(name, "tokenizer_config.json", hub):
        hub = {**hub, "subfolder": ""}  # a repository of checkpoints keeps one tokenizer, at its top
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **hub)
    # Without its files, Transformers builds a tokenizer that knows only the special tokens.
    if len(tokenizer) - len(set(tokenizer.all_special_ids)) < 3:
        raise ValueError(f"{name} holds no tokenizer. Save one there, or name it as tokenizer.")
    return tokenizer


def _adopt(task: Task, given: PreTrainedModel, options: Options) -> Head:
    """A loaded model as a structured one. A stock model lends its weights, and keeps its own class and config."""
    wrapped = getattr(given, "_orig_mod", given)  # without torch.compile
    model = unwrap_peft_model(wrapped)
    if late := [key for key in options if isinstance(model, Head) or key not in task.auto_class.option_defaults()]:
        raise ValueError(f"The model is already loaded. Give {', '.join(late)} to its from_pretrained.")
    if isinstance(model, Head):
        if model.task != task.name:
            raise ValueError(f"This model is for {model.task}, not {task.name}")
        return wrapped

    with torch.device("meta"):
        ours = task.auto_class.from_config(model.config, **options)
    if type(model) is not ours.stock_class:
        raise ValueError(f"The {task.name} pipeline needs a {ours.stock_class.__name__}, not {type(model).__name__}")
    for part in ("_modules", "_parameters", "_buffers"):
        getattr(ours, part).update(getattr(model, part))
    if not getattr(model.config, "structured", None):
        ours.adopt_stock_weights(model.device)
    if any(weight.is_meta for name in ours.own_modules for weight in getattr(ours, name).parameters()):
        raise ValueError(
            "A stock Transformers class loaded this model, and left its CRF behind. "
            "Give the pipeline the model's name or folder."
        )
    for name in ("generation_config", "hf_device_map"):
        if hasattr(model, name):
            setattr(ours, name, copy.deepcopy(getattr(model, name)))
    return ours
