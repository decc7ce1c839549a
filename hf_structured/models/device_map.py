"""A model that `device_map` spreads over several devices, or partly leaves on disk.

The backbone's layers stay where they are put. All that a head adds happens on the main device: the embeddings'.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import torch
from accelerate.hooks import AlignDevicesHook, remove_hook_from_module
from accelerate.utils import align_module_device, send_to_device
from torch import nn

if TYPE_CHECKING:
    from .head import Head

Device = torch.device | str | int


def with_own_modules(device_map: object, names: tuple[str, ...]) -> object:
    """A map that was written for the stock model does not name them."""
    if not isinstance(device_map, dict) or "" in device_map:
        return device_map
    device = next((device for device in device_map.values() if device != "disk"), "cpu")
    return device_map | {name: device for name in names if not any(_covers(name, key) for key in device_map)}


def _covers(outer: str, name: str) -> bool:
    return f"{name}.".startswith(f"{outer}.")


def gather_on_main_device(model: Head) -> None:
    """Accelerate brings back only what `forward` returns. The heads call its parts, and read some weights."""
    if getattr(getattr(model, "_hf_hook", None), "execution_device", None) is None:
        return
    first: AlignDevicesHook = getattr(model.get_input_embeddings(), "_hf_hook", model._hf_hook)
    main = model._hf_hook.execution_device = first.execution_device  # Accelerate picks any
    for name, module in model.named_modules():
        if module in model.modules_read_directly():
            _pin(model, name, module, main)
    parts = [*model.children(), *([model.get_encoder()] if model.config.is_encoder_decoder else [])]
    for part in dict.fromkeys(parts):
        part.register_forward_hook(partial(_send, main, model._skip_keys_device_placement))
    for name, buffer in model.named_buffers(recurse=False):  # such as BART's final_logits_bias
        if not buffer.is_meta:
            setattr(model, name, buffer.to(main))


def _send(device: Device, skipped: object, module: nn.Module, inputs: object, output: object) -> object:
    return send_to_device(output, device, skip_keys=skipped)


def _pin(model: Head, name: str, module: nn.Module, device: Device) -> None:
    """Keep the module's weights on `device` between its calls too."""
    if all(weight.device == torch.empty(0, device=device).device for weight in module.parameters()):
        return
    if any(_covers(name, key) for pair in model.all_tied_weights_keys.items() for key in pair):
        raise ValueError(
            f"This head reads the weights of {name}, which are tied to others. In device_map, keep all of them in "
            f"memory on one device, such as {device}."
        )
    weights: dict[str, torch.Tensor] = {}
    for prefix, part in module.named_modules():
        with align_module_device(part, device):
            weights |= {key: weight.detach().clone() for key, weight in part.named_parameters(prefix, recurse=False)}
    remove_hook_from_module(module, recurse=True)
    module.load_state_dict(weights, strict=False, assign=True)
    others = {key: at for key, at in model.hf_device_map.items() if not _covers(name, key)}
    model.hf_device_map = others | {name: device}
