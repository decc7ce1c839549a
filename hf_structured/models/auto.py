"""Load any backbone with one of the heads."""

import copy
import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, ClassVar

import transformers
from transformers.models.auto.auto_factory import _get_model_class

from .adapters import is_adapter, load_adapter, without_load_reports
from .classes import head_class
from .head import Head
from .relabel import are_names, relabel
from .remote import read_config

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


class AutoHead:
    """Loads the `heads` of one task, of which the first is the default."""

    heads: ClassVar[tuple[type[Head], ...]]

    @classmethod
    def option_defaults(cls) -> dict[str, Any]:
        return {key: value for head in reversed(cls.heads) for key, value in head.defaults.items()}

    def __init__(self) -> None:
        raise TypeError(f"Use {type(self).__name__}.from_pretrained(name) or .from_config(config)")

    @classmethod
    def from_config(cls, config: Any, **kwargs: Any) -> Any:
        """A model with new weights. The head's options are keyword arguments."""
        config = copy.deepcopy(config)
        return cls._configure(config, kwargs)._from_config(config, **kwargs)

    @classmethod
    def _from_config(cls, config: Any, **kwargs: Any) -> Any:
        return cls.from_config(config, **kwargs)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """With `_from_config`, what a stock Auto class calls on the class that a checkpoint's stub hands it."""

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, **kwargs: Any) -> Any:
        """Load a base model, a stock fine-tuned one, one of ours or an adapter. The head's options are keywords."""
        name, head = os.path.expanduser(pretrained_model_name_or_path), cls.heads[0]
        hub = {key: kwargs.pop(key) for key in HUB_OPTIONS if key in kwargs}
        kwargs.pop("trust_remote_code", None)
        if kwargs.get("_from_auto"):
            head.opened_by_stock_class()
        if is_adapter(name, hub):
            return load_adapter(cls, name, hub, kwargs)
        saved = read_config(name, **hub)
        config = copy.deepcopy(kwargs.pop("config", None) or saved)
        config.structured = copy.deepcopy(getattr(saved, "structured", None))
        _override(config, kwargs)

        relabelled = head.has_labels and config.id2label != saved.id2label
        for stale in ("scheme", "calibration") if relabelled and config.structured else ():
            config.structured.pop(stale, None)
        if relabelled and config.num_labels != saved.num_labels:
            kwargs.setdefault("ignore_mismatched_sizes", True)
        wants_info = kwargs.pop("output_loading_info", False)
        model_class = cls._configure(config, kwargs)
        old = [str(saved.id2label[index]) for index in range(saved.num_labels)]
        # Weights of another shape are skipped, and so read apart. One label alone, such as O, is not worth keeping.
        read_apart = len(old) != config.num_labels and len(set(old) & set(config.id2label.values())) > 1
        read_apart = relabelled and read_apart and are_names(old)
        with without_load_reports() if read_apart else nullcontext():
            model, info = model_class.from_pretrained(name, config=config, output_loading_info=True, **hub, **kwargs)
            source = cls.from_pretrained(name, **hub) if read_apart else model
        if relabelled and are_names(old) and len(source.labels) == len(old):
            relabel(model, old, source.state_dict(), info["missing_keys"])
        return (model, info) if wants_info else model

    @classmethod
    def _configure(cls, config: Any, kwargs: dict[str, Any]) -> Any:
        """Move the head's options from `kwargs` into `config.structured`, and return the class to build."""
        options = getattr(config, "structured", None) or {}
        if options.get("task", cls.heads[0].task) != cls.heads[0].task:
            options = {}
        given = {key: kwargs.pop(key) for key in cls.option_defaults() if key in kwargs}
        head: Any
        head, config.structured = cls._choose_head(options, given)
        _override(config, kwargs)
        mapping = getattr(transformers, head.stock_auto)._model_mapping
        if type(config) not in mapping:
            raise ValueError(f"Transformers has no {head.task} model for {config.model_type!r} backbones")
        return head_class(head, _get_model_class(config, mapping))

    @classmethod
    def _choose_head(cls, saved: dict[str, Any], given: dict[str, Any]) -> tuple[type[Head], dict[str, Any]]:
        head = next((head for head in cls.heads if head.head_name == saved.get("head")), cls.heads[0])
        return head, saved | given


def _override(config: Any, kwargs: dict[str, Any]) -> None:
    """Move the config's own settings out of `kwargs`, as the stock loaders do, and keep the label maps in step."""
    id2label, label2id = kwargs.pop("id2label", None), kwargs.pop("label2id", None)
    if id2label is None and label2id is not None:
        id2label = {index: label for label, index in label2id.items()}
    if id2label is not None:
        pairs = id2label.items() if isinstance(id2label, Mapping) else enumerate(id2label)
        id2label = dict(sorted((int(index), label) for index, label in pairs))
        if list(id2label) != list(range(len(id2label))) or len(set(id2label.values())) != len(id2label):
            raise ValueError(f"id2label must give each of 0 to {len(id2label) - 1} a different label, not {id2label}")
        if kwargs.pop("num_labels", len(id2label)) != len(id2label):
            raise ValueError(f"num_labels differs from the {len(id2label)} labels in id2label")
        config.id2label, config.label2id = id2label, {label: index for index, label in id2label.items()}
    for key in [key for key in kwargs if hasattr(config, key) and key not in ("dtype", "torch_dtype")]:
        if key not in ("quantization_config", "distributed_config"):
            setattr(config, key, kwargs.pop(key))
