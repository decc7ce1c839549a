"""What a generator's config and tokenizer say of its limits and its special tokens."""

from collections.abc import Iterable

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ...models.head import Head

MAX_POSITIONS = 4096  # for a backbone that states no limit; its attention still grows with the square
_STATED = ("max_position_embeddings", "max_target_positions", "max_encoder_position_embeddings", "max_seq_len")


def position_limit(config: PreTrainedConfig) -> int:
    """The most tokens on either side of the model: what it can number, or else the head's `max_positions`."""
    options = getattr(config, "structured", None) or {}
    kept = (options.get("max_source_length") or 0, (options.get("max_prompt_length") or 0) + MAX_POSITIONS)
    stated = (getattr(config, name, None) for name in _STATED)
    return next(filter(None, stated), options.get("max_positions") or max(kept))


def limit_advice(config: PreTrainedConfig) -> str:
    """The end of a refusal, where the limit is ours."""
    return "" if any(getattr(config, name, None) for name in _STATED) else " max_positions raises this limit."


def decoder_config(model: Head) -> PreTrainedConfig:
    # For a flat config `get_text_config` makes a deep copy, which takes milliseconds.
    return model.config.get_text_config(decoder=True) if model.config.sub_configs else model.config


def takes_any_mask(config: PreTrainedConfig) -> bool:
    """Whether attention follows a mask of four dimensions, as the fused kernels do not."""
    return config._attn_implementation in ("eager", "sdpa")


def token_ids(model: Head, *names: str) -> list[int]:
    """The ids of these special tokens in order, each from the config or else the generation config."""
    configs = model.config, model.generation_config, decoder_config(model)
    ids = []
    for name in names:
        values = (getattr(config, f"{name}_token_id", None) for config in configs)
        ids += listed_ids(next((value for value in values if value is not None), None))
    return ids


def listed_ids(value: int | Iterable[int] | None) -> list[int]:
    return [] if value is None else [value] if isinstance(value, int) else [int(token) for token in value]


def end_tokens(model: Head) -> list[int]:
    """Every token that ends an output by the config, the generation config or the head's own record."""
    further = listed_ids(model.generation_config.eos_token_id) + listed_ids(model.options.get("end_tokens"))
    return list(dict.fromkeys(token_ids(model, "eos") + further))


def special_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The tokenizer's named special tokens, and those that only its chat template uses."""
    added = getattr(tokenizer, "added_tokens_decoder", {})
    return [*tokenizer.all_special_ids, *(index for index, token in added.items() if token.special)]
