"""LoRA through PEFT. Left alone, PEFT would freeze the CRF and save neither it nor the labels."""

import copy
import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import CommitOperationDelete, HfApi
from torch import nn
from transformers.utils import (
    ADAPTER_CONFIG_NAME,
    ADAPTER_SAFE_WEIGHTS_NAME,
    CONFIG_NAME,
    cached_file,
    is_peft_available,
)

from ..messages import unknown
from .remote import read_config

if TYPE_CHECKING:
    from peft import PeftConfig

logger = logging.getLogger(__name__)

HEAD_CONFIG_FILE = "structured_config.json"  # under the name config.json, Transformers would look for full weights
ADAPTER_FILES = (ADAPTER_CONFIG_NAME, ADAPTER_SAFE_WEIGHTS_NAME, HEAD_CONFIG_FILE)


class KeepsHeadUnderPeft:
    """PEFT ends its changes to a model by setting `peft_config`, which is where a head can add its own."""

    should_save_on_this_rank: Any
    new_modules: tuple[str, ...] = ()  # those that the loaded checkpoint had no weights for
    peft_task: str | None = None  # saved with an adapter, where PEFT's own Auto class can open it

    @property
    def peft_config(self) -> dict[str, Any]:
        if "peft_config" not in vars(self):
            raise AttributeError("peft_config")
        return vars(self)["peft_config"]

    @peft_config.setter
    def peft_config(self, configs: dict[str, Any]) -> None:
        vars(self)["peft_config"] = configs
        for name, given in configs.items():
            config = configs[name] = copy.copy(given)  # the user may give the same one to another model
            config.task_type = config.task_type or self.peft_task
            config.save_pretrained = _SaveWithHead(config, self)
            if not config.inference_mode:
                _train_in_full(self, config, name)

    @peft_config.deleter
    def peft_config(self) -> None:
        del vars(self)["peft_config"]

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        commit = super().push_to_hub(*args, **kwargs)  # type: ignore[misc]
        self._delete_pushed_adapter(commit.repo_url.repo_id, commit.pr_revision or kwargs.get("revision"), kwargs)
        return commit

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        saved = super().save_pretrained(save_directory, *args, **kwargs)  # type: ignore[misc]
        is_main = self.should_save_on_this_rank(args[0] if args else kwargs.get("is_main_process", True))
        if kwargs.get("push_to_hub") and is_main and not kwargs.get("create_pr"):
            name = kwargs.get("repo_id", Path(save_directory).name)
            repo = HfApi(token=kwargs.get("token")).create_repo(name, exist_ok=True).repo_id  # with its owner
            self._delete_pushed_adapter(repo, None, kwargs)
        return saved

    def _delete_pushed_adapter(self, repo: str, revision: str | None, options: dict[str, Any]) -> None:
        """Beside an adapter that was pushed earlier, the full model would not open."""
        api, message = HfApi(token=options.get("token")), "Delete the adapter, which the full model replaces"
        stale = sorted(set(ADAPTER_FILES) & set(api.list_repo_files(repo, revision=revision)))
        if stale and "peft_config" not in vars(self):
            api.create_commit(repo, map(CommitOperationDelete, stale), commit_message=message, revision=revision)
            logger.warning("The full model has replaced the adapter in %s, whose history still holds it.", repo)


@dataclass
class _SaveWithHead:
    """Stands in for an adapter config's `save_pretrained`, which every way of saving an adapter calls."""

    adapter_config: Any
    model: Any

    def __call__(self, save_directory: Any, **kwargs: Any) -> None:
        # PEFT's `push_to_hub` saves to a scratch folder, and offers no other place to stop it.
        if any(frame.f_code.co_name == "push_to_hub" for frame, _ in traceback.walk_stack(None)):
            check_pushable(self.adapter_config)
        type(self.adapter_config).save_pretrained(self.adapter_config, save_directory, **kwargs)
        self.model.config.to_json_file(Path(save_directory) / HEAD_CONFIG_FILE)


def _head_modules(model: Any) -> list[str]:
    """What an adapter must hold in full: our modules, a classifier's layers, and whatever was drawn at random."""
    names = {*model.own_modules, *model.new_modules}
    if model.has_labels:
        outside = ((name, child) for name, child in model.named_children() if child is not model.base_model)
        names |= {name for name, child in outside if next(child.parameters(), None) is not None}
    return sorted(name for name in names if not _inside(name.rpartition(".")[0], names))


def _inside(name: str, modules: Any) -> bool:
    return any(f".{module}." in f".{name}." for module in modules)


def _train_in_full(model: Any, config: Any, adapter: str) -> None:
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils.other import _set_trainable

    kept = list(config.modules_to_save or [])
    added = [name for name in _head_modules(model) if not _inside(name, kept)]
    for name, module in list(model.named_modules()):
        if isinstance(module, BaseTunerLayer) and _inside(name, added):  # as target_modules="all-linear" leaves them
            model.set_submodule(name, module.get_base_layer())
    config.modules_to_save = [*kept, *added] or None
    _set_trainable(model, adapter, added, inference_mode=False)


def check_trainable(model: Any, output_dir: str) -> None:
    """Refuse a PEFT model that would train or save wrongly. Any other model passes."""
    config = getattr(model, "active_peft_config", None)
    if config is None:
        return
    if config.is_prompt_learning:
        raise ValueError("The structured heads cannot train with prompt or prefix tuning. Use LoRA.")
    lacking = [name for name in getattr(model, "own_modules", ()) if name not in (config.modules_to_save or ())]
    if lacking and not config.inference_mode:
        raise ValueError(f"This adapter would leave the CRF frozen. Add {lacking} to its modules_to_save.")
    if (base := config.base_model_name_or_path) and Path(base).resolve() == Path(output_dir).resolve():
        raise ValueError(f"{output_dir} holds the adapter's base model. Choose another output_dir.")


def check_pushable(config: "PeftConfig | None") -> None:
    """Refuse an adapter that nobody else could load, and whose config would show a local path. None passes."""
    if config is None:
        return
    if not (base := config.base_model_name_or_path) or Path(base).is_absolute() or Path(base).exists():
        raise ValueError(
            "The adapter's base model is not on the Hub, so nobody could load the adapter from there. Push the base "
            "model and name it by its Hub id, or push the merged model (merge_and_unload)."
        )


def _peft() -> Any:
    if not is_peft_available():
        raise ValueError("LoRA needs PEFT: pip install peft")
    import peft

    return peft


def with_lora(model: nn.Module, settings: dict[str, Any]) -> Any:
    """`model` under a `LoraConfig` of these settings. Unless they say otherwise, every linear layer is adapted."""
    peft = _peft()
    if isinstance(model, peft.PeftModel):
        raise ValueError("The model is an adapter already, and trains as one. Leave out the key lora.")
    known = [field.name for field in fields(peft.LoraConfig)]
    for key in settings.keys() - set(known):
        raise unknown("lora setting", key, known)
    return peft.get_peft_model(model, peft.LoraConfig(**{"target_modules": "all-linear", **settings}))


def find_file(name: Any, file: str, hub: dict[str, Any]) -> str | None:
    """The local path of a file in a folder or a Hub repository. Other errors are left to the load that follows."""
    try:
        return cached_file(name, file, **hub, _raise_exceptions_for_missing_entries=False)
    except OSError:
        return None


def is_adapter(name: Any, hub: dict[str, Any]) -> bool:
    return find_file(name, ADAPTER_CONFIG_NAME, hub) is not None


def saved_config(name: Any, hub: dict[str, Any]) -> Any:
    """The config, with labels and options, of a full checkpoint or of an adapter."""
    if not is_adapter(name, hub):
        return read_config(name, **hub)
    if file := find_file(name, HEAD_CONFIG_FILE, hub):
        return read_config(file)
    return saved_config(*base_of(name, hub))


def base_of(name: Any, hub: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """An adapter's base model, and the Hub options for it."""
    settings = json.loads(Path(cached_file(name, ADAPTER_CONFIG_NAME, **hub)).read_bytes())
    base = settings.get("base_model_name_or_path")
    if settings.get("megatron_config"):
        raise ValueError(f"The adapter {name} names a Megatron module to import, which hf_structured never does.")
    if not base or (Path(base).is_absolute() and not Path(base).exists()):
        raise ValueError(
            f"The base model of the adapter {name} is missing ({base or 'it was never saved'}). "
            f"Set base_model_name_or_path in its {ADAPTER_CONFIG_NAME}."
        )
    both_here = find_file(name, HEAD_CONFIG_FILE, hub) and find_file(name, CONFIG_NAME, hub)
    if both_here or Path(base).resolve() == Path(name, hub.get("subfolder") or "").resolve():
        raise ValueError(f"{name} holds both an adapter and a full model. Keep each in a folder of its own.")
    return base, {**hub, "revision": settings.get("revision"), "subfolder": ""}


@contextmanager
def without_load_reports() -> Iterator[None]:
    """They would call the head's layers untrained, just before the adapter fills them."""
    loggers = [logging.getLogger(name) for name in ("transformers.modeling_utils", f"{__package__}.relabel")]

    def keep(record: logging.LogRecord) -> bool:
        return record.name == loggers[0].name and "LOAD REPORT" not in record.getMessage()

    for each in loggers:
        each.addFilter(keep)
    try:
        yield
    finally:
        for each in loggers:
            each.removeFilter(keep)


def load_adapter(auto_class: Any, name: Any, hub: dict[str, Any], kwargs: dict[str, Any]) -> Any:
    """Our own adapter as a `PeftModel` that can train on; a stock model's, which has no CRF, merged into its base."""
    from .head import RECORDS

    peft, (base, base_hub) = _peft(), base_of(name, hub)
    wants_info = kwargs.pop("output_loading_info", False)
    is_ours = find_file(name, HEAD_CONFIG_FILE, hub) is not None
    config = saved_config(name, hub)
    recorded = auto_class.heads[0].upgraded(config.structured) if is_ours else {}
    tied = ValueError(
        f"The adapter {name} is tied to its task ({recorded.get('task')}) and labels. To change them, "
        "load it as it is, call merge_and_unload(), save that model and start from it."
    )
    if is_ours:
        if recorded["task"] != auto_class.heads[0].task:
            raise tied
        kwargs = {key: value for key, value in recorded.items() if key not in RECORDS} | kwargs | {"config": config}
    text_config = config.get_text_config()
    tokens = getattr(text_config, "vocab_size", None)
    # The base's embeddings load at their own size, and then grow. An encoder-decoder's Auto class sees to that itself.
    if is_ours and tokens and not config.is_encoder_decoder:
        text_config.vocab_size = saved_config(base, base_hub).get_text_config().vocab_size
    with without_load_reports():
        model, info = auto_class.from_pretrained(base, **base_hub, **kwargs, output_loading_info=True)
    if is_ours and model.config.id2label != config.id2label:
        raise tied
    if tokens != getattr(text_config, "vocab_size", None):
        model.resize_token_embeddings(tokens, mean_resizing=False)
    model.options.pop("calibration", None)  # the base's, which the adapter outdates
    model.options.update({key: recorded[key] for key in ("training", "calibration", "trained_on") if key in recorded})
    given = {key: value for key, value in hub.items() if value}
    model = peft.PeftModel.from_pretrained(model, str(name), is_trainable=is_ours, **given).eval()
    held = model.active_peft_config.modules_to_save or []
    info["missing_keys"] = {key for key in info["missing_keys"] if not _inside(key, held)}
    if info["missing_keys"]:
        logger.warning("Neither %s nor its base model holds %s.", name, ", ".join(sorted(info["missing_keys"])))
    if not is_ours:
        model = model.merge_and_unload().requires_grad_()
    return (model, info) if wants_info else model
