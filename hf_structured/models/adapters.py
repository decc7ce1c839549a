"""LoRA through PEFT. Left alone, PEFT would freeze the CRF and save neither it nor the labels."""

from __future__ import annotations

import copy
import logging
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from huggingface_hub import CommitInfo, CommitOperationDelete, HfApi
from torch import nn
from transformers import PreTrainedModel

from ..messages import check_known, require_packages
from .locating import ADAPTER_FILES, HEAD_CONFIG_FILE
from .remote import OpensInTransformers

if TYPE_CHECKING:
    from peft import PeftConfig, PeftModel

logger = logging.getLogger(__name__)


class KeepsHeadUnderPeft(OpensInTransformers):
    """PEFT ends its changes to a model by setting `peft_config`, which is where a head can add its own."""

    has_labels: ClassVar[bool] = True  # whether it chooses among `config.id2label`, and not from the vocabulary
    new_modules: tuple[str, ...] = ()  # those that the loaded checkpoint had no weights for
    peft_task: str | None = None  # saved with an adapter, where PEFT's own Auto class can open it

    @property
    def peft_config(self) -> dict[str, PeftConfig]:
        if "peft_config" not in vars(self):
            raise AttributeError("peft_config")
        return self.__dict__["peft_config"]

    @peft_config.setter
    def peft_config(self, configs: dict[str, PeftConfig]) -> None:
        self.__dict__["peft_config"] = configs
        for name, given in configs.items():
            config = configs[name] = copy.copy(given)  # the user may give the same one to another model
            config.task_type = config.task_type or self.peft_task
            config.save_pretrained = _SaveWithHead(config, self)
            if not config.inference_mode:
                _train_in_full(self, config, name)

    @peft_config.deleter
    def peft_config(self) -> None:
        del self.__dict__["peft_config"]

    def push_to_hub(self, *args: object, **kwargs: Any) -> CommitInfo:
        commit = super().push_to_hub(*args, **kwargs)
        revision = commit.pr_revision or kwargs.get("revision")
        self._delete_pushed_adapter(HfApi(token=kwargs.get("token")), commit.repo_url.repo_id, revision)
        return commit

    def save_pretrained(
        self, save_directory: str | Path, is_main_process: bool = True, *args: object, **kwargs: Any
    ) -> None:
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)
        if kwargs.get("push_to_hub") and self.should_save_on_this_rank(is_main_process) and not kwargs.get("create_pr"):
            api = HfApi(token=kwargs.get("token"))
            repo = api.create_repo(kwargs.get("repo_id", Path(save_directory).name), exist_ok=True)
            self._delete_pushed_adapter(api, repo.repo_id)  # which names its owner

    def _delete_pushed_adapter(self, api: HfApi, repo: str, revision: str | None = None) -> None:
        """Beside an adapter that was pushed earlier, the full model would not open."""
        stale = sorted(set(ADAPTER_FILES) & set(api.list_repo_files(repo, revision=revision)))
        if stale and "peft_config" not in vars(self):
            message = "Delete the adapter, which the full model replaces"
            api.create_commit(repo, map(CommitOperationDelete, stale), commit_message=message, revision=revision)
            logger.warning("The full model has replaced the adapter in %s, whose history still holds it.", repo)


@dataclass
class _SaveWithHead:
    """Stands in for an adapter config's `save_pretrained`, which every way of saving an adapter calls."""

    adapter_config: PeftConfig
    model: PreTrainedModel

    def __call__(self, save_directory: str | Path, **kwargs: object) -> None:
        # PEFT's `push_to_hub` saves to a scratch folder, and offers no other place to stop it.
        if any(frame.f_code.co_name == "push_to_hub" for frame, _ in traceback.walk_stack(None)):
            check_pushable(self.adapter_config)
        type(self.adapter_config).save_pretrained(self.adapter_config, save_directory, **kwargs)
        self.model.config.to_json_file(Path(save_directory) / HEAD_CONFIG_FILE)


def _head_modules(model: KeepsHeadUnderPeft) -> list[str]:
    """What an adapter must hold in full: our modules, a classifier's layers, and whatever was drawn at random."""
    names = {*model.own_modules, *model.new_modules}
    if model.has_labels:
        outside = ((name, child) for name, child in model.named_children() if child is not model.base_model)
        names |= {name for name, child in outside if next(child.parameters(), None) is not None}
    return sorted(name for name in names if not is_inside(name.rpartition(".")[0], names))


def is_inside(name: str, modules: Iterable[str]) -> bool:
    return any(f".{module}." in f".{name}." for module in modules)


def _train_in_full(model: KeepsHeadUnderPeft, config: PeftConfig, adapter: str) -> None:
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils.other import _set_trainable

    kept = list(config.modules_to_save or [])
    added = [name for name in _head_modules(model) if not is_inside(name, kept)]
    for name, module in list(model.named_modules()):
        if isinstance(module, BaseTunerLayer) and is_inside(name, added):  # as target_modules="all-linear" leaves them
            model.set_submodule(name, module.get_base_layer())
    config.modules_to_save = [*kept, *added] or None
    _set_trainable(model, adapter, added, inference_mode=False)


def check_trainable(model: nn.Module, output_dir: str) -> None:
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


def check_pushable(config: PeftConfig | None) -> None:
    """Refuse an adapter that nobody else could load, and whose config would show a local path. None passes."""
    if config is None:
        return
    if not (base := config.base_model_name_or_path) or Path(base).is_absolute() or Path(base).exists():
        raise ValueError(
            "The adapter's base model is not on the Hub, so nobody could load the adapter from there. Push the base "
            "model and name it by its Hub id, or push the merged model (merge_and_unload)."
        )


def with_lora(model: nn.Module, settings: Mapping[str, object]) -> PeftModel:
    """`model` under a `LoraConfig` of these settings. Unless they say otherwise, every linear layer is adapted."""
    require_packages("LoRA", "peft")
    import peft

    if isinstance(model, peft.PeftModel):
        raise ValueError("The model is an adapter already, and trains as one. Leave out the key lora.")
    check_known("lora setting", settings, [field.name for field in fields(peft.LoraConfig)])
    return peft.get_peft_model(model, peft.LoraConfig(**{"target_modules": "all-linear", **settings}))
