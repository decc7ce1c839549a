"""The choice between the two decoders."""

import copy
from typing import Any

from ....models.adapters import saved_config
from ....models.auto import HUB_OPTIONS, AutoHead
from ....models.head import Head
from ..one_pass.head import OnePassHead
from .autoregressive import Seq2SeqHead
from .embeddings import grow_embeddings, set_vocabulary_size, vocabulary_size


class AutoStructuredModelForSeq2SeqLM(AutoHead):
    """An encoder-decoder. Options: `decoder`, `source_prefix`, `max_source_length`, `max_positions`, `src_lang`,
    `tgt_lang`, `add_characters`, and those of the decoder.

    `decoder="autoregressive"`, the default, has `normalization`. `decoder="crf"` runs the decoder once, and has
    `slots_per_token`, `candidates`, `transition_rank` and `bidirectional`.
    """

    heads = (Seq2SeqHead, OnePassHead)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, **kwargs: Any) -> Any:
        """An adapter's config may count characters that its base model lacks. Their rows are drawn as in training."""
        name, config = pretrained_model_name_or_path, kwargs.get("config")
        if not getattr(config, "structured", None):
            return super().from_pretrained(name, **kwargs)
        size = vocabulary_size(config)
        saved = vocabulary_size(saved_config(name, {key: kwargs[key] for key in HUB_OPTIONS if key in kwargs}))
        if size > saved:
            set_vocabulary_size(config := copy.deepcopy(config), saved)
        loaded = super().from_pretrained(name, **kwargs | {"config": config})
        grow_embeddings(loaded[0] if kwargs.get("output_loading_info") else loaded, size)
        return loaded

    @classmethod
    def _choose_head(cls, saved: dict[str, Any], given: dict[str, Any]) -> tuple[type[Head], dict[str, Any]]:
        heads = {head.defaults["decoder"]: head for head in cls.heads}
        before = saved.get("decoder", "autoregressive")
        decoder = given.get("decoder", before)
        if not isinstance(decoder, str) or decoder not in heads:
            raise ValueError(f"decoder must be 'autoregressive' or 'crf', not {decoder!r}")
        head = heads[decoder]
        if foreign := sorted(given.keys() - head.defaults.keys()):
            raise ValueError(f"decoder={decoder!r} has no option {', '.join(foreign)}. Drop it, or change the decoder.")
        if decoder != before:  # the checkpoint then serves as a stock one would
            saved = {key: value for key, value in saved.items() if key in head.defaults}
        return head, saved | given
