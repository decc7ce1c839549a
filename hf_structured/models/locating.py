"""Where a checkpoint is, in a folder or on the Hub, and what its configs say. No code that it names is ever run."""

import json
from collections.abc import Mapping
from pathlib import Path

from transformers import AutoConfig, PreTrainedConfig
from transformers.utils import ADAPTER_CONFIG_NAME, ADAPTER_SAFE_WEIGHTS_NAME, CONFIG_NAME, cached_file

HEAD_CONFIG_FILE = "structured_config.json"  # under the name config.json, Transformers would look for full weights
ADAPTER_FILES = (ADAPTER_CONFIG_NAME, ADAPTER_SAFE_WEIGHTS_NAME, HEAD_CONFIG_FILE)
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")

HubOptions = Mapping[str, object]
"""Those arguments of `from_pretrained` that `HUB_OPTIONS` names."""


def model_name(name: str | Path) -> str:
    """A folder or a Hub id. A mistyped folder is refused here, and not looked for on the Hub."""
    path = Path(name).expanduser()
    if path.is_dir():
        return str(path)
    if path.exists():
        raise ValueError(f"{name} is a file. Name the model's folder, or its Hub id.")
    if isinstance(name, Path) or path.is_absolute() or name[:1] == "." or name[-1:] == "/" or name.count("/") > 1:
        raise FileNotFoundError(f"There is no model folder {name}")
    return name


def _folder(name: str | Path, hub: HubOptions) -> Path:
    return Path(name, str(hub.get("subfolder") or ""))


def find_file(name: str | Path, file: str, hub: HubOptions) -> str | None:
    """The local path of a file in a folder or a Hub repository. Other errors are left to the load that follows."""
    try:
        return cached_file(name, file, **hub)
    except OSError:
        return None


def is_adapter(name: str | Path, hub: HubOptions) -> bool:
    return find_file(name, ADAPTER_CONFIG_NAME, hub) is not None


def saved_config(name: str | Path, hub: HubOptions) -> PreTrainedConfig:
    """The config, with labels and options, of a full checkpoint or of an adapter."""
    name = model_name(name)
    folder = _folder(name, hub)
    if folder.is_dir() and not any((folder / file).exists() for file in (CONFIG_NAME, ADAPTER_CONFIG_NAME)):
        raise FileNotFoundError(f"The folder {folder} holds no model: it has no {CONFIG_NAME}")
    if (folder / "scores.onnx").exists():
        raise ValueError(f"{folder} is an ONNX export, which only predicts. Name the model that it was made from.")
    if not is_adapter(name, hub):
        return read_config(name, hub)
    if file := find_file(name, HEAD_CONFIG_FILE, hub):
        return read_config(file, {})
    return saved_config(*base_of(name, hub))


def read_config(name: str, hub: HubOptions) -> PreTrainedConfig:
    """The config of a checkpoint, without importing anything that it names."""
    try:
        return AutoConfig.from_pretrained(name, trust_remote_code=False, **hub)
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise ValueError(
            f"{name} needs code of its own, which hf_structured never runs. Use a backbone that Transformers includes."
        ) from None


def base_of(name: str, hub: HubOptions) -> tuple[str, HubOptions]:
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
    if both_here or Path(base).resolve() == _folder(name, hub).resolve():
        raise ValueError(f"{name} holds both an adapter and a full model. Keep each in a folder of its own.")
    return base, {**hub, "revision": settings.get("revision"), "subfolder": ""}
