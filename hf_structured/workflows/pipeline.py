"""`hf_structured.pipeline`."""

from pathlib import Path
from typing import Any

import torch
from transformers import Pipeline

from ..models.auto import HUB_OPTIONS
from ..tasks import task_named
from ..tasks.loading import load


def pipeline(
    task: str,
    model: Any,
    tokenizer: Any = None,
    *,
    device: int | str | torch.device | None = None,
    model_kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> Pipeline:
    """A Transformers `Pipeline` that decodes with the structured head.

    Args:
        task: A task's name or alias, such as `token-classification`, `ner` or `translation`.
        model: A Hub id, a folder or a loaded model; one of ours, or a stock one.
        tokenizer: A Hub id, a folder or a loaded tokenizer. By default, the one that was saved with the model.
        device: By default an accelerator if there is one; a loaded model stays where it is.
        model_kwargs: Further arguments of `from_pretrained`.
        options: The head's options (`scheme`, `window`, `source_prefix`...), `dtype`, `device_map`, `revision`,
            `token`, and defaults for the pipeline's own options (`batch_size`, `top_k`, `num_beams`...).
    """
    kind, device = task_named(task), _checked_device(device)
    options.pop("trust_remote_code", None)  # our own checkpoints need none, and other code is never run
    loading = (*HUB_OPTIONS, "dtype", "device_map", *kind.auto_class.option_defaults())
    given = (model_kwargs or {}) | {key: options.pop(key) for key in loading if key in options}
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise ValueError("The pipelines cannot run prompt-learning adapters, only those such as LoRA")
    if device is None and not isinstance(model, str | Path) and not hasattr(model, "hf_device_map"):
        device = model.device
    model, tokenizer = load(kind, model, tokenizer, given)
    return kind.pipeline(model=model.eval(), tokenizer=tokenizer, task=task, device=device, **options)


def _checked_device(device: int | str | torch.device | None) -> int | torch.device | None:
    if device is None or isinstance(device, int):
        return device
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, ImportError) as error:
        raise ValueError(f"Cannot use the device {device!r}: {error}") from None
