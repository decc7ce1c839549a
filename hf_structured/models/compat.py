"""Every private name of Transformers that we use outside the trainer, for want of a public one."""

import inspect

import transformers

PRIVATE_NAMES = {  # by the class that has or uses them
    "PreTrainedModel": (
        *("_from_config", "_init_weights", "_can_set_attn_implementation", "_keep_in_fp32_modules_strict"),
        *("_keys_to_ignore_on_load_missing", "_keys_to_ignore_on_load_unexpected", "_keys_to_ignore_on_save"),
        *("_hf_peft_config_loaded", "_skip_keys_device_placement", "_get_files_timestamps"),
    ),
    "PreTrainedConfig": ("_attn_implementation", "_commit_hash"),
    "AutoModel": ("_model_mapping", "_get_model_class", "_from_auto"),
    "Pipeline": (
        *("_forward", "_sanitize_parameters", "_load_tokenizer", "_batch_size"),
        *("_preprocess_params", "_forward_params", "_postprocess_params"),
    ),
}


def _mentioned(cls: type) -> set[object]:
    """The attributes of a class, and the names and constants in its methods."""
    names: set[object] = set(dir(cls))
    for _, method in inspect.getmembers(cls, inspect.isroutine):
        if code := getattr(inspect.unwrap(method), "__code__", None):
            names.update(code.co_names)
            for constant in code.co_consts:  # a dict's keys are one tuple
                names.update(constant if isinstance(constant, tuple) else [constant])
    return names


def require_private_names(*classes: str) -> None:
    """An attribute that Transformers does not read, or an override that it does not call, would fail without a sign."""
    for owner in classes:
        if gone := set(PRIVATE_NAMES[owner]) - _mentioned(getattr(transformers, owner)):
            raise ImportError(
                f"In Transformers {transformers.__version__}, {owner} has no {', '.join(sorted(gone))}, which "
                "hf_structured needs. Upgrade hf_structured, or install the Transformers that constraints.txt names."
            )
